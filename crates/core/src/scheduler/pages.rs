//! The pool of KV pages.
//!
//! Freed pages are handed out before fresh ones, so the memory ever touched is the most that was in use at once.

use crate::PageId;

#[derive(Debug)]
pub(super) struct PagePool {
    total: usize,
    /// Pages from this one up have never been used.
    fresh: u32,
    freed: Vec<PageId>,
}

impl PagePool {
    pub fn new(total: usize) -> Self {
        PagePool { total, fresh: 0, freed: Vec::new() }
    }

    pub fn free(&self) -> usize {
        self.total - self.fresh as usize + self.freed.len()
    }

    /// Grows `table` to `length` pages. If the pool has too few, it takes none and returns false.
    pub fn grow(&mut self, table: &mut Vec<PageId>, length: usize) -> bool {
        if length > table.len() + self.free() {
            return false;
        }
        while table.len() < length {
            table.push(self.freed.pop().unwrap_or_else(|| {
                self.fresh += 1;
                PageId(self.fresh - 1)
            }));
        }
        true
    }

    /// Empties `table`. Its pages come out again in the same order, which keeps a sequence's pages adjacent.
    pub fn release(&mut self, table: &mut Vec<PageId>) {
        self.freed.extend(table.drain(..).rev());
    }
}
