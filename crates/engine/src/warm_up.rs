//! Pays for a device's first steps, which compile pipelines and touch memory, before any request does.

use lockstep_core::{Choice, DeviceError, Executor, Limits, Position, SequenceId, Span, Step, TokenId};

/// Enough for every backend to use its kernels for prompts.
const PROMPT_TOKENS: usize = 64;

/// The executor is new, so no page is anybody's yet.
pub(crate) fn warm_up(executor: &mut dyn Executor, limits: &Limits) -> Result<(), DeviceError> {
    [PROMPT_TOKENS.min(limits.step_tokens).min(limits.context), 1].into_iter().try_for_each(|count| {
        let pages = limits.pages.own_tables(0, 1, count).collect();
        let (tokens, draws) = (vec![TokenId(0); count].into(), [Choice::Greedy.into()].into());
        let span = Span { sequence: SequenceId(0), start: Position(0), tokens, fed: None, pages, draws };
        executor.run(&Step { spans: vec![span] }).map(drop)
    })
}
