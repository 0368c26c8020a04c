//! One sequence's pages in one group.

use std::ops::Range;

use super::{pool::Pool, swap::Swap};
use crate::PageId;

#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    pub pages: Vec<PageId>,
    /// Pages ahead of the sequence, with their places in the table. They are held until all of them can be used.
    pub pinned: Vec<(usize, PageId)>,
    /// For a waiting sequence, how many of its leading pages others held when it last looked.
    pub shared: usize,
    /// Entries before this one are empty.
    first: usize,
    filled: usize,
}

impl Table {
    pub fn count(&self) -> usize {
        self.filled + self.pinned.len()
    }

    pub fn get(&self, index: usize) -> Option<PageId> {
        self.pages.get(index).copied().filter(|&page| page != PageId::NONE)
    }

    /// The first page that it has before `end`, with its place.
    pub fn first_before(&self, end: usize) -> Option<(usize, PageId)> {
        (self.first..end).find_map(|index| Some((index, self.get(index)?)))
    }

    /// The page at `index`, if others hold it too.
    pub fn shared_at(&self, index: usize, pool: &Pool) -> Option<PageId> {
        self.get(index).filter(|&page| pool.is_shared(page))
    }

    pub fn missing(&self, range: Range<usize>) -> usize {
        range.filter(|&index| self.get(index).is_none()).count()
    }

    /// The pool has the pages that are [`missing`](Self::missing).
    pub fn fill(&mut self, range: Range<usize>, pool: &mut Pool, swap: &mut Swap) {
        for index in range {
            if self.get(index).is_none() {
                self.set(index, pool.take(swap), pool);
            }
        }
    }

    /// Takes over one hold on `page`.
    pub fn set(&mut self, index: usize, page: PageId, pool: &mut Pool) {
        self.release(index, pool);
        self.pages.resize(self.pages.len().max(index + 1), PageId::NONE);
        self.pages[index] = page;
        self.filled += 1;
    }

    pub fn release_before(&mut self, first: usize, pool: &mut Pool) {
        (self.first..first).for_each(|index| self.release(index, pool));
        self.first = first;
    }

    /// The last page goes first, so it is also evicted first, and what stays in the cache is a prefix.
    pub fn release_all(&mut self, pool: &mut Pool) {
        self.pinned.drain(..).rev().for_each(|(_, page)| pool.release(page));
        (self.first..self.pages.len()).rev().for_each(|index| self.release(index, pool));
        self.pages.clear();
        self.first = 0;
    }

    fn release(&mut self, index: usize, pool: &mut Pool) {
        if let Some(page) = self.get(index) {
            pool.release(page);
            self.pages[index] = PageId::NONE;
            self.filled -= 1;
        }
    }
}
