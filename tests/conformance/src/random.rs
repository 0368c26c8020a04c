//! Seeded weights.

use std::sync::Arc;

use lockstep_core::{Activation, Dtype, Rotary, Tensor};

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Random(fastrand::Rng::with_seed(seed))
    }

    /// Roughly normal, with this standard deviation.
    pub fn numbers(&mut self, count: usize, spread: f32) -> Vec<f32> {
        (0..count).map(|_| (self.0.f32() + self.0.f32() + self.0.f32() - 1.5) * 2.0 * spread).collect()
    }

    /// A quantised one is random bits, in blocks whose largest weights are anywhere from a sixteenth of `spread` to four
    /// times it.
    pub fn tensor(&mut self, dtype: Dtype, shape: [usize; 2], spread: f32) -> Tensor {
        if dtype.unit() == 1 {
            return Tensor::from_values(dtype, shape, &self.numbers(shape[0] * shape[1], spread));
        }
        let (mut bytes, mut unit) = (Vec::new(), vec![0; dtype.bytes(dtype.unit())]);
        while bytes.len() < dtype.bytes(shape[0] * shape[1]) {
            self.0.fill(&mut unit);
            let peak = dtype.decode(&unit).iter().map(|x| x.abs().to_bits()).fold(0, u32::max);
            if (spread / 16.0..4.0 * spread).contains(&f32::from_bits(peak)) {
                bytes.extend(&unit);
            }
        }
        Tensor::new(dtype, shape, Arc::new(bytes))
    }

    /// A matrix that keeps its input's scale.
    pub fn matrix(&mut self, dtype: Dtype, outputs: usize, depth: usize) -> Tensor {
        self.tensor(dtype, [outputs, depth], 1.0 / (depth as f32).sqrt())
    }

    /// For a product with weights of `dtype`. Before a gate that has a limit, it is wide enough to pass that.
    pub fn bias(&mut self, dtype: Dtype, outputs: usize, gate: Option<Activation>) -> Tensor {
        let spread = if gate == Some(Activation::Clamped) { 6.0 } else { 1.0 };
        self.tensor(if dtype.unit() == 1 { dtype } else { Dtype::F32 }, [outputs, 1], spread)
    }

    /// For a scan's heads. They forget slowly, so a fault in a state shows for many tokens.
    pub fn rates(&mut self, heads: usize) -> Tensor {
        let rates: Vec<_> = (0..heads).map(|_| -0.01 - 0.2 * self.0.f32()).collect();
        Tensor::from_values(Dtype::F32, [heads, 1], &rates)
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
    Rotary::plain((0..width / 2).map(|pair| 1.0 / (1 << (pair % 12)) as f32).collect())
}
