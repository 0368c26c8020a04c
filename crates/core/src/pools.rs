//! A model's state is of up to three kinds, and each kind has a pool of pages to itself.
//!
//! Page ids run through the pools in order, so an id alone says which pool it is in.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{PAGE_TOKENS, PageId, Span};

/// What a page holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateKind {
    /// Keys and values of the layers that see the whole context.
    Full,
    /// Those of the layers that see a window.
    Window,
    /// The running state of every convolution and scan.
    Recurrent,
}

impl StateKind {
    /// In the order of their pools.
    pub const ALL: [StateKind; 3] = [StateKind::Full, StateKind::Window, StateKind::Recurrent];
}

/// Something for each kind of state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pools<T>(pub [T; 3]);

impl<T> Pools<T> {
    /// From a function of the kind.
    pub fn from_fn(each: impl FnMut(StateKind) -> T) -> Self {
        Pools(StateKind::ALL.map(each))
    }
}

impl<T> Index<StateKind> for Pools<T> {
    type Output = T;

    fn index(&self, kind: StateKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<StateKind> for Pools<T> {
    fn index_mut(&mut self, kind: StateKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

/// The pages in each pool. A span has a page table for each pool that has any.
impl Pools<usize> {
    /// For a model whose layers all see the whole context.
    pub const fn full(pages: usize) -> Self {
        Pools([pages, 0, 0])
    }

    /// The pools that have pages.
    pub fn kinds(&self) -> impl Iterator<Item = StateKind> + Clone {
        StateKind::ALL.into_iter().filter(|&kind| self[kind] > 0)
    }

    /// Their size, given that of a page of each.
    pub fn bytes(&self, page_bytes: &Pools<u64>) -> u64 {
        self.kinds().fold(0, |sum, kind| page_bytes[kind].saturating_mul(self[kind] as u64).saturating_add(sum))
    }

    /// The id of a pool's page.
    pub fn id(&self, kind: StateKind, index: usize) -> PageId {
        PageId((self.0[..kind as usize].iter().sum::<usize>() + index) as u32)
    }

    /// Which page of its pool an id stands for, if it is in that pool.
    #[inline]
    pub fn index_in(&self, kind: StateKind, page: PageId) -> Option<usize> {
        page.index().checked_sub(self.id(kind, 0).index()).filter(|&index| index < self[kind])
    }

    /// The pool that a page is in, and its index there.
    pub fn locate(&self, page: PageId) -> Option<(StateKind, usize)> {
        self.kinds().find_map(|kind| Some((kind, self.index_in(kind, page)?)))
    }

    /// Which of a span's tables belongs to a pool.
    pub fn table_index(&self, kind: StateKind) -> usize {
        self.kinds().take_while(|&earlier| earlier != kind).count()
    }

    /// A checked span's table for a pool that has pages.
    pub fn table<'a>(&self, kind: StateKind, span: &'a Span) -> &'a [PageId] {
        let length = span.end().div_ceil(PAGE_TOKENS);
        &span.pages[self.table_index(kind) * length..][..length]
    }

    /// The tables up to `end` for one of `sequences` that divide the pools evenly, with no scheduler. A sequence
    /// that outgrows its share goes round it, as is right for a window that the share holds and for a running state.
    pub fn own_tables(&self, sequence: usize, sequences: usize, end: usize) -> impl Iterator<Item = PageId> {
        self.kinds().flat_map(move |kind| {
            let share = self[kind] / sequences;
            (0..end.div_ceil(PAGE_TOKENS)).map(move |page| self.id(kind, sequence * share + page % share))
        })
    }
}
