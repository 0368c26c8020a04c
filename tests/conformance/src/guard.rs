//! Guard regions: a step changes nothing that it does not name.
//!
//! Bystanders fill every other page of the pool, the first and the last among them. Intruders then write NaNs to the
//! pages between, and to the slots that the bystanders left free. Each bystander's attention reads all of its keys
//! and values, before and after, and must give the same bits. Steps overlap, so an intruder's rows must also leave
//! alone the results of the step before.

use lockstep_core::{
    Choice, Device, Draw, Heads, KvFormat, PAGE_TOKENS, PageId, Position, SequenceId, Span, Step, TokenId,
};

use crate::{
    Failure,
    compare::{identical, overlap},
    ops::{Attention, Case, POISON},
    plan::Plan,
    random::Random,
};

/// One layout whose heads need padding, and one whose heads need none.
pub const HEADS: [Heads; 2] = [Heads::new(3, 3, 18, 10), Heads::new(4, 2, 64, 64)];

/// Each bystander's tokens and pages. Their last pages have room left.
const BYSTANDERS: [(usize, &[u32]); 3] = [(37, &[0, 10, 2]), (15, &[4]), (17, &[8, 6])];
const INTRUDERS: [u32; 5] = [1, 3, 5, 7, 9];

/// Runs the case for one layout of heads.
pub fn check(device: &dyn Device, heads: Heads, format: KvFormat) -> Result<(), Failure> {
    let bystanders = |span: fn(usize, &[u32]) -> Span| Step {
        spans: BYSTANDERS.map(|(n, pages)| span(n, pages)).into(),
        ..Step::default()
    };
    let intruders = |count: usize, start, length| Step {
        spans: INTRUDERS[..count].iter().map(|&page| span(&[page], start, vec![POISON; length])).collect(),
        ..Step::default()
    };
    let read = bystanders(|length, pages| span(pages, length, vec![TokenId(1)]));
    let plan = Plan::new(vec![
        bystanders(|length, pages| span(pages, 0, (0..length as u32).map(|at| TokenId(2 + at)).collect())),
        read.clone(),
        intruders(5, 0, PAGE_TOKENS),
        // Decode steps, which a backend may pad with rows of its own.
        intruders(1, 0, 1),
        intruders(3, PAGE_TOKENS - 1, 1),
        intruders(5, 7, 1),
        bystanders(|length, pages| span(pages, length, vec![POISON; PAGE_TOKENS - length % PAGE_TOKENS])),
        read,
    ]);

    let program =
        Case::Attention(Attention::plain(heads, format)).graph(&mut Random::new(1))?.lower(device.fusions())?;
    let (plan, mut outcomes) = (plan.in_pools(program.retentions()), Vec::new());
    overlap(&mut *device.load(&program, plan.limits)?, &plan.steps, |_, step| outcomes.push(step))?;
    if let Some(draw) = outcomes[1].iter().position(Result::is_err) {
        return Err(Failure::Differs { step: 1, draw, what: "a NaN of the next step reached this one".into() });
    }
    let mut expected = outcomes.clone();
    expected[plan.steps.len() - 1] = outcomes[1].clone();
    identical(&outcomes, &expected)
}

fn span(pages: &[u32], start: usize, tokens: Vec<TokenId>) -> Span {
    Span {
        sequence: SequenceId(pages[0].into()),
        start: Position(start as u32),
        tokens: tokens.into(),
        pages: pages.iter().copied().map(PageId).collect(),
        draws: vec![Draw { logits: true, ..Choice::Greedy.into() }].into(),
        ..Span::default()
    }
}
