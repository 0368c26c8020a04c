//! What each kind of state keeps. These few ranges are all that tells the kinds apart.
//!
//! Every group has a page table with one entry for each [`PAGE_TOKENS`] positions. An entry that a group's rule does
//! not need is [`PageId::NONE`](crate::PageId::NONE).

use std::ops::Range;

use crate::PAGE_TOKENS;

/// A pool of pages under one rule. The ids of its pages follow those of the group before.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// Which of its pages a sequence keeps.
    pub retention: Retention,
    /// Pages in the pool.
    pub pages: usize,
    /// Once more pages than this hold prefixes that nobody is using, they are evicted in preference to touching new
    /// memory.
    pub idle_pages: usize,
}

/// Which pages a sequence keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// A page holds an entry for each token, and a token reads all before it.
    All,
    /// The same, but a token reads only this many, itself included.
    Window(usize),
    /// A page holds one running state. A span reads the page of the token before it, and writes that of its last.
    Checkpoint,
}

impl Retention {
    /// The first page that a span from `position` reads. Those before it can go.
    pub fn first_needed(self, position: usize) -> usize {
        match self {
            Retention::All => 0,
            Retention::Window(tokens) => (position + 1).saturating_sub(tokens) / PAGE_TOKENS,
            Retention::Checkpoint => position.saturating_sub(1) / PAGE_TOKENS,
        }
    }

    /// The pages that a span reads.
    pub fn read(self, span: &Range<usize>) -> Range<usize> {
        let end = if self == Retention::Checkpoint { span.start } else { span.end };
        self.first_needed(span.start)..end.div_ceil(PAGE_TOKENS)
    }

    /// The pages that a span writes.
    pub fn written(self, span: &Range<usize>) -> Range<usize> {
        let end = span.end.div_ceil(PAGE_TOKENS);
        if self == Retention::Checkpoint { end - 1..end } else { span.start / PAGE_TOKENS..end }
    }

    /// The pages that stand for whole pages of tokens once a span has ended at `position`.
    pub(super) fn complete(self, position: usize) -> Range<usize> {
        let first = if self == Retention::Checkpoint { self.first_needed(position) } else { 0 };
        first..position / PAGE_TOKENS
    }

    /// The most pages that a sequence of `length` tokens holds at once, in spans of up to `span_tokens`.
    pub fn peak(self, length: usize, span_tokens: usize) -> usize {
        let bound = match self {
            Retention::All => usize::MAX,
            Retention::Window(tokens) => (tokens + span_tokens).div_ceil(PAGE_TOKENS) + 1,
            Retention::Checkpoint => 2,
        };
        bound.min(length.div_ceil(PAGE_TOKENS))
    }
}
