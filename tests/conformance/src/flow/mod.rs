//! Flows: overlapping steps, sharing pages and swapping them change no bit.
//!
//! Each is held to the same device running one step at a time, with tokens from the host and pages of its own. The
//! plain model's two layers have pages of different sizes, its logits are wider than its embedding table, and every page
//! that a flow names starts full of NaNs.

mod pools;

use std::ops::Range;

use lockstep_core::{
    Adjustment, Choice, Device, DeviceError, Draw, Dtype, Executor, Filters, Graph, GraphError, KvFormat, Limits,
    Outcome, PAGE_TOKENS, PageId, Pools, Position, Program, SequenceId, Span, StateKind, Step, TokenId,
    arithmetic::LOWEST,
};

use pools::Rig;

use crate::{
    Failure,
    compare::{identical, overlap},
    guard::HEADS,
    ops::{INPUT_ROWS, POISON, input},
    random::{Random, rotary},
};

const LOGITS: u32 = 300;
/// The pool is large enough to take several banks on a small GPU, and several buffers to save.
const POOL: usize = 500;
const LIMITS: Limits = Limits { step_tokens: 112, step_draws: 8, context: 64, pages: Pools::full(POOL) };
/// Flows number their pages from zero up to this, and [`page`] spreads them over the pool.
const PAGES: u32 = 14;
/// The largest id, which is neither a token nor a page.
const NOBODY: u32 = u32::MAX;

/// One way of using an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Tokens fed from the step before, with draws that change between the forward pass and sampling.
    Fed,
    /// Tokens fed from draws that had no finite logits, or chose a token with no embedding.
    FedAstray,
    /// Pages shared within a step and across steps.
    Shared,
    /// Pages saved, overwritten and restored to others, with steps in flight.
    Swapped,
    /// Calls that must be refused, and must change nothing.
    Refused,
    /// A recurrent state and a window that several sequences go on from.
    Resumed,
    /// Pages of every kind saved and restored, with a cache in this format.
    SwappedPools(KvFormat),
    /// A page of each kind copied when it is part full, with steps in flight.
    Copied,
    /// Pages given for those of another pool.
    RefusedPools,
}

impl Flow {
    /// Every flow.
    pub const ALL: [Flow; 10] = [
        Flow::Fed,
        Flow::FedAstray,
        Flow::Shared,
        Flow::Swapped,
        Flow::Refused,
        Flow::Resumed,
        Flow::SwappedPools(KvFormat::F16),
        Flow::SwappedPools(KvFormat::Q4),
        Flow::Copied,
        Flow::RefusedPools,
    ];

    /// A short description.
    pub fn name(self) -> &'static str {
        match self {
            Flow::Fed => "fed tokens and late draws",
            Flow::FedAstray => "tokens fed from failed draws",
            Flow::Shared => "shared pages",
            Flow::Swapped => "saved and restored pages",
            Flow::Refused => "refused calls",
            Flow::Resumed => "shared snapshots",
            Flow::SwappedPools(KvFormat::F16) => "saved and restored pages of each kind",
            Flow::SwappedPools(_) => "saved and restored pages of each kind, quantised",
            Flow::Copied => "copied pages",
            Flow::RefusedPools => "refused pages of another pool",
        }
    }

    /// Runs the flow.
    pub fn check(self, device: &dyn Device) -> Result<(), Failure> {
        match self {
            Flow::Fed => fed(&mut *load(device)?.0),
            Flow::FedAstray => fed_astray(&mut *load(device)?.0),
            Flow::Shared => shared(&mut *load(device)?.0),
            Flow::Swapped => load(device).and_then(|(mut executor, page_bytes)| swapped(&mut *executor, page_bytes)),
            Flow::Refused => load(device).and_then(|(mut executor, page_bytes)| refused(&mut *executor, page_bytes)),
            Flow::Resumed => Rig::new(device, KvFormat::F16)?.resumed(),
            Flow::SwappedPools(format) => Rig::new(device, format)?.swapped(),
            Flow::Copied => Rig::new(device, KvFormat::F16)?.copied(),
            Flow::RefusedPools => Rig::new(device, KvFormat::F16)?.refused(),
        }
    }
}

/// The model with one pool, and the size of its pages.
fn load(device: &dyn Device) -> Result<(Box<dyn Executor>, usize), Failure> {
    let program = program(device)?;
    let mut executor = device.load(&program, LIMITS)?;
    poison(&mut *executor)?;
    Ok((executor, device.capacity(&program).page_bytes[StateKind::Full] as usize))
}

fn program(device: &dyn Device) -> Result<Program, GraphError> {
    let (mut g, random) = (Graph::default(), &mut Random::new(1));
    let mut x = input(&mut g, random, Dtype::F32, HEADS[0].joined_width(), 1.0);
    for (heads, outputs) in HEADS.into_iter().zip([HEADS[1].joined_width(), LOGITS as usize]) {
        let rotary = g.rotary(rotary(heads.key_width));
        x = g.attention(x, heads, rotary, 1.5 / (heads.key_width as f32).sqrt())?;
        let matrix = g.weight(random.matrix(Dtype::F16, outputs, g.width(x)));
        x = g.linear(x, matrix, None)?;
    }
    g.lower(device.fusions())
}

fn page(number: u32) -> PageId {
    PageId(number * 137 % POOL as u32)
}

fn pages(numbers: &[u32]) -> Vec<PageId> {
    numbers.iter().copied().map(page).collect()
}

/// Some positions of one of many texts, with a greedy draw for the last. `table` may go on past them.
fn span(text: usize, positions: Range<usize>, table: &[u32]) -> Span {
    let token = |at: usize| TokenId(1 + ((7 * text + 3 * at + at * at) % (INPUT_ROWS - 1)) as u32);
    Span {
        sequence: SequenceId(table[table.len() - 1].into()),
        start: Position(positions.start as u32),
        pages: pages(&table[..positions.end.div_ceil(PAGE_TOKENS)]).into(),
        tokens: positions.map(token).collect(),
        draws: vec![Draw { logits: true, ..Choice::Greedy.into() }].into(),
        ..Span::default()
    }
}

fn step(spans: impl IntoIterator<Item = Span>) -> Step {
    Step { spans: spans.into_iter().collect(), ..Step::default() }
}

/// A step with no draws that fills these pages with NaNs.
fn poisoning(numbers: Range<u32>) -> Step {
    step(numbers.map(|page| Span {
        tokens: vec![POISON; PAGE_TOKENS].into(),
        draws: Default::default(),
        ..span(0, 0..1, &[page])
    }))
}

fn poison(executor: &mut dyn Executor) -> Result<(), DeviceError> {
    [0..PAGES / 2, PAGES / 2..PAGES].into_iter().try_for_each(|half| executor.run(&poisoning(half)).map(drop))
}

/// The outcomes that a flow is held to. Two failed draws are alike, so none of these may fail.
fn finite(outcomes: Vec<Outcome>) -> Result<Vec<Outcome>, Failure> {
    require(outcomes.iter().all(Result::is_ok), "the logits of a plain step are not finite").map(|()| outcomes)
}

fn require(holds: bool, fault: &str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::Rule(fault.into())) }
}

fn refuses<T>(what: &str, result: Result<T, DeviceError>) -> Result<(), Failure> {
    require(matches!(result, Err(DeviceError::InvalidStep(_))), &format!("{what} was not refused"))
}

/// A random draw among the tokens that have sound embeddings.
fn sound_draw(key: [u32; 2], logits: u32) -> Draw {
    let ban = |token| Adjustment { token: TokenId(token), if_positive: 0.0, if_negative: 0.0, add: LOWEST };
    let adjustments = (INPUT_ROWS as u32..logits).chain([POISON.0]).map(ban).collect();
    let filters = Filters { temperature: 2.0, top_k: 0, top_p: 1.0, min_p: 0.0 };
    Draw { choice: Choice::Random { filters, key }, adjustments, logprobs: Some(2), logits: true, mask: None }
}

fn fed(executor: &mut dyn Executor) -> Result<(), Failure> {
    /// The tokens that each of five sequences runs in each step. Steps of ones are those that a backend may replay.
    const LENGTHS: [[usize; 5]; 6] =
        [[3, 15, 16, 20, 7], [1; 5], [1; 5], [1, 3, 1, 0, 2], [1, 1, 0, 1, 1], [0, 1, 0, 0, 0]];
    let (mut steps, mut expected, mut ends) = (Vec::new(), Vec::<Vec<Outcome>>::new(), [0; 5]);
    let mut last_draws = [None; 5];
    for (turn, lengths) in LENGTHS.into_iter().enumerate() {
        let (before, mut next) = (std::mem::take(&mut last_draws), Step::default());
        // The order changes, so that a span's place is not that of the draw that feeds it.
        for sequence in (0..5).map(|place| (place + 2 * turn) % 5).filter(|&sequence| lengths[sequence] > 0) {
            let (start, first_page) = (ends[sequence], 2 * sequence as u32);
            ends[sequence] += lengths[sequence];
            let mut span = span(sequence, start..ends[sequence], &[first_page, first_page + 1]);
            let key = |draw| [(5 * turn + sequence) as u32, draw as u32];
            span.draws =
                (0..lengths[sequence].min(1 + sequence % 2)).map(|draw| sound_draw(key(draw), LOGITS)).collect();
            span.fed = before[sequence];
            if let Some(Ok(drawn)) = span.fed.map(|draw: u32| &expected[turn - 1][draw as usize]) {
                span.tokens[lengths[sequence] - 1] = drawn.token;
            }
            next.spans.push(span);
            last_draws[sequence] = Some(next.draws().count() as u32 - 1);
        }
        expected.push(finite(executor.run(&step(next.spans.iter().map(|span| Span { fed: None, ..span.clone() })))?)?);
        steps.push(next);
    }

    poison(executor)?;
    let mut found = Vec::new();
    for (turn, step) in steps.iter().enumerate() {
        executor.forward(&unsettled(step))?;
        if turn > 0 {
            found.push(executor.wait()?);
        }
        executor.sample(step)?;
    }
    found.push(executor.wait()?);
    identical(&found, &expected)
}

/// The step with nonsense for all that is unknown while the one before it runs.
fn unsettled(step: &Step) -> Step {
    let mut step = step.clone();
    for span in &mut step.spans {
        span.draws.fill(Choice::Given(TokenId(NOBODY)).into());
        span.tokens.last_mut().filter(|_| span.fed.is_some()).into_iter().for_each(|token| *token = POISON);
    }
    step
}

fn fed_astray(executor: &mut dyn Executor) -> Result<(), Failure> {
    let given = |token, span| Span { draws: vec![Choice::Given(TokenId(token)).into()].into(), ..span };
    let failing = Span { tokens: vec![POISON].into(), ..span(0, 0..1, &[0]) };
    let first = step([failing, given(LOGITS - 1, span(1, 0..1, &[1])), given(9, span(2, 0..1, &[2]))]);
    let second = step((0..3).map(|draw| Span { fed: Some(draw), ..span(0, 1..2, &[draw]) }));
    let mut outcomes = Vec::new();
    overlap(executor, &[first, second], |_, step| outcomes = step)?;
    require(outcomes.len() == 3 && outcomes[0].is_err(), "a NaN in the cache went unreported")?;
    let bystander = finite(executor.run(&step([Span { tokens: vec![TokenId(9)].into(), ..span(0, 1..2, &[2]) }]))?)?;
    identical(&[outcomes.split_off(2)], &[bystander])
}

fn shared(executor: &mut dyn Executor) -> Result<(), Failure> {
    const PREFIX: usize = 2 * PAGE_TOKENS;
    // Each text goes on from the same prefix, which is in pages 0 and 1, with a page of its own.
    let branch = |text: usize, positions| span(text, positions, &[0, 1, 2 + text as u32]);
    let steps = [
        // The span that writes the prefix comes after one of its readers, and before another.
        step([branch(1, PREFIX..40), branch(0, 0..35), branch(2, PREFIX..33)]),
        step([branch(0, 35..36), branch(3, PREFIX..45), branch(1, 40..41)]),
        step([branch(3, 45..46), branch(2, 33..34), branch(1, 41..42), branch(0, 36..37)]),
    ];
    let mut found = Vec::new();
    overlap(executor, &steps, |_, step| found.push(step))?;

    let mut alone = |shared: &Span| {
        let (text, table) = (shared.sequence.0 as usize - 2, [7, 8, 9]);
        let mut whole = span(text, 0..shared.end(), &table);
        whole.tokens[..PREFIX].copy_from_slice(&span(0, 0..PREFIX, &table).tokens);
        finite(executor.run(&step([whole]))?)
    };
    let mut expected = Vec::new();
    for step in &steps {
        expected.push(step.spans.iter().map(&mut alone).collect::<Result<Vec<_>, _>>()?.concat());
    }
    identical(&found, &expected)
}

fn swapped(executor: &mut dyn Executor, page_bytes: usize) -> Result<(), Failure> {
    let both =
        |a: Range<usize>, b: Range<usize>, table: [u32; 5]| step([span(0, a, &table[..3]), span(1, b, &table[3..])]);
    let (home, away) = ([0, 1, 2, 3, 4], [11, 3, 7, 0, 9]);
    let [fill, resume, finish] = [both(0..37, 0..17, home), both(37..38, 17..18, home), both(38..41, 18..19, home)];
    let mut expected = Vec::new();
    for step in [&fill, &resume, &finish] {
        expected.push(finite(executor.run(step)?)?);
    }
    poison(executor)?;
    let saved = |executor: &mut dyn Executor, pages: usize| {
        let contents = executor.saved()?;
        let whole = contents.len() == pages && contents.iter().all(|page| page.len() == page_bytes);
        require(whole, "what was saved is not the size of its pages").map(|()| contents)
    };

    // Two saves, between a step that fills their pages and one that overwrites them.
    executor.submit(&fill)?;
    executor.save(&pages(&home[..3]))?;
    executor.save(&pages(&home[3..]))?;
    executor.submit(&poisoning(0..5))?;
    let mut found = vec![executor.wait()?];
    let (first, second) = (saved(executor, 3)?, saved(executor, 2)?);
    // Two restores, to some of the pages that the step in flight overwrites, and then a save of the whole pool.
    executor.restore(pages(&away[..3]).into_iter().zip(first).collect())?;
    executor.restore(pages(&away[3..]).into_iter().zip(second).collect())?;
    executor.submit(&both(37..38, 17..18, away))?;
    let pool: Vec<_> = (0..POOL as u32).collect();
    executor.save(&pages(&pool))?;
    executor.wait()?;
    found.push(executor.wait()?);
    // With no step in flight, every page moves along by one. A save straight after a restore sees it.
    let contents = saved(executor, pool.len())?;
    executor.restore(pool.iter().map(|number| page(number + 1)).zip(contents.clone()).collect())?;
    executor.save(&[page(1)])?;
    require(saved(executor, 1)?[0] == contents[0], "a restored page was saved with other contents")?;
    found.push(executor.run(&both(38..41, 18..19, away.map(|number| number + 1)))?);
    identical(&found, &expected)
}

fn refused(executor: &mut dyn Executor, page_bytes: usize) -> Result<(), Failure> {
    let (first, second) = (step([span(0, 0..5, &[0])]), step([span(0, 5..6, &[0])]));
    let fed = |draw| step([Span { fed: Some(draw), ..span(0, 5..6, &[0]) }]);
    let outside = PageId(POOL as u32);
    refuses("a token fed from a step with no draws", executor.forward(&fed(0)))?;
    let expected = [finite(executor.run(&first)?)?, finite(executor.run(&second)?)?];

    refuses("sampling with no forward pass", executor.sample(&first))?;
    executor.forward(&first)?;
    refuses("a second forward pass before sampling", executor.forward(&second))?;
    refuses("a wait before sampling", executor.wait())?;
    refuses("another number of draws", executor.sample(&poisoning(0..1)))?;
    refuses("an unknown token in a draw", executor.sample(&unsettled(&first)))?;
    executor.sample(&first)?;
    for draw in [1, NOBODY] {
        refuses("a token fed from past the last draw", executor.forward(&fed(draw)))?;
    }
    refuses("saving a page outside the pool", executor.save(&[page(0), outside]))?;
    refuses("a wait for no save", executor.saved())?;
    for (target, length) in [(outside, page_bytes), (page(1), page_bytes - 1), (page(1), page_bytes + 4)] {
        let pages = vec![(page(0), vec![0; page_bytes]), (target, vec![0; length])];
        refuses("restoring outside the pool, or the wrong length", executor.restore(pages))?;
    }
    executor.submit(&second)?;
    refuses("a third step in flight", executor.forward(&second))?;
    identical(&[executor.wait()?, executor.wait()?], &expected)
}
