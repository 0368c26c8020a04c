//! Pays for a device's first steps, which compile pipelines and touch memory, before any request does.

use lockstep_core::{Choice, DeviceError, Executor, Limits, Pools, Position, SequenceId, Span, Step, TokenId};

/// Enough for every backend to use its kernels for prompts.
const PROMPT_TOKENS: usize = 64;

pub(crate) fn warm_up(executor: &mut dyn Executor, limits: &Limits) -> Result<(), DeviceError> {
    let counts = [PROMPT_TOKENS.min(limits.step_tokens).min(limits.context), 1];
    counts.into_iter().try_for_each(|count| run_tokens(executor, &limits.pages, count))
}

/// The executor is new, so no page is anybody's yet.
pub(crate) fn run_tokens(executor: &mut dyn Executor, pools: &Pools<usize>, count: usize) -> Result<(), DeviceError> {
    let pages = pools.own_tables(0, 1, count).collect();
    let (tokens, draws) = (vec![TokenId(0); count].into(), [Choice::Greedy.into()].into());
    let span = Span { sequence: SequenceId(0), start: Position(0), tokens, pages, draws, ..Span::default() };
    executor.run(&Step { spans: vec![span], ..Step::default() }).map(drop)
}
