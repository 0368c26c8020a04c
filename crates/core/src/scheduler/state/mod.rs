//! Paged state: the pools, the prefix cache over them, and swap behind that. It keeps these true:
//!
//! - A span gets its pages in every group or in none.
//! - A page can be found only once it is whole and all its tokens are known. It is never written again, so sharing
//!   it needs no copy. Only beams share a page that is not whole, and each but the last copies it before writing.
//! - A device works in order. So a page can be found as soon as the step that writes it is planned, and reused as soon
//!   as no later step needs it.

mod key;
mod lookup;
mod pool;
mod retention;
mod swap;
mod table;

use std::{ops::Range, sync::Arc};

use key::Chain;
pub(super) use key::Key;
use pool::Pool;
pub use retention::{Group, Retention};
use swap::Swap;
pub use swap::{SwapKey, SwapOrder};
use table::Table;

use super::Job;
use crate::{PAGE_TOKENS, PageId, TokenId};

#[derive(Debug)]
pub(super) struct Cache {
    pools: Vec<Pool>,
    swap: Swap,
    span_tokens: usize,
    round: u64,
    copies: Vec<[PageId; 2]>,
    pub swapped_in_tokens: u64,
}

/// One sequence's pages, and the keys that they have or will have.
#[derive(Clone, Debug)]
pub(super) struct Holding {
    tables: Vec<Table>,
    /// The tables end to end. They change once in a page, and spans share them meanwhile.
    pages: Arc<[PageId]>,
    chain: Chain,
    /// Pages before this one have been offered to the cache.
    published: usize,
    /// Pages from this one on have tokens of the reply.
    prompt_pages: usize,
}

/// Copies to make before a round's step, in this order.
#[derive(Debug)]
pub(super) struct Transfers {
    pub saves: Vec<(PageId, SwapKey)>,
    pub copies: Vec<[PageId; 2]>,
    pub restores: Vec<(PageId, Vec<u8>)>,
}

impl Holding {
    /// Each group's table, as the span that was last reserved carries them.
    pub fn pages(&self) -> Arc<[PageId]> {
        self.pages.clone()
    }

    /// The same for a span that ends at `end`. Pages that were taken for rejected guesses may lie past that.
    pub fn pages_to(&self, end: usize) -> Arc<[PageId]> {
        let length = end.div_ceil(PAGE_TOKENS);
        let mut pages = Vec::with_capacity(self.tables.len() * length);
        for (index, table) in self.tables.iter().enumerate() {
            pages.extend_from_slice(&table.pages[..length.min(table.pages.len())]);
            pages.resize((index + 1) * length, PageId::NONE);
        }
        pages.into()
    }

    /// Names who may share its pages.
    pub fn root(&self) -> String {
        self.chain.root()
    }
}

impl Cache {
    pub fn new(groups: &[Group], span_tokens: usize, swap: bool) -> Self {
        let first = |group: usize| groups[..group].iter().map(|earlier| earlier.pages as u32).sum();
        let pools = groups.iter().enumerate().map(|(index, &group)| Pool::new(index, first(index), group)).collect();
        Cache { pools, swap: Swap::new(swap), span_tokens, round: 0, copies: Vec::new(), swapped_in_tokens: 0 }
    }

    pub fn holding(&self, root: Key, job: &Job) -> Holding {
        let tables = vec![Table::default(); self.pools.len()];
        Holding {
            tables,
            pages: Arc::default(),
            chain: Chain::new(root, job.inputs.clone()),
            published: 0,
            prompt_pages: job.prompt.len() / PAGE_TOKENS,
        }
    }

    /// Makes `copy`, which is a clone of `holding`, a holder of the same pages.
    pub fn share(&mut self, holding: &mut Holding, copy: &mut Holding) {
        for (pool, table) in self.pools.iter_mut().zip(&copy.tables) {
            table.pages.iter().filter(|&&page| page != PageId::NONE).for_each(|&page| pool.hold(page));
        }
        // Neither may take its last page to be its own.
        (holding.pages, copy.pages) = Default::default();
    }

    pub fn held_pages(&self) -> usize {
        self.greatest_share(Pool::held)
    }

    pub fn idle_pages(&self) -> usize {
        self.greatest_share(Pool::idle)
    }

    fn greatest_share(&self, count: impl Fn(&Pool) -> usize) -> usize {
        self.pools.iter().map(|pool| (count(pool) * self.pools[0].total).div_ceil(pool.total)).fold(0, usize::max)
    }

    /// Whether a prefix can be resumed only where some span has ended.
    pub fn has_checkpoints(&self) -> bool {
        self.pools.iter().any(|pool| pool.retention == Retention::Checkpoint)
    }

    /// Whether a waiting sequence could reach `length`, on top of what others need to reach theirs. `tokens` are those
    /// that it may take from the cache.
    pub fn has_room<'a>(
        &self,
        holding: &mut Holding,
        tokens: &[TokenId],
        length: usize,
        others: impl Iterator<Item = (&'a Holding, usize)> + Clone,
    ) -> bool {
        self.pools.iter().enumerate().all(|(group, pool)| {
            let peak = |length| pool.retention.peak(length, self.span_tokens);
            let owed = others.clone().map(|(other, length)| peak(length).saturating_sub(other.tables[group].count()));
            // Whoever holds a page holds all before it, so the last count is a good place to start from.
            let (shared, chain) = (&mut holding.tables[group].shared, &mut holding.chain);
            let mut is_held = |index| pool.find(&chain.key(index, tokens)).is_some_and(|page| pool.is_held(page));
            let whole = tokens.len() / PAGE_TOKENS;
            *shared = whole.min(*shared);
            while *shared > 0 && !is_held(*shared - 1) {
                *shared -= 1;
            }
            while pool.retention == Retention::All && *shared < whole && is_held(*shared) {
                *shared += 1;
            }
            owed.sum::<usize>() + peak(length) - *shared <= pool.available()
        })
    }

    /// Lets go of what `span` does not read, and finds pages for what it writes, if every group has them.
    pub fn reserve(&mut self, holding: &mut Holding, span: &Range<usize>) -> bool {
        let is_listed = holding.pages.len() == self.pools.len() * span.end.div_ceil(PAGE_TOKENS);
        if is_listed && span.end <= span.start.next_multiple_of(PAGE_TOKENS) {
            return true;
        }
        let mut possible = true;
        for (pool, table) in self.pools.iter_mut().zip(&mut holding.tables) {
            let needed = pool.retention.first_needed(span.start);
            let passed = table.first_before(needed).filter(|_| pool.retention == Retention::Checkpoint);
            table.release_before(needed, pool);
            // A prompt leaves a snapshot after every chunk. Only the last two pages' are worth another chat's.
            passed
                .filter(|(index, _)| index + 2 < holding.prompt_pages)
                .into_iter()
                .for_each(|(_, page)| pool.demote(page));
            // A reply leaves a snapshot at the end of every page. Keeping any but the last would soon evict the prompts'.
            if pool.retention == Retention::Checkpoint && needed > holding.prompt_pages {
                holding.chain.known().get(needed - 1).into_iter().for_each(|key| pool.forget(key));
            }
            let written = pool.retention.written(span);
            possible &= table.missing(written.clone()) + table.shared_at(written.start, pool).iter().count()
                <= pool.available();
        }
        if possible {
            for (pool, table) in self.pools.iter_mut().zip(&mut holding.tables) {
                let written = pool.retention.written(span);
                if let Some(shared) = table.shared_at(written.start, pool) {
                    let own = pool.take(&mut self.swap);
                    table.set(written.start, own, pool);
                    self.copies.push([shared, own]);
                }
                table.fill(written, pool, &mut self.swap);
            }
            holding.pages = holding.pages_to(span.end);
        }
        possible
    }

    /// Finds pages for `count` guesses after a reserved span's `end`, if every group that keeps guesses has them.
    pub fn reserve_ahead(&mut self, holding: &mut Holding, end: usize, count: usize) -> bool {
        let pages = |pool: &Pool| match pool.retention {
            Retention::Checkpoint => 0..0,
            retention => retention.written(&(end..end + count)),
        };
        let possible =
            self.pools.iter().zip(&holding.tables).all(|(pool, table)| table.missing(pages(pool)) <= pool.available());
        for (pool, table) in self.pools.iter_mut().zip(&mut holding.tables).filter(|_| possible) {
            table.fill(pages(pool), pool, &mut self.swap);
        }
        possible
    }

    /// Offers the cache what spans up to `position` have made whole, as far as `tokens` go.
    pub fn publish(&mut self, holding: &mut Holding, tokens: &[TokenId], position: usize) {
        // A layer writes all of a step's entries before it reads any, but it reads a running state first.
        self.offer(holding, tokens, position, self.round + 1);
    }

    fn offer(&mut self, holding: &mut Holding, tokens: &[TokenId], position: usize, checkpoints_from: u64) {
        let whole = position.min(tokens.len()) / PAGE_TOKENS;
        if holding.published == whole {
            return;
        }
        for (pool, table) in self.pools.iter_mut().zip(&holding.tables) {
            let usable_from = if pool.retention == Retention::Checkpoint { checkpoints_from } else { self.round };
            let complete = pool.retention.complete(position);
            for index in complete.start.max(holding.published)..whole {
                if let Some(page) = table.get(index) {
                    pool.publish(page, holding.chain.key(index, tokens), usable_from);
                }
            }
        }
        holding.published = whole;
    }

    /// Gives up a sequence's pages. The whole ones stay in the cache until their room is needed.
    pub fn release(&mut self, holding: &mut Holding, tokens: &[TokenId], position: usize) {
        // A page that had a twin in the cache may have outlived it.
        holding.published = 0;
        // It has no span in this round, and there may be no later round to wait for.
        self.offer(holding, tokens, position, self.round);
        holding.published = 0;
        self.pools.iter_mut().zip(&mut holding.tables).for_each(|(pool, table)| table.release_all(pool));
    }

    /// Drops a released sequence's prefixes from the cache and from swap, but for what others hold.
    pub fn forget(&mut self, holding: &Holding) {
        for pool in &mut self.pools {
            for key in holding.chain.known().iter().rev() {
                pool.forget(key);
                self.swap.forget(pool.swap_key(*key));
            }
        }
    }

    /// Ends a round of planning.
    pub fn take_transfers(&mut self) -> Transfers {
        self.round += 1;
        let restores = self.pools.iter_mut().flat_map(|pool| std::mem::take(&mut pool.restores)).collect();
        Transfers { saves: std::mem::take(&mut self.swap.saves), copies: std::mem::take(&mut self.copies), restores }
    }

    pub fn take_swap_orders(&mut self) -> Vec<SwapOrder> {
        std::mem::take(&mut self.swap.orders)
    }

    pub fn saved(&mut self, key: SwapKey, contents: Vec<u8>) {
        self.load(key, || Some(contents.clone()));
        self.swap.saved(key, contents);
    }

    pub fn fetched(&mut self, key: SwapKey, contents: Option<Vec<u8>>) {
        if contents.is_none() {
            self.swap.dropped(&key);
        }
        self.load(key, || contents);
    }

    pub fn dropped(&mut self, key: &SwapKey) {
        self.swap.dropped(key);
    }

    /// Every sequence has been released.
    pub fn lose_device(&mut self) {
        self.pools.iter_mut().for_each(Pool::clear);
        self.copies.clear();
        self.swap.lose_device();
    }

    fn load(&mut self, SwapKey { group, key }: SwapKey, contents: impl FnOnce() -> Option<Vec<u8>>) {
        // Every group has a page for the same tokens, so one of them does the counting.
        if self.pools[group].loaded(&key, contents) && group == 0 {
            self.swapped_in_tokens += PAGE_TOKENS as u64;
        }
    }
}
