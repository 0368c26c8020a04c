//! Holds a device to known answers before it is trusted to be exact.
//!
//! One small graph has each op that rounds, and joins the result of each into its logits. So a wrong last bit is
//! not rounded away by the next op, and its column names the op.

use std::sync::Arc;

use crate::{
    Activation, Choice, Device, DeviceError, Draw, Drawn, Dtype, Filters, Graph, GraphError, Heads, KvFormat, Limits,
    PAGE_TOKENS, PageId, Pools, Position, Rotary, SequenceId, Span, Step, Tensor, TokenId,
    arithmetic::{BLOCK, SPLITS},
    quant::Quant,
    scheduler::mix,
};

const WIDTH: usize = 96;
const VOCABULARY: usize = 16;
const HEADS: Heads = Heads::new(2, 1, 16, 16);
/// Enough to come round to attention's first split again.
const TOKENS: usize = SPLITS * BLOCK + 9;
const LIMITS: Limits =
    Limits { step_tokens: TOKENS, step_draws: 16, context: TOKENS, pages: Pools::full(TOKENS.div_ceil(PAGE_TOKENS)) };

/// Each op and its columns. None is fed by a later one.
const OPS: [(&str, usize); 6] = [
    ("norm", WIDTH),
    ("f16 product", 64),
    ("bf16 product", WIDTH),
    ("quantised product", 32),
    ("gate", WIDTH / 2),
    ("attention", 32),
];

/// The [`digest`] of each of [`OPS`], and then of sampling, as the CPU reference gives them.
fn known(format: KvFormat) -> [u32; OPS.len() + 1] {
    let [attention, sampling] = match format {
        KvFormat::F16 => [0xb1b2_f2a6, 0xa925_eff0],
        KvFormat::Q8 => [0xde48_a240, 0xd4fa_a8b0],
        KvFormat::Q4 => [0xace2_11eb, 0xc4d2_d401],
    };
    [0xc3f7_d489, 0x8e1a_bbe9, 0x314f_9bc7, 0x0021_5672, 0xb0de_70b6, attention, sampling]
}

/// Why a device cannot be exact.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Inexact {
    /// This op gave other bits.
    #[error("its {0} gives other bits than the self-test's known answers")]
    Op(&'static str),
    /// The test did not finish.
    #[error("it could not run the self-test: {0}")]
    Device(#[from] DeviceError),
}

/// Runs the test with a cache in `format`.
pub fn check(device: &dyn Device, format: KvFormat) -> Result<(), Inexact> {
    let program = graph(format).and_then(|graph| graph.lower(device.fusions())).expect("the graph's shapes are fixed");
    let mut executor = device.load(&program, LIMITS)?;
    let mut draws = Vec::new();
    for step in [step(0, TOKENS - 1), step(TOKENS - 1, TOKENS)] {
        let outcomes: Result<Vec<_>, _> = executor.run(&step)?.into_iter().collect();
        draws.extend(outcomes.or(Err(Inexact::Op("arithmetic")))?);
    }

    let mut start = 0;
    let ops = OPS.map(|(op, width)| {
        start += width;
        let rows = draws.iter().flat_map(|drawn| drawn.logits.iter().flatten().skip(start - width).take(width));
        (op, digest(rows.map(|x| x.to_bits())))
    });
    let found = ops.into_iter().chain([("sampling", digest(draws.iter().flat_map(sampled)))]);
    found
        .zip(known(format))
        .find(|&((_, found), known)| found != known)
        .map_or(Ok(()), |((op, _), _)| Err(Inexact::Op(op)))
}

fn sampled(drawn: &Drawn) -> impl Iterator<Item = u32> {
    let top = drawn.logprobs.iter().flat_map(|logprobs| &logprobs.top);
    top.flat_map(|(token, logprob)| [token.0, logprob.to_bits()]).chain([drawn.token.0])
}

fn digest(words: impl Iterator<Item = u32>) -> u32 {
    words.fold(0, |hash, word| mix(hash ^ u64::from(word))) as u32
}

/// Numbers from -1 to 1, times the `size` of their row.
fn numbers(seed: u64, [rows, columns]: [usize; 2], size: impl Fn(usize) -> f32) -> Vec<f32> {
    (0..rows * columns)
        .map(|at| mix(seed << 32 | at as u64) as i32 as f32 / -(i32::MIN as f32) * size(at / columns))
        .collect()
}

fn graph(format: KvFormat) -> Result<Graph, GraphError> {
    let mut g = Graph::new(format);
    let mut floats = |dtype, shape: [usize; 2], size: &dyn Fn(usize) -> f32| {
        g.weight(Tensor::from_values(dtype, shape, &numbers(shape[0] as u64, shape, size)))
    };
    // Small rows make results to flush, and subnormal f16 numbers in the weights and in the cache.
    let table = floats(Dtype::F32, [VOCABULARY, WIDTH], &|row| [3.0, 1.0, 20.0, 1e-7][row % 4]);
    let narrow = floats(Dtype::F16, [HEADS.joined_width(), WIDTH], &|row| if row % 8 == 7 { 1e-5 } else { 0.5 });
    let (gain, square) = (floats(Dtype::F32, [WIDTH, 1], &|_| 1.5), floats(Dtype::Bf16, [WIDTH, WIDTH], &|_| 0.01));
    // A block is a factor and a minimum in f16, which this keeps small, and then its codes.
    let blocks = (0..32 * 3 * 20).map(|at| mix(at) as u8 & if matches!(at % 20, 1 | 3) { 0x9f } else { 0xff });
    let quantised = g.weight(Tensor::new(Dtype::Quant(Quant::Q4_1), [32, WIDTH], Arc::new(blocks.collect::<Vec<_>>())));
    let rotary = g.rotary(Rotary::plain(numbers(0, [1, HEADS.key_width / 2], |_| 1.0)));

    let x = g.embed(table);
    let normed = g.norm(x, gain, 1e-5)?;
    let qkv = g.linear(normed, narrow, None)?;
    let product = g.linear(x, square, Some(gain))?;
    let later = [
        qkv,
        g.add(x, product)?,
        g.linear(x, quantised, None)?,
        g.gate(x, Activation::Silu)?,
        g.attention(qkv, HEADS, rotary, 0.3)?,
    ];
    later.into_iter().fold(normed, |joined, result| g.join(joined, result));
    Ok(g)
}

fn step(start: usize, end: usize) -> Step {
    let draw = |position: usize| {
        let filters = Filters { temperature: 9.0, top_k: 200, top_p: 0.9, min_p: 0.0 };
        Draw { logprobs: Some(4), logits: true, ..Choice::Random { filters, key: [position as u32, 1] }.into() }
    };
    let span = Span {
        sequence: SequenceId(0),
        start: Position(start as u32),
        tokens: (start..end).map(|position| TokenId((7 * position % VOCABULARY) as u32)).collect(),
        pages: (0..end.div_ceil(PAGE_TOKENS) as u32).map(PageId).collect(),
        draws: (start.max(end - LIMITS.step_draws)..end).map(draw).collect(),
        ..Span::default()
    };
    Step { spans: vec![span], ..Step::default() }
}
