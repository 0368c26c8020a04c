//! The parts of a prompt that an encoder makes, and which of them a sequence has at hand.

use std::{fmt::Debug, ops::Range, sync::Arc};

use super::super::{Job, state::Key};
use crate::{PAGE_TOKENS, Pass, Row, Turn};

/// One span for the encoder, such as a tile of an image.
#[derive(Clone, Debug)]
pub struct Input {
    /// Stands for all that decides its rows and their turns.
    pub digest: [u8; blake3::OUT_LEN],
    /// Where its output goes in the prompt, whose tokens there only hold the places.
    pub start: usize,
    /// Rows of that output.
    pub outputs: usize,
    /// If present, they are a grid this wide, and turn by their row and column.
    pub columns: Option<usize>,
    /// What goes in.
    pub content: Arc<dyn Content>,
}

/// Makes an input's rows when they are needed, as they are many times its size.
pub trait Content: Debug + Send + Sync {
    /// One for each of the span's tokens.
    fn rows(&self) -> Vec<Row>;

    /// Likewise, unless they turn by their positions.
    fn turns(&self) -> Vec<Turn> {
        Vec::new()
    }
}

/// What becomes of a job's encoded inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// They stand in for the embeddings of their tokens.
    #[default]
    Prompt,
    /// There is one, which is a decoder's source. It begins the prompt, and is padded to whole pages.
    Source,
    /// There is one, and the job ends by reporting it.
    Result,
}

#[derive(Clone, Debug)]
pub(in super::super) struct Inputs {
    pub list: Arc<[Input]>,
    pub purpose: Purpose,
    /// For each, its name in the encoder's cache, and its output from when that is made until it is in the pages.
    pub outputs: Vec<(Key, Option<Arc<[Row]>>)>,
}

impl Input {
    fn end(&self) -> usize {
        self.start + self.outputs
    }
}

impl Inputs {
    pub fn new(job: &Job, root: Key) -> Self {
        let outputs = job.inputs.iter().map(|input| (root.encoded(input), None)).collect();
        Inputs { list: job.inputs.clone(), purpose: job.purpose, outputs }
    }

    /// Those that a sequence still needs at `position`, and does not have.
    pub fn wanted(&self, position: usize) -> impl Iterator<Item = usize> {
        (self.passed(position)..self.list.len()).filter(|&index| self.outputs[index].1.is_none())
    }

    /// See [`Span::source`](crate::Span::source).
    pub fn source(&self) -> usize {
        if self.purpose == Purpose::Source { self.list[0].outputs } else { 0 }
    }

    /// The furthest that a span of `pass` can go from `position`. Short of a wanted input, it stops with a page.
    pub fn frontier(&self, position: usize, pass: Pass) -> usize {
        let reply_start = self.source().next_multiple_of(PAGE_TOKENS);
        let end = match (pass == Pass::Source, position < reply_start) {
            (true, true) => reply_start,
            (false, false) => usize::MAX,
            _ => position,
        };
        let wanted = self.wanted(position).next().map(|index| self.list[index].start / PAGE_TOKENS * PAGE_TOKENS);
        wanted.map_or(end, |start| start.min(end)).max(position)
    }

    /// The rows of a span within the frontier. What it has passed is let go.
    pub fn take_rows(&mut self, positions: Range<usize>) -> Vec<Option<Row>> {
        let mut rows = Vec::new();
        let touched = self.list.iter().zip(&mut self.outputs).filter(|(input, _)| input.start < positions.end);
        for (input, (_, output)) in touched {
            for position in positions.start.max(input.start)..positions.end.min(input.end()) {
                rows.resize(positions.len(), None);
                rows[position - positions.start] = output.as_ref().map(|output| output[position - input.start].clone());
            }
            output.take_if(|_| input.end() <= positions.end);
        }
        rows
    }

    /// A grid takes as many turns as its longer side, so text after one turns by less than its position.
    pub fn turns(&self, positions: Range<usize>) -> Vec<Turn> {
        if self.list.first().is_none_or(|first| first.columns.is_none()) {
            return Vec::new();
        }
        let (mut grids, mut saved) = (self.list.iter().filter_map(|input| Some((input, input.columns?))).peekable(), 0);
        let turn = |position: usize| {
            while let Some((input, columns)) = grids.next_if(|(input, _)| input.end() <= position) {
                saved += input.outputs - columns.max(input.outputs / columns);
            }
            let (first, offsets) = match grids.peek().filter(|(input, _)| input.start <= position) {
                Some(&(Input { start, .. }, columns)) => {
                    (*start, [0, (position - start) / columns, (position - start) % columns])
                }
                None => (position, [0; 3]),
            };
            offsets.map(|offset| (first - saved + offset) as u32)
        };
        positions.map(turn).collect()
    }

    /// Lets go of every output, as a sequence that waits must.
    pub fn release(&mut self) {
        self.outputs.iter_mut().for_each(|(_, output)| *output = None);
    }

    fn passed(&self, position: usize) -> usize {
        self.list.partition_point(|input| input.end() <= position)
    }
}
