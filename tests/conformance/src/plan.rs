//! Plans: ways to cut the same sequences into steps.
//!
//! Every token is forced, so the plan alone varies, and a plan is the same on every device.

use fastrand::Rng;
use lockstep_core::{Draw, Limits, PAGE_TOKENS, PageId, Position, SequenceId, Span, Step, TokenId};
use serde::{Deserialize, Serialize};

/// A sequence, and a position in it.
pub type Place = (usize, usize);

/// Steps, and limits that are just large enough for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// To be run in order.
    pub steps: Vec<Step>,
    /// For the executor.
    pub limits: Limits,
}

/// Sequences to plan, and the draw that their tokens get.
pub struct Workload<'a> {
    /// Each sequence's tokens.
    pub sequences: &'a [Vec<TokenId>],
    /// The draw for a sequence's logits at a position.
    pub draw: &'a dyn Fn(usize, usize) -> Draw,
}

impl Workload<'_> {
    /// Every step takes the next `chunk` tokens of every sequence.
    pub fn chunked(&self, chunk: usize) -> Plan {
        self.plan(0, |_| (chunk, chunk))
    }

    /// Steps take spans of any length from some sequences and not others, and only some tokens get draws.
    pub fn random(&self, seed: u64) -> Plan {
        self.plan(seed, |random| {
            let tokens = match random.u8(..5) {
                0 => 0,
                1 | 2 => random.usize(1..=3),
                3 => random.usize(1..=40),
                _ => random.usize(1..=200),
            };
            (tokens, if random.bool() { tokens } else { random.usize(..=2) })
        })
    }

    /// `next` gives the most tokens and draws for each span. Pages are handed out in shuffled order.
    fn plan(&self, seed: u64, mut next: impl FnMut(&mut Rng) -> (usize, usize)) -> Plan {
        let mut random = Rng::with_seed(seed);
        let page_count = |tokens: &Vec<TokenId>| tokens.len().div_ceil(PAGE_TOKENS);
        let mut pool: Vec<PageId> =
            (0..self.sequences.iter().map(page_count).sum::<usize>() as u32).map(PageId).collect();
        random.shuffle(&mut pool);
        let tables: Vec<_> =
            self.sequences.iter().map(|tokens| pool.split_off(pool.len() - page_count(tokens))).collect();

        let (mut done, mut steps) = (vec![0; self.sequences.len()], Vec::new());
        while self.sequences.iter().zip(&done).any(|(tokens, &done)| done < tokens.len()) {
            let mut spans = Vec::new();
            for (sequence, (tokens, start)) in self.sequences.iter().zip(&mut done).enumerate() {
                let (length, draws) = next(&mut random);
                let end = tokens.len().min(start.saturating_add(length));
                if end > *start {
                    spans.push(Span {
                        sequence: SequenceId(sequence as u64),
                        start: Position(*start as u32),
                        tokens: tokens[*start..end].into(),
                        fed: None,
                        pages: tables[sequence][..end.div_ceil(PAGE_TOKENS)].into(),
                        draws: (end.saturating_sub(draws).max(*start)..end)
                            .map(|at| (self.draw)(sequence, at))
                            .collect(),
                    });
                    *start = end;
                }
            }
            random.shuffle(&mut spans);
            steps.extend((!spans.is_empty()).then_some(Step { spans }));
        }
        Plan::new(steps)
    }
}

impl Plan {
    /// Works out the limits.
    pub fn new(steps: Vec<Step>) -> Self {
        let spans = || steps.iter().flat_map(|step| &step.spans);
        let limits = Limits {
            step_tokens: steps.iter().map(Step::token_count).fold(1, usize::max),
            step_draws: steps.iter().map(|step| step.draws().count()).fold(1, usize::max),
            context: spans().map(Span::end).fold(1, usize::max),
            pages: spans().flat_map(|span| span.pages.iter()).map(|page| page.index() + 1).fold(1, usize::max),
        };
        Plan { steps, limits }
    }

    /// The place of each draw of each step, in order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.steps.iter().flat_map(places)
    }
}

/// The place of each draw of a step, in order.
pub fn places(step: &Step) -> impl Iterator<Item = Place> {
    step.spans
        .iter()
        .flat_map(|span| (span.end() - span.draws.len()..span.end()).map(|at| (span.sequence.0 as usize, at)))
}
