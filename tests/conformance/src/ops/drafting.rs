//! Cases of guesses: spans that end with some, and the pass that makes them.

use lockstep_core::{Dtype, Graph, GraphError, PAGE_TOKENS, Pass, Position, Span, Step, TokenId, Value};

use super::{INPUT_ROWS, Recurrent, input};
use crate::{plan::Plan, random::Random};

/// What keeps something of a span.
#[derive(Clone, Copy, Debug)]
pub enum Drafting {
    /// A running state, which must leave the guesses out.
    State(Recurrent),
    /// A head, which keeps rows this wide and recalls them.
    Head(usize),
}

pub const CASES: &[Drafting] = &[
    Drafting::State(super::recurrent::CASES[1]),
    Drafting::State(super::recurrent::CASES[4]),
    Drafting::Head(6),
    Drafting::Head(262),
];

impl Drafting {
    pub(super) fn name(self) -> String {
        match self {
            Drafting::State(case) => format!("guesses in {}", case.name()),
            Drafting::Head(width) => format!("keep and recall {width}"),
        }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let width = match self {
            Drafting::State(case) => return case.build(g, random),
            Drafting::Head(width) => width,
        };
        let hidden = input(g, random, Dtype::F32, width, 1.0);
        g.add(hidden, hidden)?;
        let (before, token) = (g.begin_head(hidden), input(g, random, Dtype::F32, width, 1.0));
        let both = g.add(before, token)?;
        let kept = g.keep(both)?;
        g.add(kept, before)
    }
}

/// Lengthens spans with wrong guesses, as far as their sequences go. With `drafts`, two steps of the drafting pass come
/// after each step. Otherwise one that has nothing but guesses does.
pub fn with_guesses(plan: Plan, random: &mut Random, drafts: bool) -> Plan {
    let spans = || plan.steps.iter().flat_map(|step| &step.spans);
    let mut guessed = |span: &Span, known: usize, skipped: usize, most: usize| {
        let last = spans().rfind(|other| other.sequence == span.sequence)?;
        let draft = most.min(last.end().saturating_sub(span.end() + skipped));
        let guesses = (0..draft).map(|_| TokenId(random.0.u32(1..INPUT_ROWS as u32)));
        (known + draft > 0).then(|| Span {
            start: Position((span.end() + skipped - known) as u32),
            tokens: span.tokens[..known].iter().copied().chain(guesses).collect(),
            draft: draft as u32,
            pages: last.pages[..(span.end() + skipped + draft).div_ceil(PAGE_TOKENS)].into(),
            draws: vec![span.draws[0].clone(); known + draft].into(),
            ..span.clone()
        })
    };
    let after = if drafts { &[(Pass::Draft, 0, 1), (Pass::Draft, 1, 1)][..] } else { &[(Pass::Main, 0, 3)] };
    let mut steps = Vec::new();
    for (index, Step { spans, .. }) in plan.steps.iter().enumerate() {
        let most = [1, 0, 5, PAGE_TOKENS + 2][index % 4];
        let longer = spans.iter().filter_map(|span| guessed(span, span.tokens.len(), 0, most));
        steps.push(Step { spans: longer.collect(), ..Step::default() });
        for &(pass, skipped, most) in after {
            steps.push(Step {
                spans: spans.iter().filter_map(|span| guessed(span, 0, skipped, most)).collect(),
                pass,
                part: None,
            });
        }
    }
    steps.retain(|step| !step.spans.is_empty());
    Plan::new(steps)
}
