//! The table of op cases.
//!
//! Each graph embeds its input from a table, applies one op and reports the result as its logits. Token 0 is a row of
//! NaNs, and each case starts with a step that spreads it through every buffer and page. So a kernel that reads
//! padding, a stale row or an unused slot of a page fails.

use lockstep_core::{
    Adjustment, Choice, Device, Draw, Dtype, Filters, Graph, GraphError, Heads, KvFormat, Mask, Matrix, PAGE_TOKENS,
    PageId, Position, SequenceId, Span, Step, Tensor, TokenId, Value,
    arithmetic::LOWEST,
    quant::Quant::{self, *},
};
use lockstep_cpu::Reference;

use crate::{
    Failure, Tolerance,
    compare::{compare, identical, run_with},
    plan::{Plan, Workload},
    random::{Random, rotary},
    run,
};

pub(crate) const INPUT_ROWS: usize = 50;
pub(crate) const POISON: TokenId = TokenId(0);

/// One op at one size.
#[derive(Clone, Copy, Debug)]
pub enum Case {
    /// From a table of this type and width.
    Embed(Dtype, usize),
    /// Of rows this wide.
    Norm(usize),
    /// An addition and a gate with no product to fuse into.
    Map(usize),
    /// Of values of these widths.
    Join(usize, usize),
    /// A product, with what follows it.
    Linear {
        /// Of the weights.
        dtype: Dtype,
        /// Terms in each sum.
        depth: usize,
        /// Sums in each row.
        outputs: usize,
        /// What comes after.
        tail: Tail,
    },
    /// Norms and products in turn at this width, so that each reads padding that another has filled with NaNs.
    Chain(usize),
    /// Products, a gate and attention on ever smaller rows and weights, down to where products would be subnormal.
    Tiny,
    /// RoPE, the cache and attention, over sequences of these lengths.
    Attention(Heads, &'static [usize], KvFormat),
    /// Every kind of draw, from a vocabulary of this size.
    Sample(usize),
}

/// What follows a product. The reference runs it as a separate op, and a backend may fuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    /// Nothing.
    Plain,
    /// A bias and a residual.
    BiasAdd,
    /// A bias and a gate.
    BiasGate,
}

const fn linear(dtype: Dtype, depth: usize, outputs: usize, tail: Tail) -> Case {
    Case::Linear { dtype, depth, outputs, tail }
}

const fn quantised(quant: Quant, depth: usize, outputs: usize, tail: Tail) -> Case {
    linear(Dtype::Quant(quant), depth, outputs, tail)
}

const fn attention(heads: [usize; 4], lengths: &'static [usize]) -> Case {
    cached(KvFormat::F16, heads, lengths)
}

const fn cached(
    format: KvFormat,
    [queries, kv, key_width, value_width]: [usize; 4],
    lengths: &'static [usize],
) -> Case {
    Case::Attention(Heads { queries, kv, key_width, value_width }, lengths, format)
}

/// Every case. Sizes sit on, just under and just over the edges of chunks, panels, tiles, pages, blocks and splits.
pub const CASES: &[Case] = &[
    Case::Embed(Dtype::Bf16, 64),
    Case::Embed(Dtype::F16, 77),
    Case::Embed(Dtype::F32, 3),
    Case::Norm(5),
    Case::Norm(576),
    Case::Norm(1027),
    Case::Map(75),
    Case::Join(37, 270),
    linear(Dtype::Bf16, 1, 1, Tail::Plain),
    linear(Dtype::Bf16, 576, 192, Tail::Plain),
    linear(Dtype::Bf16, 67, 67, Tail::BiasAdd),
    linear(Dtype::Bf16, 200, 202, Tail::BiasGate),
    linear(Dtype::Bf16, 28_679, 3, Tail::Plain),
    linear(Dtype::F16, 1541, 97, Tail::Plain),
    linear(Dtype::F16, 128, 128, Tail::BiasAdd),
    linear(Dtype::F16, 24, 34, Tail::BiasGate),
    linear(Dtype::F32, 131, 131, Tail::BiasAdd),
    linear(Dtype::F32, 72, 66, Tail::BiasGate),
    quantised(Q8_0, 96, 96, Tail::BiasAdd),
    quantised(Q4_0, 2336, 19, Tail::Plain),
    quantised(Q4_1, 32, 131, Tail::Plain),
    quantised(Q5_0, 576, 33, Tail::Plain),
    quantised(Q5_1, 288, 17, Tail::Plain),
    quantised(Q2_K, 512, 21, Tail::Plain),
    quantised(Q3_K, 768, 20, Tail::Plain),
    quantised(Q4_K, 512, 70, Tail::BiasGate),
    quantised(Q5_K, 256, 35, Tail::Plain),
    quantised(Q6_K, 2304, 18, Tail::Plain),
    quantised(IQ4_NL, 160, 23, Tail::Plain),
    quantised(IQ4_XS, 512, 22, Tail::Plain),
    quantised(MXFP4, 352, 25, Tail::Plain),
    Case::Chain(21),
    attention([1, 1, 2, 2], &[1, 15, 16, 17]),
    attention([9, 3, 64, 64], &[63, 64, 65, 130]),
    attention([2, 2, 18, 40], &[600, 3]),
    attention([11, 1, 128, 128], &[70, 9]),
    attention([2, 1, 256, 256], &[80]),
    attention([4, 2, 32, 16], &[1100]),
    cached(KvFormat::Q8, [6, 2, 64, 64], &[17, 130]),
    cached(KvFormat::Q8, [1, 1, 16, 80], &[530]),
    cached(KvFormat::Q4, [3, 1, 128, 128], &[65, 9]),
    cached(KvFormat::Q4, [3, 3, 80, 16], &[70]),
    Case::Sample(3),
    Case::Sample(257),
    Case::Sample(5003),
];

/// Rows in successive steps of a row-wise case, chosen to reach every kernel of every backend.
const STEP_ROWS: [usize; 11] = [1, 2, 3, 5, 8, 12, 17, 24, 25, 65, 130];

impl Case {
    /// A short description.
    pub fn name(&self) -> String {
        match *self {
            Case::Embed(dtype, width) => format!("embed {dtype:?} {width}"),
            Case::Norm(width) => format!("norm {width}"),
            Case::Map(width) => format!("map {width}"),
            Case::Join(a, b) => format!("join {a} and {b}"),
            Case::Linear { dtype, depth, outputs, tail } => format!("linear {dtype:?} {depth}x{outputs} {tail:?}"),
            Case::Attention(Heads { queries, kv, key_width, value_width }, lengths, format) => {
                format!("attention {format:?} {queries}/{kv}x{key_width}/{value_width} {lengths:?}")
            }
            Case::Chain(width) => format!("chain {width}"),
            Case::Tiny => "tiny numbers".into(),
            Case::Sample(vocabulary) => format!("sample {vocabulary}"),
        }
    }

    /// Runs the case on `device` and on the reference.
    pub fn check(&self, device: &dyn Device, tolerance: Tolerance) -> Result<(), Failure> {
        let mut random = Random::new(1);
        let (graph, plan) = (self.graph(&mut random)?, poisoned(self.plan(&mut random)));
        let [found, expected] = [device, &Reference].map(|device| run(device, &graph, plan.limits, &plan.steps));
        compare(&found?, &expected?, tolerance)
    }

    /// Runs the case on `device` with its fusions and with none. The two must give the same bits.
    pub fn check_fusion(&self, device: &dyn Device) -> Result<(), Failure> {
        let mut random = Random::new(1);
        let (graph, plan) = (self.graph(&mut random)?, poisoned(self.plan(&mut random)));
        let [fused, unfused] =
            [device.fusions(), &[]].map(|fusions| run_with(device, fusions, &graph, plan.limits, &plan.steps));
        identical(&fused?, &unfused?)
    }

    pub(crate) fn graph(&self, random: &mut Random) -> Result<Graph, GraphError> {
        let mut g = if let Case::Attention(_, _, format) = *self { Graph::new(format) } else { Graph::default() };
        match *self {
            Case::Join(a, b) => {
                let [a, b] = [a, b].map(|width| input(&mut g, random, Dtype::F32, width, 1.0));
                g.join(a, b)
            }
            Case::Embed(dtype @ Dtype::Quant(_), width) => {
                let table = g.weight(random.tensor(dtype, [INPUT_ROWS, width], 1.0));
                g.embed(table)
            }
            Case::Embed(dtype, width) => input(&mut g, random, dtype, width, 1.0),
            Case::Norm(width) => {
                let (x, gain) = (input(&mut g, random, Dtype::F32, width, 30.0), g.weight(random.gain(width)));
                g.norm(x, gain, 0.5)?
            }
            Case::Map(width) => {
                let x = input(&mut g, random, Dtype::F32, 2 * width, 30.0);
                let doubled = g.add(x, x)?;
                g.gate(doubled, Activation::Silu)?
            }
            Case::Linear { dtype, depth, outputs, tail } => {
                let x = input(&mut g, random, Dtype::F32, depth, 1.0);
                let parts = [outputs / 3, outputs - outputs / 3].map(|rows| random.matrix(dtype, rows, depth));
                let matrix = g.weight(Matrix::stack(parts.into()));
                let bias = (tail != Tail::Plain).then(|| {
                    g.weight(random.tensor(if dtype.unit() == 1 { dtype } else { Dtype::F32 }, [outputs, 1], 1.0))
                });
                let product = g.linear(x, matrix, bias)?;
                match tail {
                    Tail::Plain => product,
                    Tail::BiasAdd => g.add(x, product)?,
                    Tail::BiasGate => g.gate(product, Activation::Silu)?,
                }
            }
            Case::Chain(width) => {
                let mut x = input(&mut g, random, Dtype::F32, width, 1.0);
                let (gain, matrix) = (g.weight(random.gain(width)), g.weight(random.matrix(Dtype::F16, width, width)));
                for _ in 0..2 {
                    x = g.linear(x, matrix, None)?;
                    x = g.norm(x, gain, 0.5)?;
                    x = g.add(x, x)?;
                }
                x
            }
            Case::Tiny => {
                // Each row is some octaves smaller than the one before.
                let mut shrinking = |dtype, columns: usize, octaves: usize| {
                    let mut numbers = random.numbers(INPUT_ROWS * columns, 1.0);
                    for (row, numbers) in numbers.chunks_mut(columns).enumerate() {
                        numbers
                            .iter_mut()
                            .for_each(|x| *x *= f32::from_bits((127 - (row * octaves).min(126) as u32) << 23));
                    }
                    Tensor::from_values(dtype, [INPUT_ROWS, columns], &numbers)
                };
                let [table, wide, narrow] = [(Dtype::F32, 48, 1), (Dtype::Bf16, 48, 3), (Dtype::F16, 48, 1)]
                    .map(|(dtype, columns, octaves)| g.weight(shrinking(dtype, columns, octaves)));
                let (x, rotary) = (g.embed(table), g.rotary(rotary(16)));
                let heads = Heads::new(1, 1, 16, 16);
                let parts =
                    [g.linear(x, narrow, None)?, g.gate(x, Activation::Silu)?, g.attention(x, heads, rotary, 20.0)?];
                let product = g.linear(x, wide, None)?;
                parts.into_iter().fold(product, |joined, part| g.join(joined, part))
            }
            Case::Attention(heads, _, format) => {
                let qkv = if format == KvFormat::F16 {
                    input(&mut g, random, Dtype::F32, heads.joined_width(), 1.0)
                } else {
                    // Rows of uneven sizes give the keys gains, and this product has the same bits on every device.
                    let x = input(&mut g, random, Dtype::F32, Q8_0.unit(), 1.0);
                    let matrix = g.weight(random.matrix(Dtype::Quant(Q8_0), heads.joined_width(), Q8_0.unit()));
                    g.linear(x, matrix, None)?
                };
                let rotary = g.rotary(rotary(heads.key_width));
                g.attention(qkv, heads, rotary, 1.5 / (heads.key_width as f32).sqrt())?
            }
            // In bf16, many logits tie.
            Case::Sample(vocabulary) => input(&mut g, random, Dtype::Bf16, vocabulary, 3.0),
        };
        Ok(g)
    }

    fn plan(&self, random: &mut Random) -> Plan {
        let mut tokens = |length: usize| (0..length).map(|_| TokenId(random.0.u32(1..INPUT_ROWS as u32))).collect();
        let report = &|_, _| Draw { logits: true, ..Choice::Given(TokenId(0)).into() };
        match *self {
            Case::Attention(_, lengths, _) => {
                let mut sequences: Vec<Vec<_>> = lengths.iter().copied().map(&mut tokens).collect();
                // A NaN must not reach the tokens before it, even those that share its step.
                sequences.extend([5, 6, 7].map(|length| [tokens(length), vec![POISON]].concat()));
                Workload { sequences: &sequences, draw: report }.random(2)
            }
            Case::Sample(vocabulary) => {
                Workload { sequences: &[tokens(120)], draw: &|_, index| any_draw(index, vocabulary) }.chunked(50)
            }
            _ => {
                let steps =
                    STEP_ROWS.map(|rows| Workload { sequences: &[tokens(rows)], draw: report }.chunked(rows).steps);
                Plan::new(steps.concat())
            }
        }
    }
}

pub(crate) fn input(graph: &mut Graph, random: &mut Random, dtype: Dtype, width: usize, spread: f32) -> Value {
    let mut numbers = random.numbers(INPUT_ROWS * width, spread);
    numbers[..width].fill(f32::NAN);
    let table = graph.weight(Tensor::from_values(dtype, [INPUT_ROWS, width], &numbers));
    graph.embed(table)
}

/// Puts a step first that fills every page with NaNs, and as many rows as the others use.
fn poisoned(Plan { mut steps, limits }: Plan) -> Plan {
    let spans = (0..limits.pages).map(|page| Span {
        sequence: SequenceId(page as u64),
        start: Position(0),
        tokens: vec![POISON; PAGE_TOKENS].into(),
        fed: None,
        pages: vec![PageId(page as u32)].into(),
        draws: vec![Choice::Greedy.into(); PAGE_TOKENS].into(),
    });
    steps.insert(0, Step { spans: spans.collect() });
    Plan::new(steps)
}

fn any_draw(index: usize, vocabulary: usize) -> Draw {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let mut pick = |options: &[f32]| options[random.usize(..options.len())];
    let filters = Filters {
        temperature: pick(&[1e-5, 0.3, 1.0, 1.0, 5.0]),
        top_k: pick(&[0.0, 0.0, 1.0, 2.0, 40.0, 1e6]) as u32,
        top_p: pick(&[0.0, 0.5, 0.95, 1.0, 1.0]),
        min_p: pick(&[0.0, 0.0, 0.0, 0.05, 1.0]),
    };
    let choice = match index % 6 {
        0 => Choice::Given(TokenId(random.usize(..vocabulary) as u32)),
        1 => Choice::Greedy,
        _ => Choice::Random { filters, key: [random.u32(..), random.u32(..)] },
    };
    let adjusted = (1..vocabulary as u32).step_by(2).filter(|_| index % 4 < 2).map(|token| match token % 3 {
        0 => Adjustment { token: TokenId(token), if_positive: 0.0, if_negative: 0.0, add: LOWEST },
        _ => Adjustment { token: TokenId(token), if_positive: 0.5, if_negative: 2.0, add: random.i8(-8..=8).into() },
    });
    let adjustments = adjusted.collect();
    // One token, a few, or most. Even tokens are never banned, and each mask has one.
    let (sure, share) = (2 * random.u32(..vocabulary as u32 / 2), [0.0, 0.02, 0.9][random.usize(..3)]);
    let mask = Mask::of(
        (0..vocabulary as u32).filter(|&token| token == sure || random.f32() < share).map(TokenId),
        vocabulary,
    );
    Draw {
        choice,
        adjustments,
        mask: random.bool().then_some(mask),
        logprobs: [None, Some(0), Some(1), Some(5), Some(20)][index % 5],
        logits: index.is_multiple_of(7),
    }
}
