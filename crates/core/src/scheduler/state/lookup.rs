//! Finding how far ahead the cache can take a sequence.
//!
//! A prefix hit, a fork, the return of a preempted sequence and a swap-in are all this one lookup. It runs before
//! every span of a prompt, so sequences with a common prefix take turns at it and never compute a page twice.

use std::ops::Range;

use super::{Cache, Holding, Retention, pool::LOADING};
use crate::{PAGE_TOKENS, TokenId};

/// Where a lookup may find pages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tiers {
    Device,
    DeviceAndSwap,
}

impl Cache {
    /// Moves a sequence as far through `positions` as the cache allows, and returns where it then stands. `None`
    /// means that some pages are still on their way; they are held for it, and it should ask again in a later round.
    pub fn catch_up(&mut self, holding: &mut Holding, tokens: &[TokenId], positions: Range<usize>) -> Option<usize> {
        let pages = positions.start / PAGE_TOKENS..positions.end / PAGE_TOKENS;
        if pages.is_empty() {
            return Some(positions.start);
        }
        if self.pinned_from(holding) == LOADING {
            return None;
        }
        let mut found = pages.start..self.reach(holding, tokens, pages.clone(), Tiers::DeviceAndSwap);
        if !self.has_room_to_pin(holding, tokens, &found) {
            found.end = self.reach(holding, tokens, pages, Tiers::Device);
        }
        self.pin(holding, tokens, &found);
        if self.pinned_from(holding) > self.round {
            return None;
        }
        let position = positions.start.max(found.end * PAGE_TOKENS);
        for (pool, table) in self.pools.iter_mut().zip(&mut holding.tables).filter(|_| !found.is_empty()) {
            std::mem::take(&mut table.pinned).into_iter().for_each(|(index, page)| table.set(index, page, pool));
            // A page that it leaves behind may be half written, and would otherwise be published as whole.
            table.release_before(pool.retention.first_needed(position), pool);
        }
        Some(position)
    }

    /// How many of a waiting sequence's first `length` tokens are on the device.
    pub fn resident(&self, holding: &mut Holding, tokens: &[TokenId], length: usize) -> usize {
        self.reach(holding, tokens, 0..length / PAGE_TOKENS, Tiers::Device) * PAGE_TOKENS
    }

    /// The greatest end, within `pages`, at which every group has what it needs to go on.
    fn reach(&self, holding: &mut Holding, tokens: &[TokenId], pages: Range<usize>, tiers: Tiers) -> usize {
        let (mut reach, mut unbroken_from) = (pages.start, vec![0; self.pools.len()]);
        for index in pages {
            let (key, mut accepted) = (holding.chain.key(index, tokens), true);
            for (pool, unbroken_from) in self.pools.iter().zip(&mut unbroken_from) {
                if pool.find(&key).is_none() && (tiers == Tiers::Device || !self.swap.has(&pool.swap_key(key))) {
                    if pool.retention == Retention::All {
                        return reach;
                    }
                    *unbroken_from = index + 1;
                }
                accepted &= *unbroken_from <= pool.retention.first_needed((index + 1) * PAGE_TOKENS);
            }
            if accepted {
                reach = index + 1;
            }
        }
        reach
    }

    fn has_room_to_pin(&self, holding: &mut Holding, tokens: &[TokenId], found: &Range<usize>) -> bool {
        self.pools.iter().all(|pool| {
            let keys = needed(pool.retention, found).map(|index| holding.chain.key(index, tokens));
            keys.filter(|key| !pool.find(key).is_some_and(|page| pool.is_held(page))).count() <= pool.available()
        })
    }

    /// Replaces the sequence's pins. Pages on the device are held first, so that making room evicts none of them.
    fn pin(&mut self, holding: &mut Holding, tokens: &[TokenId], found: &Range<usize>) {
        for (pool, table) in self.pools.iter_mut().zip(&mut holding.tables) {
            let (earlier, mut swapped) = (std::mem::take(&mut table.pinned), Vec::new());
            for index in needed(pool.retention, found) {
                let key = holding.chain.key(index, tokens);
                match pool.find(&key) {
                    Some(page) => {
                        pool.hold(page);
                        table.pinned.push((index, page));
                    }
                    None => swapped.push((index, key)),
                }
            }
            for (index, key) in swapped {
                let page = pool.take(&mut self.swap);
                pool.publish(page, key, LOADING);
                self.swap.fetch(pool.swap_key(key));
                table.pinned.push((index, page));
            }
            earlier.into_iter().rev().for_each(|(_, page)| pool.release(page));
        }
    }

    /// The first round in which every pinned page can be used.
    fn pinned_from(&self, holding: &Holding) -> u64 {
        let pinned = self.pools.iter().zip(&holding.tables);
        pinned.flat_map(|(pool, table)| table.pinned.iter().map(|&(_, page)| pool.usable_from(page))).max().unwrap_or(0)
    }
}

/// The pages among `found` that a group needs to go on from its end.
fn needed(retention: Retention, found: &Range<usize>) -> Range<usize> {
    found.start.max(retention.first_needed(found.end * PAGE_TOKENS))..found.end
}
