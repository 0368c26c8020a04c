//! The steps that a case runs, and the check that how they are cut changes no bit.

use std::collections::HashMap;

use lockstep_core::{
    Choice, Draw, Outcome, PAGE_TOKENS, Pools, Position, SequenceId, Span, Step, TokenId, scheduler::Retention,
};

use super::{INPUT_ROWS, POISON, adapted::SLOTS, drafting::with_guesses, encoding::with_inputs, sample::any_draw};
use crate::{
    Failure,
    compare::bits,
    plan::{Plan, Workload},
    random::Random,
};

/// Rows in successive steps, chosen to reach every kernel of every backend.
pub const EVERY_KERNEL: &[usize] = &[1, 2, 3, 5, 8, 12, 17, 24, 25, 65, 130];

#[derive(Clone, Copy)]
pub enum Steps {
    /// A step of each of these sizes, for an op that takes each row alone. All end with the same token, and the
    /// larger ones have a row of NaNs.
    Rows(&'static [usize]),
    /// A step of each of these sizes, with one whole sequence.
    Prompts(&'static [usize]),
    /// Sequences of these lengths, cut at random.
    Random(&'static [usize]),
    /// The same, cut as [`Workload::staggered`] does. Those of one length have the same tokens.
    Staggered {
        lengths: &'static [usize],
        /// Whether there is also a sequence that goes on for several pages after a NaN.
        outlives_a_nan: bool,
    },
    /// Pairs of equal sequences, staggered. Each pair has another adapter, or none.
    Adapted,
    /// A pair of equal sequences, staggered, [with guesses](with_guesses).
    Guessed {
        /// Whether the program has a drafting pass.
        drafts: bool,
    },
    /// Sequences of these lengths, in spans of a few sizes, [with inputs](with_inputs).
    Encoded { lengths: &'static [usize], given_width: usize, has_source: bool },
    /// Whole sequences, with a draw for every so many tokens.
    Merged(usize),
    /// Every kind of draw, from a vocabulary of this size.
    Draws(usize),
}

impl Steps {
    pub fn plan(self, random: &mut Random, retentions: Pools<Option<Retention>>) -> Plan {
        let mut tokens =
            |length: usize| -> Vec<_> { (0..length).map(|_| TokenId(random.0.u32(1..INPUT_ROWS as u32))).collect() };
        let draw = &|_, _| Draw { logits: true, ..Choice::Given(TokenId(0)).into() };
        let plan = match self {
            Steps::Rows(sizes) | Steps::Prompts(sizes) => {
                let step = |&rows: &usize| {
                    let mut tokens = tokens(rows);
                    if let Steps::Rows(_) = self {
                        tokens.get_mut(10).into_iter().for_each(|token| *token = POISON);
                        tokens[rows - 1] = TokenId(1);
                    }
                    Workload { sequences: &[tokens], draw }.chunked(rows).steps
                };
                Plan::new(sizes.iter().flat_map(step).collect())
            }
            Steps::Random(lengths) => {
                let mut sequences: Vec<_> = lengths.iter().copied().map(&mut tokens).collect();
                // A NaN must not reach the tokens before it, even those that share its step.
                sequences.extend([5, 6, 7].map(|length| [tokens(length), vec![POISON]].concat()));
                Workload { sequences: &sequences, draw }.random(2)
            }
            Steps::Staggered { lengths, outlives_a_nan } => {
                let mut texts = HashMap::new();
                let text = |&length: &usize| texts.entry(length).or_insert_with(|| tokens(length)).clone();
                let mut sequences: Vec<_> = lengths.iter().map(text).collect();
                let after = if outlives_a_nan { 3 * PAGE_TOKENS } else { 1 };
                sequences.push([tokens(6), vec![POISON], tokens(after)].concat());
                Workload { sequences: &sequences, draw }.staggered()
            }
            Steps::Adapted => {
                let sequences: Vec<_> = [34, 19, 9, 3].into_iter().flat_map(|length| vec![tokens(length); 2]).collect();
                let mut plan = Workload { sequences: &sequences, draw }.staggered();
                for span in plan.steps.iter_mut().flat_map(|step| &mut step.spans) {
                    span.adapter = Some(span.sequence.0 as u8 / 2).filter(|&slot| usize::from(slot) < SLOTS);
                }
                plan
            }
            Steps::Guessed { drafts } => {
                let sequences = vec![tokens(52); 2];
                with_guesses(Workload { sequences: &sequences, draw }.staggered(), random, drafts)
            }
            Steps::Encoded { lengths, given_width, has_source } => {
                let sequences: Vec<_> = lengths.iter().copied().map(&mut tokens).collect();
                let workload = Workload { sequences: &sequences, draw };
                let steps = [workload.chunked(20).steps, workload.staggered().steps].concat();
                with_inputs(Plan::new(steps), random, given_width, has_source)
            }
            Steps::Merged(count) => {
                let sequences = [1, 9, 34].map(|draws| tokens(draws * count));
                let mut plan = poisoned(Workload { sequences: &sequences, draw }.chunked(usize::MAX));
                plan.steps
                    .iter_mut()
                    .flat_map(|step| &mut step.spans)
                    .for_each(|span| span.draws.truncate(span.tokens.len() / count));
                return plan;
            }
            Steps::Draws(vocabulary) => {
                Workload { sequences: &[tokens(120)], draw: &|_, index| any_draw(index, vocabulary) }.chunked(50)
            }
        };
        poisoned(plan.in_pools(retentions))
    }

    /// Holds each draw to the bits of the first that had the same inputs: its token, or else its whole sequence.
    pub fn check_repeats(self, plan: &Plan, outcomes: &[Vec<Outcome>]) -> Result<(), Failure> {
        let reach = match self {
            Steps::Rows(_) => 1,
            Steps::Staggered { .. } | Steps::Adapted | Steps::Guessed { drafts: false } => usize::MAX,
            _ => return Ok(()),
        };
        let (mut texts, mut firsts) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (step, (Step { spans, .. }, outcomes)) in plan.steps.iter().zip(outcomes).enumerate().skip(1) {
            let mut outcomes = outcomes.iter().enumerate();
            for span in spans {
                let text = texts.entry(span.sequence).or_default();
                text.splice(span.start.index().., span.tokens.iter().copied());
                for (end, (draw, outcome)) in (span.end() - span.draws.len() + 1..=span.end()).zip(&mut outcomes) {
                    let (inputs, found) =
                        (text[end.saturating_sub(reach)..end].to_vec(), outcome.as_ref().ok().map(bits));
                    let (first, expected) = firsts.entry(inputs).or_insert_with(|| (step, found.clone()));
                    if found != *expected {
                        let what = format!("the same inputs gave other bits in step {first}");
                        return Err(Failure::Differs { step, draw, what });
                    }
                }
            }
        }
        Ok(())
    }
}

/// Puts a step first that fills every page with NaNs, and as many rows as the others use.
fn poisoned(Plan { mut steps, limits, .. }: Plan) -> Plan {
    let pools = limits.pages;
    let spans = (0..pools.0.into_iter().fold(0, usize::max)).map(|page| Span {
        sequence: SequenceId(page as u64),
        start: Position(0),
        tokens: vec![POISON; PAGE_TOKENS].into(),
        pages: pools.kinds().map(|kind| pools.id(kind, page)).collect(),
        draws: vec![Choice::Greedy.into(); PAGE_TOKENS].into(),
        ..Span::default()
    });
    steps.insert(0, Step { spans: spans.collect(), ..Step::default() });
    Plan::over(pools, steps)
}
