//! Cases of a product that adapters change.

use std::sync::Arc;

use lockstep_core::{
    Activation, Dtype, Graph, GraphError, Value,
    adapter::{Adapter, Delta, Room},
    quant::Quant,
};

use super::{Product, input};
use crate::random::Random;

/// Spans go through each in turn, and then through none.
pub const SLOTS: usize = 3;

/// One site.
#[derive(Clone, Copy, Debug)]
pub struct Adapted {
    dtype: Dtype,
    depth: usize,
    /// The width of each part.
    parts: &'static [usize],
    /// The greatest. Each adapter has it for one part, and a lesser one or none for the others.
    rank: usize,
    /// Whether a gate follows, which must not be fused into the product.
    is_gated: bool,
}

pub const CASES: &[Adapted] = &[
    Adapted { dtype: Dtype::Quant(Quant::Q8_0), depth: 160, parts: &[70, 1, 300], rank: 17, is_gated: false },
    Adapted { dtype: Dtype::Quant(Quant::Q4_0), depth: 64, parts: &[32, 32], rank: 64, is_gated: true },
    Adapted { dtype: Dtype::F16, depth: 67, parts: &[5], rank: 1, is_gated: false },
];

impl Adapted {
    pub(super) fn name(self) -> String {
        let Adapted { dtype, depth, parts, rank, is_gated } = self;
        format!("adapters {dtype:?} {depth}x{parts:?} rank {rank}{}", if is_gated { " gated" } else { "" })
    }

    pub(super) fn product(self) -> Product {
        Product { dtype: self.dtype, is_gated: self.is_gated }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let x = input(g, random, Dtype::F32, self.depth, 1.0);
        let matrix = g.weight(random.matrix(self.dtype, self.parts.iter().sum(), self.depth));
        let product = g.linear(x, matrix, None)?;
        g.site(product, self.parts.iter().copied());
        g.make_room(Room { slots: SLOTS, rank: self.rank });
        if self.is_gated { g.gate(product, Activation::Silu) } else { Ok(product) }
    }

    pub(super) fn adapters(self, random: &mut Random) -> Vec<Arc<Adapter>> {
        let mut delta = |turn: usize, width: usize| {
            let rank = [self.rank, self.rank.div_ceil(3), 0][turn % SLOTS];
            let down = random.numbers(rank * self.depth, (self.depth as f32).sqrt().recip());
            Delta::new(rank, &down, &random.numbers(rank * width, (self.rank as f32).sqrt().recip()))
        };
        let adapter =
            |slot| Adapter::new(vec![(slot..).zip(self.parts).map(|(turn, &width)| delta(turn, width)).collect()]);
        (0..SLOTS).map(adapter).map(Arc::new).collect()
    }
}
