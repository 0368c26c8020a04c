//! Loading a model at fewer bits than it is stored in.

use lockstep_core::{Dtype, KvFormat, Tensor, quant::Quant};

/// The default changes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precision {
    /// What matrices are rounded to.
    pub weights: Option<Rounding>,
    /// What keys and values are kept in.
    pub cache: KvFormat,
}

/// A type that weights can be rounded to.
#[derive(Clone, Copy, Debug)]
pub enum Rounding {
    /// Q8_0.
    EightBits,
    /// Q4_0.
    FourBits,
}

impl Precision {
    /// A matrix whose rows are not whole blocks stays as it is.
    pub(crate) fn round(self, tensor: Tensor) -> Tensor {
        match self.weights.filter(|_| tensor.shape()[1].is_multiple_of(Quant::Q8_0.unit())) {
            Some(Rounding::EightBits) => tensor.converted(Dtype::Quant(Quant::Q8_0), Quant::round_to_8_bits),
            Some(Rounding::FourBits) => tensor.converted(Dtype::Quant(Quant::Q4_0), Quant::round_to_4_bits),
            None => tensor,
        }
    }

    pub(crate) fn at_least_8_bits(self) -> Self {
        Precision { weights: self.weights.map(|_| Rounding::EightBits), ..self }
    }

    pub(crate) fn at_most_8_bits(self) -> Self {
        Precision { weights: self.weights.or(Some(Rounding::EightBits)), ..self }
    }
}
