//! The scheduler's picture of what is in swap. The store itself is elsewhere, and takes [`SwapOrder`]s.
//!
//! The picture may be out of date. Then a fetch comes back empty, and the page is computed again.

use std::collections::HashMap;

use super::Key;
use crate::PageId;

/// Names a page's contents in swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SwapKey {
    pub(super) group: usize,
    pub(super) key: Key,
}

/// Work for the store, to be done in order.
#[derive(Debug)]
pub enum SwapOrder {
    /// Keep these contents. Whatever is dropped, now or later, is reported to [`dropped`](super::super::Scheduler::dropped).
    Keep(SwapKey, Vec<u8>),
    /// Count them as just kept.
    Refresh(SwapKey),
    /// Answer, in every case, through [`fetched`](super::super::Scheduler::fetched). The store keeps its copy.
    Fetch(SwapKey),
    /// Nobody will ask for them again.
    Forget(SwapKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Whereabouts {
    LeavingDevice,
    InStore,
}

#[derive(Debug, Default)]
pub(super) struct Swap {
    /// Pages that the next round must save before it writes anything.
    pub saves: Vec<(PageId, SwapKey)>,
    pub orders: Vec<SwapOrder>,
    enabled: bool,
    known: HashMap<SwapKey, Whereabouts>,
}

impl Swap {
    pub fn new(enabled: bool) -> Self {
        Swap { enabled, ..Swap::default() }
    }

    pub fn has(&self, key: &SwapKey) -> bool {
        self.known.contains_key(key)
    }

    /// `page` is absent if the contents never reached the device.
    pub fn evicted(&mut self, key: SwapKey, page: Option<PageId>) {
        match (self.known.get(&key), page) {
            (Some(Whereabouts::InStore), _) => self.orders.push(SwapOrder::Refresh(key)),
            (None, Some(page)) if self.enabled => {
                self.known.insert(key, Whereabouts::LeavingDevice);
                self.saves.push((page, key));
            }
            _ => {}
        }
    }

    pub fn saved(&mut self, key: SwapKey, contents: Vec<u8>) {
        if let Some(whereabouts) = self.known.get_mut(&key) {
            *whereabouts = Whereabouts::InStore;
            self.orders.push(SwapOrder::Keep(key, contents));
        }
    }

    /// Contents that are still leaving the device need no order: they are handed over as they arrive.
    pub fn fetch(&mut self, key: SwapKey) {
        if self.known.get(&key) == Some(&Whereabouts::InStore) {
            self.orders.push(SwapOrder::Fetch(key));
        }
    }

    pub fn dropped(&mut self, key: &SwapKey) {
        if self.known.get(key) == Some(&Whereabouts::InStore) {
            self.known.remove(key);
        }
    }

    pub fn forget(&mut self, key: SwapKey) {
        if self.known.remove(&key) == Some(Whereabouts::InStore) {
            self.orders.push(SwapOrder::Forget(key));
        }
    }

    /// What was on its way out is lost with the device.
    pub fn lose_device(&mut self) {
        self.saves.clear();
        self.known.retain(|_, whereabouts| *whereabouts == Whereabouts::InStore);
    }
}
