//! Which adapter is in each of the device's slots.
//!
//! A sequence runs only while its adapter has one. A device works in order, so a slot can be filled again as soon as no
//! running sequence needs it, whatever is in flight.

use std::sync::Arc;

use crate::adapter::Adapter;

#[derive(Debug)]
pub(super) struct Slots {
    /// Each slot's adapter, by its digest, and when it was last wanted.
    held: Vec<(Option<[u8; blake3::OUT_LEN]>, u64)>,
    clock: u64,
    /// What the device has yet to be given.
    pub loads: Vec<(u8, Arc<Adapter>)>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Slots { held: vec![(None, 0); count], clock: 0, loads: Vec::new() }
    }

    /// The slot that has `adapter`, or else the longest unwanted of those that are not `busy`.
    pub fn find(&self, adapter: &Adapter, busy: impl Iterator<Item = u8> + Clone) -> Option<u8> {
        let slots = || (0..=u8::MAX).zip(&self.held);
        let free = slots().filter(|(slot, _)| !busy.clone().any(|used| used == *slot));
        let own = slots().find(|(_, (digest, _))| digest.as_ref() == Some(adapter.digest()));
        own.or_else(|| free.min_by_key(|(_, (_, wanted))| wanted)).map(|(slot, _)| slot)
    }

    pub fn claim(&mut self, slot: u8, adapter: &Arc<Adapter>) {
        self.clock += 1;
        let (before, _) = std::mem::replace(&mut self.held[usize::from(slot)], (Some(*adapter.digest()), self.clock));
        if before.as_ref() != Some(adapter.digest()) {
            self.loads.push((slot, adapter.clone()));
        }
    }
}
