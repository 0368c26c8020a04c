//! Indices that must not be mistaken for one another.

use serde::{Deserialize, Serialize};

/// Tokens in one page of the KV cache.
pub const PAGE_TOKENS: usize = 16;

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The same number, for indexing a slice.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use index_type;

index_type! {
    /// An entry of the vocabulary.
    TokenId
}

index_type! {
    /// A token's place in its sequence, from zero.
    Position
}

index_type! {
    /// A page of one of the [`Pools`](crate::Pools). One id names the same [`PAGE_TOKENS`] tokens in all its layers.
    PageId
}

impl PageId {
    /// Stands in a page table where a group keeps nothing.
    pub const NONE: PageId = PageId(u32::MAX);
}

/// A sequence in the scheduler. Ids rise in order of arrival and are never reused, so a late result finds no owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SequenceId(pub u64);
