//! One group's pages. A page is held by some sequences, or idle and still findable by its key, or free.
//!
//! Free pages are handed out first, then fresh ones, then the longest idle. So memory is touched only when needed.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, RandomState},
};

use hashbrown::HashTable;

use super::{Group, Key, Retention, SwapKey, swap::Swap};
use crate::PageId;

#[derive(Debug)]
pub(super) struct Pool {
    pub retention: Retention,
    /// Contents that are back from swap, and not yet on the device.
    pub restores: BTreeMap<PageId, Vec<u8>>,
    group: usize,
    first: u32,
    pub total: usize,
    most_idle: usize,
    /// Every page that has ever been used.
    pages: Vec<Page>,
    /// The pages that have keys. With the keys left out, it stays in the processor's cache.
    by_key: HashTable<PageId>,
    hasher: RandomState,
    free: Vec<PageId>,
    /// Longest idle first. An entry whose stamp is not its page's is stale, which makes leaving the line free.
    line: VecDeque<(PageId, u64)>,
    held: usize,
    idle: usize,
}

#[derive(Debug, Default)]
struct Page {
    holders: u32,
    key: Option<Key>,
    /// The first round in which others may read it, or [`LOADING`].
    usable_from: u64,
    stamp: u64,
    /// Whether anybody has found it by its key.
    was_found: bool,
}

/// For a page whose contents are on their way from swap.
pub(super) const LOADING: u64 = u64::MAX;

/// Growing the table of keys reads every page and stalls a step, so it starts with room to spare for this many.
const PRESIZED_PAGES: usize = 1 << 17;

impl Pool {
    pub fn new(group: usize, first: u32, Group { retention, pages, idle_pages }: Group) -> Self {
        Pool {
            retention,
            restores: BTreeMap::new(),
            group,
            first,
            total: pages,
            most_idle: idle_pages,
            pages: Vec::new(),
            by_key: HashTable::with_capacity(2 * pages.min(PRESIZED_PAGES)),
            hasher: RandomState::new(),
            free: Vec::new(),
            line: VecDeque::new(),
            held: 0,
            idle: 0,
        }
    }

    /// Forgets all contents. No page may be held.
    pub fn clear(&mut self) {
        let group = Group { retention: self.retention, pages: self.total, idle_pages: self.most_idle };
        *self = Pool::new(self.group, self.first, group);
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn idle(&self) -> usize {
        self.idle
    }

    /// How often [`take`](Self::take) may be called.
    pub fn available(&self) -> usize {
        self.total - self.held
    }

    pub fn swap_key(&self, key: Key) -> SwapKey {
        SwapKey { group: self.group, key }
    }

    pub fn find(&self, key: &Key) -> Option<PageId> {
        self.by_key.find(self.hasher.hash_one(Some(key)), |&id| self.page(id).key.as_ref() == Some(key)).copied()
    }

    pub fn is_held(&self, id: PageId) -> bool {
        self.page(id).holders > 0
    }

    pub fn is_shared(&self, id: PageId) -> bool {
        self.page(id).holders > 1
    }

    pub fn usable_from(&self, id: PageId) -> u64 {
        self.page(id).usable_from
    }

    /// A page to write, with one holder.
    pub fn take(&mut self, swap: &mut Swap) -> PageId {
        let id = match self.free.pop() {
            Some(id) => id,
            None if self.pages.len() == self.total || self.idle > self.most_idle => self.evict(swap),
            None => {
                self.pages.push(Page::default());
                PageId(self.first + self.pages.len() as u32 - 1)
            }
        };
        self.held += 1;
        self.page_mut(id).holders = 1;
        id
    }

    /// Adds a holder to a page that was found, or that a beam's parent holds.
    pub fn hold(&mut self, id: PageId) {
        let page = self.page_mut(id);
        (page.holders, page.was_found) = (page.holders + 1, true);
        if page.holders == 1 {
            page.stamp += 1;
            self.idle -= 1;
            self.held += 1;
        }
    }

    pub fn release(&mut self, id: PageId) {
        let page = self.page_mut(id);
        page.holders -= 1;
        if page.holders > 0 {
            return;
        }
        let (keeps, stamp) = (page.key.is_some() && page.usable_from != LOADING, page.stamp);
        self.held -= 1;
        if !keeps {
            self.unname(id);
            return self.free.push(id);
        }
        self.idle += 1;
        self.line.push_back((id, stamp));
        if self.line.len() > 2 * self.pages.len() {
            let (pages, first) = (&self.pages, self.first);
            self.line.retain(|&(id, stamp)| pages[(id.0 - first) as usize].stamp == stamp);
        }
    }

    /// Lets others find a held page, unless it or its contents can be found already.
    pub fn publish(&mut self, id: PageId, key: Key, usable_from: u64) {
        if self.page(id).key.is_none() && self.find(&key).is_none() {
            let page = self.page_mut(id);
            (page.key, page.usable_from) = (Some(key), usable_from);
            let hash = |id: &PageId| self.hasher.hash_one(self.pages[(id.0 - self.first) as usize].key);
            self.by_key.insert_unique(hash(&id), id, hash);
        }
    }

    /// Settles the page that is loading `key`, and returns whether there was one and it now has its contents.
    pub fn loaded(&mut self, key: &Key, contents: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        let Some(id) = self.find(key).filter(|&id| self.usable_from(id) == LOADING) else { return false };
        let Some(contents) = contents() else {
            self.unname(id);
            return false;
        };
        self.page_mut(id).usable_from = 0;
        self.restores.insert(id, contents);
        true
    }

    /// Frees the page that has `key`, if it is idle.
    pub fn forget(&mut self, key: &Key) {
        if let Some(id) = self.find(key).filter(|&id| !self.is_held(id)) {
            self.hold(id);
            self.unname(id);
            self.release(id);
        }
    }

    /// Makes an idle page the next to be evicted, unless it has been of use to anybody but its writer.
    pub fn demote(&mut self, id: PageId) {
        let page = self.page_mut(id);
        if page.holders == 0 && page.key.is_some() && !page.was_found {
            page.stamp += 1;
            let stamp = page.stamp;
            self.line.push_front((id, stamp));
        }
    }

    fn evict(&mut self, swap: &mut Swap) -> PageId {
        loop {
            let (id, stamp) = self.line.pop_front().expect("a page is taken only when one is available");
            if let (true, Some(key)) = (self.page(id).stamp == stamp, self.page(id).key) {
                swap.evicted(self.swap_key(key), (!self.restores.contains_key(&id)).then_some(id));
                self.idle -= 1;
                self.unname(id);
                return id;
            }
        }
    }

    fn unname(&mut self, id: PageId) {
        let page = self.page_mut(id);
        (page.usable_from, page.was_found) = (0, false);
        if let key @ Some(_) = page.key.take()
            && let Ok(entry) = self.by_key.find_entry(self.hasher.hash_one(key), |&other| other == id)
        {
            entry.remove();
            self.restores.remove(&id);
        }
    }

    fn page(&self, id: PageId) -> &Page {
        &self.pages[(id.0 - self.first) as usize]
    }

    fn page_mut(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[(id.0 - self.first) as usize]
    }
}
