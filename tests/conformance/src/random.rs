//! Seeded weights.

use lockstep_core::{Dtype, Rotary, Tensor};

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Random(fastrand::Rng::with_seed(seed))
    }

    /// Roughly normal, with this standard deviation.
    pub fn numbers(&mut self, count: usize, spread: f32) -> Vec<f32> {
        (0..count).map(|_| (self.0.f32() + self.0.f32() + self.0.f32() - 1.5) * 2.0 * spread).collect()
    }

    pub fn tensor(&mut self, dtype: Dtype, shape: [usize; 2], spread: f32) -> Tensor {
        Tensor::from_values(dtype, shape, &self.numbers(shape[0] * shape[1], spread))
    }

    /// A matrix that keeps its input's scale.
    pub fn matrix(&mut self, dtype: Dtype, outputs: usize, depth: usize) -> Tensor {
        self.tensor(dtype, [outputs, depth], 1.0 / (depth as f32).sqrt())
    }

    pub fn gain(&mut self, width: usize) -> Tensor {
        Tensor::from_values(
            Dtype::F32,
            [width, 1],
            &self.numbers(width, 0.2).iter().map(|x| 1.0 + x).collect::<Vec<_>>(),
        )
    }
}

/// Frequencies that halve from pair to pair, and then start again.
pub fn rotary(width: usize) -> Rotary {
    Rotary { frequencies: (0..width / 2).map(|pair| 1.0 / (1 << (pair % 12)) as f32).collect(), scale: 1.0 }
}
