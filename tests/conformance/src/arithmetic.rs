//! How a backend computes, and so how far it may be from the reference.
//!
//! Every allowance follows from a number format. None is fitted to what a device was seen to give.

use lockstep_core::{Dtype, Op, Program};

use crate::{
    Tolerance,
    ops::{Case, Tail},
};

/// A class of arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// The reference's bits.
    Exact,
    /// The reference's arithmetic, but a compiler may regroup the long sums.
    Rounded,
    /// Matrix units: in f16 for f16 weights and for attention, and in bf16 for other weights.
    MatrixUnits,
}

impl Arithmetic {
    /// How far each number of an op case may be from the reference's.
    pub fn tolerance(self, case: &Case) -> Tolerance {
        match (self, case) {
            (Arithmetic::Exact, _) | (Arithmetic::Rounded, Case::Embed(..)) => Tolerance::NONE,
            // Integer sums and unfused scaling leave a device nothing to do in its own way, but for a gate's exponential.
            (_, Case::Linear { dtype: Dtype::Quant(_), tail: Tail::BiasGate, .. }) => Tolerance::F32,
            (_, Case::Linear { dtype: Dtype::Quant(_), .. } | Case::Embed(Dtype::Quant(_), _) | Case::Join(..)) => {
                Tolerance::NONE
            }
            (Arithmetic::Rounded, Case::Attention(..) | Case::Chain(_)) => Tolerance::F16,
            (Arithmetic::MatrixUnits, Case::Linear { dtype: Dtype::Bf16 | Dtype::F32, .. }) => Tolerance::BF16_UNITS,
            (Arithmetic::MatrixUnits, Case::Linear { .. } | Case::Attention(..) | Case::Chain(_)) => {
                Tolerance::F16_UNITS
            }
            _ => Tolerance::F32,
        }
    }

    /// Promise 1's bound for a whole model.
    ///
    /// The promise does not cover quantised weights. Their operands are rounded four times as coarsely as bf16's, and a
    /// last-place difference between two devices soon has them rounding independently, so they get four times its bound.
    pub fn bound(self, program: &Program) -> Bound {
        let is_quantised =
            |op| matches!(op, Op::Linear { matrix, .. } if matches!(program[matrix].dtype(), Dtype::Quant(_)));
        if program.nodes().iter().any(|node| is_quantised(node.op)) {
            return Bound { mean_error: 0.12 };
        }
        let in_bf16 = |op| matches!(op, Op::Linear { matrix, .. } if program[matrix].dtype() != Dtype::F16);
        let uses_bf16 = self == Arithmetic::MatrixUnits && program.nodes().iter().any(|node| in_bf16(node.op));
        Bound { mean_error: if uses_bf16 { 0.03 } else { 0.01 } }
    }
}

/// What promise 1 allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    /// The most that log-probabilities may be off by, on average.
    pub mean_error: f32,
}

impl Bound {
    /// A greedy token may differ only where the reference's best two log-probabilities are this close.
    pub fn near_tie(self) -> f32 {
        3.0 * self.mean_error
    }
}
