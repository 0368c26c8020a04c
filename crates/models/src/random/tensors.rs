//! Seeded bf16 tensors, made on demand.
//!
//! Matrices are windows on one buffer that repeats a random block, so a model takes only the memory of its largest.
//! No number is zero, and every sign and mantissa bit is random, since hardware draws less power on simpler data.

use std::{ops::Range, sync::Arc};

use lockstep_core::{Dtype, Tensor, quant::Quant};

use crate::views::Window;

const SEED: u64 = 1;
const DTYPE: Dtype = Dtype::Bf16;
/// Numbers in the block. It is a prime above any matrix's rows, so no two rows start at the same place in it.
const PERIOD: usize = 262_139;
/// The bits of 2^-7 and of 2^-5. Between them the deviation is about 0.02, at which transformers starts training.
const MAGNITUDES: Range<u16> = 0x3C00..0x3D00;

pub struct Tensors {
    random: fastrand::Rng,
    /// Whole blocks.
    buffer: Arc<Vec<u8>>,
}

impl Default for Tensors {
    fn default() -> Self {
        let mut random = fastrand::Rng::with_seed(SEED);
        let block = (0..PERIOD).flat_map(|_| (u16::from(random.bool()) << 15 | random.u16(MAGNITUDES)).to_le_bytes());
        Tensors { buffer: Arc::new(block.collect()), random }
    }
}

impl Tensors {
    pub fn matrix(&mut self, rows: usize, columns: usize) -> Tensor {
        let (start, block) = (DTYPE.bytes(self.random.usize(..PERIOD)), DTYPE.bytes(PERIOD));
        let length = DTYPE.bytes(rows * columns);
        // With a block to spare, any later matrix of this size fits wherever it starts.
        if self.buffer.len() < length + block {
            self.buffer = Arc::new(self.buffer[..block].repeat(length.div_ceil(block) + 1));
        }
        let window = Window { whole: self.buffer.clone(), range: start..start + length };
        Tensor::new(DTYPE, [rows, columns], Arc::new(window))
    }

    /// Random codes, with the one factor that makes them about as large as a matrix's numbers.
    pub fn mxfp4(&mut self, rows: usize, columns: usize) -> Tensor {
        let (dtype, seed) = (Dtype::Quant(Quant::MXFP4), self.random.u64(..));
        Tensor::derived(dtype, [rows, columns], Arc::new(Vec::new()), move |_, row| {
            let mut bytes = vec![0; dtype.bytes(columns)];
            fastrand::Rng::with_seed(seed ^ row as u64).fill(&mut bytes);
            bytes.iter_mut().step_by(Quant::MXFP4.unit_bytes()).for_each(|exponent| *exponent = 120);
            bytes.into()
        })
    }

    /// Numbers near 1, as a norm's gains are.
    pub fn vector(&mut self, length: usize) -> Tensor {
        let gains: Vec<f32> = (0..length).map(|_| 0.75 + 0.5 * self.random.f32()).collect();
        Tensor::from_values(DTYPE, [length, 1], &gains)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use lockstep_core::Matrix;

    use super::*;

    #[test]
    fn matrices_are_repeatable_centred_and_never_zero_and_their_rows_differ() {
        let pair = || {
            let mut tensors = Tensors::default();
            Matrix::stack(vec![tensors.matrix(4096, 128), tensors.matrix(64, 128)])
        };
        let (matrix, values) = (pair(), pair().to_f32());
        assert!(matrix.to_f32() == values);
        assert!(values.iter().all(|value| (0.007..0.032).contains(&value.abs())));
        assert!((values.iter().sum::<f32>() / values.len() as f32).abs() < 2e-4);
        assert_eq!((0..4096).map(|row| matrix.row(row)).collect::<HashSet<_>>().len(), 4096);
        assert_ne!(matrix.row(0), matrix.row(4096));
    }
}
