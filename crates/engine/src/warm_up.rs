//! Pays for a device's first steps, which compile pipelines and touch memory, before any request does.

use lockstep_core::{Choice, DeviceError, Executor, Limits, Pass, Pools, Program, Span, Step, TokenId};

/// Enough for every backend to use its kernels for prompts.
const PROMPT_TOKENS: usize = 64;

pub(crate) fn warm_up(executor: &mut dyn Executor, program: &Program, limits: &Limits) -> Result<(), DeviceError> {
    let draws = (PROMPT_TOKENS.min(limits.step_tokens).min(limits.context) / program.merged_rows()).max(1);
    [draws, 1].into_iter().try_for_each(|count| executor.run(&trial(program, limits, count)).map(drop))
}

/// A step with this many tokens, or with as many rows of an encoder's output.
pub(crate) fn trial(program: &Program, limits: &Limits, count: usize) -> Step {
    let mut step = first_tokens(&limits.pages, count * program.merged_rows());
    if program.pass(Pass::Main).is_empty() {
        (step.pass, step.spans[0].draws) = (Pass::Encode, vec![Choice::Greedy.into(); count].into());
    }
    step
}

/// The executor is new, so no page is anybody's yet.
pub(crate) fn first_tokens(pools: &Pools<usize>, count: usize) -> Step {
    let (tokens, draws) = (vec![TokenId(0); count].into(), [Choice::Greedy.into()].into());
    let span = Span { tokens, pages: pools.own_tables(0, 1, count).collect(), draws, ..Span::default() };
    Step { spans: vec![span], ..Step::default() }
}
