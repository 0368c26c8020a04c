//! The table of op cases.
//!
//! Each graph embeds its input from a table, applies one op and reports the result as its logits. Token 0 is a row of
//! NaNs, and each case starts with a step that spreads it through every buffer and page. So a kernel that reads
//! padding, a stale row or an unused slot of a page fails.

mod adapted;
mod attention;
mod drafting;
mod encoding;
mod experts;
mod recurrent;
mod rowwise;
mod sample;
mod steps;

use std::sync::Arc;

pub use adapted::Adapted;
pub use attention::Attention;
pub use drafting::Drafting;
pub use encoding::Encoding;
pub use experts::{Indexed, Route};
use lockstep_core::{
    Activation::{self, *},
    Device, Dtype, Graph, GraphError, Heads, Matrix, Outcome, Tensor, TokenId, Value,
    adapter::Adapter,
    quant::Quant::{self, *},
};
use lockstep_cpu::Reference;
pub use recurrent::Recurrent;
pub use rowwise::Rowwise;
use steps::Steps;

use crate::{
    Failure, Tolerance,
    compare::{compare, identical, run_with},
    plan::Plan,
    random::{Random, rotary},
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
    /// A map or a norm of heads, with no product to fuse into.
    Rowwise(Rowwise),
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
    /// RoPE, the cache and attention.
    Attention(Attention),
    /// Choosing experts, and summing what they make.
    Route(Route),
    /// A product with experts.
    Indexed(Indexed),
    /// A convolution or a scan.
    Recurrent(Recurrent),
    /// A product with adapters.
    Adapted(Adapted),
    /// Spans with guesses.
    Drafting(Drafting),
    /// Given rows, turns or merged rows.
    Encoding(Encoding),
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
    BiasGate(Activation),
}

/// What decides the tolerance of a case that multiplies by a matrix.
pub(crate) struct Product {
    pub dtype: Dtype,
    pub is_gated: bool,
}

const fn linear(dtype: Dtype, depth: usize, outputs: usize, tail: Tail) -> Case {
    Case::Linear { dtype, depth, outputs, tail }
}

const fn quantised(quant: Quant, depth: usize, outputs: usize, tail: Tail) -> Case {
    linear(Dtype::Quant(quant), depth, outputs, tail)
}

/// Sizes sit on, just under and just over the edges of chunks, panels, tiles, pages, blocks and splits.
const CASES: &[Case] = &[
    Case::Embed(Dtype::Bf16, 64),
    Case::Embed(Dtype::F16, 77),
    Case::Embed(Dtype::F32, 3),
    Case::Norm(5),
    Case::Norm(576),
    Case::Norm(1027),
    linear(Dtype::Bf16, 1, 1, Tail::Plain),
    linear(Dtype::Bf16, 576, 192, Tail::Plain),
    linear(Dtype::Bf16, 67, 67, Tail::BiasAdd),
    linear(Dtype::Bf16, 200, 202, Tail::BiasGate(Silu)),
    linear(Dtype::Bf16, 28_679, 3, Tail::Plain),
    linear(Dtype::F16, 1541, 97, Tail::Plain),
    linear(Dtype::F16, 128, 128, Tail::BiasAdd),
    linear(Dtype::F16, 24, 34, Tail::BiasGate(Silu)),
    linear(Dtype::F32, 131, 131, Tail::BiasAdd),
    linear(Dtype::F32, 72, 66, Tail::BiasGate(Silu)),
    linear(Dtype::Bf16, 40, 38, Tail::BiasGate(Gelu)),
    linear(Dtype::F16, 17, 36, Tail::BiasGate(Sigmoid)),
    quantised(Q8_0, 32, 34, Tail::BiasGate(Clamped)),
    quantised(Q8_0, 96, 96, Tail::BiasAdd),
    quantised(Q4_0, 2336, 19, Tail::Plain),
    quantised(Q4_1, 32, 131, Tail::Plain),
    quantised(Q5_0, 576, 33, Tail::Plain),
    quantised(Q5_1, 288, 17, Tail::Plain),
    quantised(Q2_K, 512, 21, Tail::Plain),
    quantised(Q3_K, 768, 20, Tail::Plain),
    quantised(Q4_K, 512, 70, Tail::BiasGate(Silu)),
    quantised(Q5_K, 256, 35, Tail::Plain),
    quantised(Q6_K, 2304, 18, Tail::Plain),
    quantised(IQ4_NL, 160, 23, Tail::Plain),
    quantised(IQ4_XS, 512, 22, Tail::Plain),
    quantised(MXFP4, 352, 25, Tail::Plain),
    Case::Chain(21),
    Case::Sample(3),
    Case::Sample(257),
    Case::Sample(5003),
];

impl Case {
    /// Every case that any device must pass.
    pub(crate) fn all() -> impl Iterator<Item = Case> {
        (CASES.iter().copied())
            .chain(rowwise::CASES.iter().copied().map(Case::Rowwise))
            .chain(attention::CASES.iter().copied().map(Case::Attention))
            .chain(experts::ROUTES.iter().copied().map(Case::Route))
            .chain(experts::PRODUCTS.iter().copied().map(Case::Indexed))
            .chain(recurrent::CASES.iter().copied().map(Case::Recurrent))
            .chain(adapted::CASES.iter().copied().map(Case::Adapted))
            .chain(drafting::CASES.iter().copied().map(Case::Drafting))
            .chain(encoding::CASES.iter().copied().map(Case::Encoding))
    }

    /// A short description.
    pub fn name(&self) -> String {
        match *self {
            Case::Embed(dtype, width) => format!("embed {dtype:?} {width}"),
            Case::Norm(width) => format!("norm {width}"),
            Case::Rowwise(case) => case.name(),
            Case::Linear { dtype, depth, outputs, tail } => format!("linear {dtype:?} {depth}x{outputs} {tail:?}"),
            Case::Attention(case) => case.name(),
            Case::Route(case) => case.name(),
            Case::Indexed(case) => case.name(),
            Case::Recurrent(case) => case.name(),
            Case::Adapted(case) => case.name(),
            Case::Drafting(case) => case.name(),
            Case::Encoding(case) => case.name(),
            Case::Chain(width) => format!("chain {width}"),
            Case::Tiny => "tiny numbers".into(),
            Case::Sample(vocabulary) => format!("sample {vocabulary}"),
        }
    }

    pub(crate) fn product(&self) -> Option<Product> {
        match *self {
            Case::Linear { dtype, tail, .. } => Some(Product { dtype, is_gated: matches!(tail, Tail::BiasGate(_)) }),
            Case::Indexed(case) => Some(case.product()),
            Case::Adapted(case) => Some(case.product()),
            _ => None,
        }
    }

    /// Runs the case on `device` and on the reference. Whatever the tolerance, draws that have the same inputs must
    /// have the same bits.
    pub fn check(&self, device: &dyn Device, tolerance: Tolerance) -> Result<(), Failure> {
        let (graph, plan) = self.prepare()?;
        let model = (&graph, &self.adapters()[..]);
        let [found, expected] =
            [device, &Reference].map(|device| run_with(device, device.fusions(), model, plan.limits, &plan.steps));
        let (found, expected) = (found?, expected?);
        self.check_reference(&expected)?;
        compare(&found, &expected, tolerance)?;
        self.steps().check_repeats(&plan, &found)
    }

    /// Runs the case on `device` with its fusions and with none. The two must give the same bits.
    pub fn check_fusion(&self, device: &dyn Device) -> Result<(), Failure> {
        let (graph, plan) = self.prepare()?;
        let [fused, unfused] = [device.fusions(), &[]]
            .map(|fusions| run_with(device, fusions, (&graph, &self.adapters()), plan.limits, &plan.steps));
        identical(&fused?, &unfused?)
    }

    /// Two failed draws are alike, so a case proves little unless NaNs fail and most else does not.
    fn check_reference(&self, outcomes: &[Vec<Outcome>]) -> Result<(), Failure> {
        let has_nans = !matches!(self, Case::Embed(Dtype::Quant(_), _) | Case::Tiny);
        if has_nans && outcomes[0].iter().any(Result::is_ok) {
            return Err(Failure::Rule("the reference lost a NaN".into()));
        }
        let (finite, failed): (Vec<_>, Vec<_>) = outcomes[1..].iter().flatten().partition(|outcome| outcome.is_ok());
        if finite.len() > failed.len() { Ok(()) } else { Err(Failure::Rule("the reference is mostly NaNs".into())) }
    }

    fn adapters(&self) -> Vec<Arc<Adapter>> {
        if let Case::Adapted(case) = self { case.adapters(&mut Random::new(2)) } else { Vec::new() }
    }

    fn prepare(&self) -> Result<(Graph, Plan), GraphError> {
        let mut random = Random::new(1);
        let graph = self.graph(&mut random)?;
        let plan = self.steps().plan(&mut random, graph.retentions());
        Ok((graph, plan))
    }

    pub(crate) fn graph(&self, random: &mut Random) -> Result<Graph, GraphError> {
        let mut g = if let Case::Attention(case) = self { Graph::new(case.format) } else { Graph::default() };
        match *self {
            Case::Rowwise(case) => case.build(&mut g, random)?,
            Case::Attention(case) => case.build(&mut g, random)?,
            Case::Route(case) => case.build(&mut g, random)?,
            Case::Indexed(case) => case.build(&mut g, random)?,
            Case::Recurrent(case) => case.build(&mut g, random)?,
            Case::Adapted(case) => case.build(&mut g, random)?,
            Case::Drafting(case) => case.build(&mut g, random)?,
            Case::Encoding(case) => case.build(&mut g, random)?,
            Case::Embed(dtype @ Dtype::Quant(_), width) => {
                let table = g.weight(random.tensor(dtype, [INPUT_ROWS, width], 1.0));
                g.embed(table)
            }
            Case::Embed(dtype, width) => input(&mut g, random, dtype, width, 1.0),
            Case::Norm(width) => {
                let (x, gain) = (input(&mut g, random, Dtype::F32, width, 30.0), g.weight(random.gain(width)));
                g.norm(x, gain, 0.5)?
            }
            Case::Linear { dtype, depth, outputs, tail } => {
                let x = input(&mut g, random, Dtype::F32, depth, 1.0);
                let parts = [outputs / 3, outputs - outputs / 3].map(|rows| random.matrix(dtype, rows, depth));
                let matrix = g.weight(Matrix::stack(parts.into()));
                let gate = if let Tail::BiasGate(activation) = tail { Some(activation) } else { None };
                let bias = (tail != Tail::Plain).then(|| g.weight(random.bias(dtype, outputs, gate)));
                let product = g.linear(x, matrix, bias)?;
                match tail {
                    Tail::Plain => product,
                    Tail::BiasAdd => g.add(x, product)?,
                    Tail::BiasGate(activation) => g.gate(product, activation)?,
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
                let parts = [g.linear(x, narrow, None)?, g.gate(x, Silu)?, g.attention(x, heads, rotary, 20.0)?];
                let product = g.linear(x, wide, None)?;
                parts.into_iter().fold(product, |joined, part| g.join(joined, part))
            }
            // In bf16, many logits tie.
            Case::Sample(vocabulary) => input(&mut g, random, Dtype::Bf16, vocabulary, 3.0),
        };
        Ok(g)
    }

    fn steps(&self) -> Steps {
        match *self {
            Case::Attention(case) => case.steps(),
            Case::Recurrent(case) => case.steps(),
            Case::Indexed(case) => case.steps(),
            Case::Encoding(case) => case.steps(),
            Case::Adapted(_) => Steps::Adapted,
            Case::Drafting(case) => Steps::Guessed { drafts: matches!(case, Drafting::Head(_)) },
            Case::Rowwise(_) | Case::Route(_) => Steps::Rows(&[1, 3, 17, 34]),
            Case::Sample(vocabulary) => Steps::Draws(vocabulary),
            Case::Tiny => Steps::Prompts(steps::EVERY_KERNEL),
            _ => Steps::Rows(steps::EVERY_KERNEL),
        }
    }
}

pub(crate) fn input(graph: &mut Graph, random: &mut Random, dtype: Dtype, width: usize, spread: f32) -> Value {
    let mut numbers = random.numbers(INPUT_ROWS * width, spread);
    numbers[..width].fill(f32::NAN);
    let table = graph.weight(Tensor::from_values(dtype, [INPUT_ROWS, width], &numbers));
    graph.embed(table)
}
