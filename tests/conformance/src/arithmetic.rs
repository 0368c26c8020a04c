//! How a backend computes, and so how far it may be from the reference.
//!
//! Every allowance follows from a number format. None is fitted to what a device was seen to give.

use lockstep_core::{Dtype, Program};

use crate::{
    Tolerance,
    ops::{Case, Product, Rowwise},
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
        match (self, case, case.product()) {
            (Arithmetic::Exact, ..) | (Arithmetic::Rounded, Case::Embed(..), _) => Tolerance::NONE,
            // Integer sums and unfused scaling leave a device nothing to do in its own way, but for a gate's exponential.
            (.., Some(Product { dtype: Dtype::Quant(_), is_gated: true })) => Tolerance::F32,
            (.., Some(Product { dtype: Dtype::Quant(_), .. })) => Tolerance::NONE,
            (_, Case::Embed(Dtype::Quant(_), _) | Case::Rowwise(Rowwise::Join(..)), _) => Tolerance::NONE,
            (Arithmetic::Rounded, Case::Attention(_) | Case::Chain(_), _) => Tolerance::F16,
            (Arithmetic::MatrixUnits, _, Some(Product { dtype: Dtype::Bf16 | Dtype::F32, .. })) => {
                Tolerance::BF16_UNITS
            }
            (Arithmetic::MatrixUnits, _, Some(_))
            | (Arithmetic::MatrixUnits, Case::Attention(_) | Case::Chain(_), _) => Tolerance::F16_UNITS,
            _ => Tolerance::F32,
        }
    }

    /// Promise 1's bound for a whole model.
    ///
    /// The promise does not cover quantised weights. Their operands are rounded four times as coarsely as bf16's, and a
    /// last-place difference between two devices soon has them rounding independently, so they get four times its bound.
    pub fn bound(self, program: &Program) -> Bound {
        let mut dtypes = program.nodes().iter().filter_map(|node| Some(program[node.op.matrix()?].dtype()));
        if dtypes.clone().any(|dtype| matches!(dtype, Dtype::Quant(_))) {
            return Bound { mean_error: 0.12 };
        }
        let uses_bf16 = self == Arithmetic::MatrixUnits && dtypes.any(|dtype| dtype != Dtype::F16);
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
