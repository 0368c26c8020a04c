//! Cases of what goes into an encoder and what comes out of one.

use lockstep_core::{Dtype, Graph, GraphError, PAGE_TOKENS, Value};

use super::{input, steps::Steps};
use crate::{plan::Plan, random::Random};

/// The positions of a source, which fill four pages and part of a fifth.
const SOURCE: usize = 69;
/// Given rows have these columns besides those that stand in for an embedding.
const EXTRA_COLUMNS: usize = 11;

/// An op that only a model with an encoder has.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// Given rows in place of embeddings this wide, and some of their other columns.
    Given(usize),
    /// Embeddings of turns, this wide, from a table that some turns are past.
    Turns(usize),
    /// Of rows this wide, four at a time.
    Merge(usize),
}

pub const CASES: &[Encoding] =
    &[Encoding::Given(5), Encoding::Given(270), Encoding::Turns(77), Encoding::Merge(16), Encoding::Merge(272)];

impl Encoding {
    pub(super) fn name(self) -> String {
        match self {
            Encoding::Given(width) => format!("given rows {width}"),
            Encoding::Turns(width) => format!("embed turns {width}"),
            Encoding::Merge(width) => format!("merge {width}"),
        }
    }

    pub(super) fn steps(self) -> Steps {
        match self {
            Encoding::Given(width) => {
                Steps::Encoded { lengths: &[40, 9], given_width: width + EXTRA_COLUMNS, has_source: false }
            }
            Encoding::Turns(_) => Steps::Encoded { lengths: &[110, 9], given_width: 0, has_source: true },
            Encoding::Merge(_) => Steps::Merged(4),
        }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let (Encoding::Given(width) | Encoding::Turns(width) | Encoding::Merge(width)) = self;
        let x = input(g, random, Dtype::F32, width, 1.0);
        let (x, more) = match self {
            Encoding::Given(_) => (g.given_or(x), g.given(width + 2, EXTRA_COLUMNS - 2)),
            Encoding::Turns(_) => {
                let table = g.weight(random.tensor(Dtype::Bf16, [30, width], 1.0));
                (x, g.embed_turns(table))
            }
            Encoding::Merge(_) => return g.merge(x, 4),
        };
        Ok(g.join(x, more))
    }
}

/// Gives most tokens rows of this width, unless it is 0. Spans then have a source if they can, or else turns.
pub fn with_inputs(mut plan: Plan, random: &mut Random, given_width: usize, has_source: bool) -> Plan {
    for span in plan.steps.iter_mut().flat_map(|step| &mut step.spans) {
        let positions = span.start.0..span.end() as u32;
        if given_width > 0 && span.start.0 % 4 != 1 {
            span.given =
                positions.clone().map(|at| (at % 5 > 0).then(|| random.numbers(given_width, 1.0).into())).collect();
        }
        if !has_source {
            span.turns = positions.map(|at| [at / 2, at / 3, at % 7]).collect();
        } else if span.start.index() >= SOURCE.next_multiple_of(PAGE_TOKENS) {
            span.source = SOURCE as u32;
        }
    }
    plan
}
