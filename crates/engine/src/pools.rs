//! Divides the cache's memory among a model's pools.
//!
//! The first pool of attention sets the size, in tokens. By default each other pool gets what the sequences that may
//! run at once can use, but no more memory than the first.

use lockstep_core::{Capacity, PAGE_TOKENS, Pools, StateKind, scheduler::Retention};

/// Two that it is using, and the snapshot of its prompt.
const STATES_FOR_A_SEQUENCE: usize = 3;
/// However small the first pool is, a few sequences can run at once.
const FEWEST_STATES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Sizer<'a> {
    pub retentions: Pools<Option<Retention>>,
    pub capacity: &'a Capacity,
    pub step_tokens: usize,
    pub sequences: usize,
    /// If the user chose how many.
    pub states: Option<usize>,
    /// The longest sequence that is wanted.
    pub context: usize,
}

impl Sizer<'_> {
    /// Pools that hold `tokens` over all sequences, however short those are.
    pub fn holding(&self, tokens: usize) -> Pools<usize> {
        self.sized(tokens.div_ceil(PAGE_TOKENS), false)
    }

    /// The largest useful pools that fit `bytes`, or else the smallest that hold a sequence of `least_context`.
    pub fn within(&self, bytes: u64, least_context: usize) -> Pools<usize> {
        let (mut low, mut high) =
            (self.peak(self.first(), least_context).max(1), self.useful(self.first()).min(self.most_pages()));
        while low < high {
            let middle = (low + high).div_ceil(2);
            match self.sized(middle, true).bytes(&self.capacity.page_bytes) <= bytes {
                true => low = middle,
                false => high = middle - 1,
            }
        }
        self.sized(low, true)
    }

    /// The most that the first pool can have on this device.
    pub fn most_pages(&self) -> usize {
        self.capacity.ceiling.pages[self.first()]
    }

    /// As much of the context as one sequence can reach in these pools.
    pub fn longest_in(&self, pages: &Pools<usize>) -> usize {
        let short = StateKind::ALL.into_iter().filter(|&kind| pages[kind] < self.peak(kind, self.context));
        short.map(|kind| pages[kind] * PAGE_TOKENS).fold(self.context, usize::min)
    }

    fn first(&self) -> StateKind {
        StateKind::ALL.into_iter().find(|&kind| self.retentions[kind].is_some()).unwrap_or(StateKind::Full)
    }

    fn peak(&self, kind: StateKind, context: usize) -> usize {
        self.retentions[kind].map_or(0, |retention| retention.peak(context, self.step_tokens))
    }

    /// A window has as much again, for the pages that a later request resumes from.
    fn useful(&self, kind: StateKind) -> usize {
        self.sequences.saturating_mul(match kind {
            StateKind::Full => self.peak(kind, self.context),
            StateKind::Window => 2 * self.peak(kind, self.context),
            StateKind::Recurrent => STATES_FOR_A_SEQUENCE,
        })
    }

    /// With `pages` in the first pool. Unless `is_thrifty`, a window's pool holds as many tokens if it can use them.
    fn sized(&self, pages: usize, is_thrifty: bool) -> Pools<usize> {
        let (page_bytes, first) = (self.capacity.page_bytes, self.first());
        Pools::from_fn(|kind| {
            let as_large = (page_bytes[first].saturating_mul(pages as u64) / page_bytes[kind].max(1)) as usize;
            let wanted = match (self.retentions[kind], kind) {
                (None, _) => 0,
                (_, StateKind::Recurrent) => self.states.unwrap_or(self.useful(kind).min(as_large.max(FEWEST_STATES))),
                _ if kind == first => pages,
                _ if is_thrifty => pages.min(self.useful(kind)).min(as_large.max(self.peak(kind, self.context))),
                _ => pages.min(self.useful(kind)),
            };
            wanted.min(self.capacity.ceiling.pages[kind])
        })
    }
}
