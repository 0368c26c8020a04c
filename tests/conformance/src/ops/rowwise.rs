//! Cases of the maps, and of the norm of heads.

use lockstep_core::{
    Activation::{self, *},
    Dtype, Graph, GraphError, Value,
};

use super::input;
use crate::random::Random;

/// An op over a few numbers of a row.
#[derive(Clone, Copy, Debug)]
pub enum Rowwise {
    /// An addition, and then a gate that leaves this many columns.
    Gate(Activation, usize),
    /// This many columns from inside one value gate as many from inside another.
    Gated(Activation, usize),
    /// One column gates a row of this width.
    GatedByOne(Activation, usize),
    /// Values of two widths, each cut into a number of parts.
    Join(usize, usize, usize),
    /// Of rows this wide.
    Scale(usize),
    /// Of rows this wide, some of whose numbers are far past the cap.
    SoftCap(usize),
    /// A number of heads, their width, and the columns after them.
    HeadNorm(usize, usize, usize),
    /// A norm with a shift, of rows this wide.
    LayerNorm(usize),
    /// Each of this many numbers gates itself.
    Activate(Activation, usize),
}

pub const CASES: &[Rowwise] = &[
    Rowwise::Gate(Silu, 75),
    Rowwise::Gate(Gelu, 67),
    Rowwise::Gate(Sigmoid, 3),
    Rowwise::Gate(Clamped, 33),
    Rowwise::Gated(Gelu, 270),
    Rowwise::Gated(Sigmoid, 21),
    Rowwise::GatedByOne(Sigmoid, 261),
    Rowwise::Join(37, 270, 1),
    Rowwise::Join(15, 265, 5),
    Rowwise::Scale(259),
    Rowwise::SoftCap(263),
    Rowwise::HeadNorm(5, 18, 0),
    Rowwise::HeadNorm(11, 32, 7),
    Rowwise::HeadNorm(3, 128, 300),
    Rowwise::HeadNorm(2, 512, 0),
    Rowwise::LayerNorm(7),
    Rowwise::LayerNorm(1027),
    Rowwise::Activate(TanhStep, 35),
    Rowwise::Activate(NormalStep, 258),
    Rowwise::Activate(Step, 35),
];

impl Rowwise {
    pub(super) fn name(self) -> String {
        match self {
            Rowwise::Gate(activation, width) => format!("add and gate {activation:?} {width}"),
            Rowwise::Gated(activation, width) => format!("gate by another value {activation:?} {width}"),
            Rowwise::GatedByOne(activation, width) => format!("gate by one column {activation:?} {width}"),
            Rowwise::Join(a, b, parts) => format!("join {a} and {b} in {parts}"),
            Rowwise::LayerNorm(width) => format!("layer norm {width}"),
            Rowwise::Activate(step, width) => format!("activate {step:?} {width}"),
            Rowwise::Scale(width) => format!("scale {width}"),
            Rowwise::SoftCap(width) => format!("soft cap {width}"),
            Rowwise::HeadNorm(heads, width, rest) => format!("head norm {heads}x{width} and {rest}"),
        }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let mut rows = |g: &mut Graph, width, spread| input(g, random, Dtype::F32, width, spread);
        match self {
            Rowwise::Gate(activation, width) => {
                // One case goes past both ends of the exponential, and the others stay where their curves differ.
                let x = rows(g, 2 * width, if activation == Silu { 30.0 } else { 3.0 });
                let doubled = g.add(x, x)?;
                g.gate(doubled, activation)
            }
            Rowwise::Gated(activation, width) => {
                let [gates, values] = [width + 9, width + 2].map(|width| rows(g, width, 3.0));
                g.gated(activation, (gates, 7), (values, 1), width)
            }
            Rowwise::GatedByOne(activation, width) => {
                let [gates, values] = [6, width].map(|width| rows(g, width, 3.0));
                g.gated_by_one(activation, (gates, 5), values)
            }
            Rowwise::Join(a, b, parts) => {
                let [a, b] = [a, b].map(|width| rows(g, width, 1.0));
                g.interleave(a, b, parts)
            }
            Rowwise::LayerNorm(width) => {
                // Gates make the mean far from zero.
                let x = rows(g, 2 * width, 3.0);
                let x = g.gated(Step, (x, 1), (x, 1), width)?;
                let vectors =
                    [random.gain(width), random.tensor(Dtype::Bf16, [width, 1], 1.0)].map(|vector| g.weight(vector));
                g.layer_norm(x, vectors, 0.5)
            }
            Rowwise::Activate(step, width) => {
                let x = rows(g, width, 3.0);
                g.activate(x, step)
            }
            Rowwise::Scale(width) => {
                let x = rows(g, width, 1.0);
                Ok(g.scale(x, -0.22))
            }
            Rowwise::SoftCap(width) => {
                let [near, far] = [(width - 16, 30.0), (16, 2000.0)].map(|(width, spread)| rows(g, width, spread));
                let x = g.join(near, far);
                Ok(g.soft_cap(x, 30.0))
            }
            Rowwise::HeadNorm(heads, width, rest) => {
                let x = rows(g, heads * width + rest, 2.0);
                let gain = g.weight(random.gain(heads * width));
                g.head_norm(x, gain, width, 0.5)
            }
        }
    }
}
