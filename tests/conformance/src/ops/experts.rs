//! Cases of routing, of products with experts, and of their weighted sum.
//!
//! A router's logits come straight from a table, so every device must choose the same experts.

use lockstep_core::{
    Activation::{self, *},
    Dtype::{self, *},
    Experts, Graph, GraphError, Matrix, Routing, Tensor, Value,
    quant::Quant::*,
};

use super::{INPUT_ROWS, Product, input, steps::Steps};
use crate::random::Random;

/// A router, and perhaps the sum that it weights.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    experts: usize,
    routing: Routing,
    logits: Logits,
    /// Whether each expert has a bias and a factor.
    is_adjusted: bool,
    /// The width of each slot's part, and whether there is an addend.
    combined: Option<(usize, bool)>,
}

#[derive(Clone, Copy, Debug)]
enum Logits {
    Distinct,
    /// A few whole numbers, and both zeros.
    Tied,
    /// Some rows have one NaN, of either sign.
    Damaged,
}

const fn route(experts: usize, routing: Routing) -> Route {
    Route { experts, routing, logits: Logits::Distinct, is_adjusted: false, combined: None }
}

const fn grouped(slots: usize, kept_groups: usize, groups: usize) -> Routing {
    Routing { slots, sigmoid: true, normalised: true, groups, kept_groups }
}

const fn unnormalised(routing: Routing) -> Routing {
    Routing { normalised: false, ..routing }
}

pub const ROUTES: &[Route] = &[
    route(1, Routing::top(1)),
    route(5, Routing::top(5)),
    route(256, Routing::top(8)),
    route(60, unnormalised(Routing::top(4))),
    route(1024, unnormalised(Routing::top(2))),
    Route { is_adjusted: true, ..route(33, Routing::top(3)) },
    Route { is_adjusted: true, ..route(256, grouped(8, 4, 8)) },
    Route { is_adjusted: true, ..route(15, unnormalised(grouped(3, 2, 5))) },
    route(7, grouped(2, 1, 1)),
    Route { logits: Logits::Tied, ..route(70, Routing::top(34)) },
    Route { logits: Logits::Tied, ..route(24, grouped(4, 3, 6)) },
    Route { logits: Logits::Damaged, ..route(40, Routing::top(3)) },
    Route { logits: Logits::Damaged, ..route(16, grouped(2, 2, 4)) },
    Route { combined: Some((16, false)), ..route(3, Routing::top(1)) },
    Route { combined: Some((272, true)), ..route(12, Routing::top(5)) },
];

impl Route {
    pub(super) fn name(self) -> String {
        let Routing { slots, sigmoid, normalised, groups, kept_groups } = self.routing;
        let traits = [
            Some(if sigmoid { " sigmoid" } else { " softmax" }.into()),
            (!normalised).then(|| " unnormalised".into()),
            (groups > 1).then(|| format!(" in {kept_groups} of {groups} groups")),
            self.is_adjusted.then(|| " adjusted".into()),
            self.combined.map(|(width, _)| format!(" and combine {width}")),
        ];
        let traits: String = traits.into_iter().flatten().collect();
        format!("route {slots} of {} {:?}{traits}", self.experts, self.logits)
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let experts = self.experts;
        let mut numbers = random.numbers(INPUT_ROWS * experts, 1.5);
        match self.logits {
            Logits::Distinct => {}
            Logits::Tied => numbers.iter_mut().for_each(|x| *x = x.round()),
            Logits::Damaged => (numbers.chunks_mut(experts).step_by(3))
                .zip([f32::NAN, -f32::NAN].into_iter().cycle())
                .for_each(|(row, nan)| row[random.0.usize(..experts)] = nan),
        }
        numbers[..experts].fill(f32::NAN);
        let table = g.weight(Tensor::from_values(F32, [INPUT_ROWS, experts], &numbers));
        let logits = g.embed(table);
        let [bias, factors] = [random.tensor(F32, [experts, 1], 0.3), random.gain(experts)]
            .map(|vector| self.is_adjusted.then(|| g.weight(vector)));
        let routes = g.route(logits, self.routing, bias, factors)?;
        let Some((width, has_addend)) = self.combined else { return Ok(routes) };
        let parts = input(g, random, F32, self.routing.slots * width, 1.0);
        let addend = has_addend.then(|| input(g, random, F32, width, 1.0));
        g.combine(parts, routes, addend)
    }
}

/// A product with experts.
#[derive(Clone, Copy, Debug)]
pub struct Indexed {
    /// Of the weights.
    pub dtype: Dtype,
    count: usize,
    /// With no router, there is a slot for each expert.
    routed_slots: Option<usize>,
    depth: usize,
    /// Of each slot, after any gate.
    outputs: usize,
    /// Whether each slot has an input of its own.
    is_per_slot: bool,
    has_bias: bool,
    gate: Option<Activation>,
    /// Whether one expert's weights are NaNs, which must reach its own tokens and no others.
    is_damaged: bool,
    rows: &'static [usize],
}

const FEW_ROWS: &[usize] = &[1, 2, 5, 13];
/// With two slots of three experts, the last gives one of them more than 64 rows.
const MANY_ROWS: &[usize] = &[1, 3, 9, 33, 110];

const fn routed(dtype: Dtype, [slots, count]: [usize; 2], depth: usize, outputs: usize) -> Indexed {
    Indexed { routed_slots: Some(slots), ..unrouted(dtype, count, depth, outputs) }
}

const fn unrouted(dtype: Dtype, count: usize, depth: usize, outputs: usize) -> Indexed {
    let (is_per_slot, has_bias, is_damaged) = (false, false, false);
    Indexed {
        dtype,
        count,
        routed_slots: None,
        depth,
        outputs,
        is_per_slot,
        has_bias,
        gate: None,
        is_damaged,
        rows: FEW_ROWS,
    }
}

pub const PRODUCTS: &[Indexed] = &[
    routed(Bf16, [2, 3], 80, 48).gated(Silu).long(),
    routed(F16, [2, 3], 48, 80).per_slot().biased().long(),
    routed(Bf16, [3, 7], 592, 16).per_slot(),
    routed(F16, [1, 4], 16, 16).gated(Gelu).biased(),
    routed(F32, [2, 5], 32, 144),
    routed(Bf16, [8, 256], 16, 16),
    Indexed { is_damaged: true, ..routed(F16, [2, 6], 16, 48) },
    routed(Quant(MXFP4), [2, 3], 96, 48).gated(Clamped).biased().long(),
    routed(Quant(MXFP4), [4, 9], 32, 80).per_slot().biased(),
    routed(Quant(Q8_0), [2, 3], 64, 16).per_slot().long(),
    routed(Quant(Q4_K), [2, 4], 512, 16).gated(Silu),
    routed(Quant(Q6_K), [2, 5], 256, 48).per_slot(),
    unrouted(Bf16, 3, 48, 16).per_slot().long(),
    unrouted(F16, 2, 32, 48).gated(Sigmoid).biased(),
    unrouted(Quant(Q4_0), 5, 96, 16).per_slot().biased(),
];

impl Indexed {
    const fn per_slot(self) -> Self {
        Indexed { is_per_slot: true, ..self }
    }

    const fn biased(self) -> Self {
        Indexed { has_bias: true, ..self }
    }

    const fn gated(self, activation: Activation) -> Self {
        Indexed { gate: Some(activation), ..self }
    }

    const fn long(self) -> Self {
        Indexed { rows: MANY_ROWS, ..self }
    }

    pub(super) fn name(self) -> String {
        let Indexed { dtype, count, depth, outputs, .. } = self;
        let slots = self.routed_slots.map_or("all".into(), |slots| slots.to_string());
        let traits = [
            self.is_per_slot.then(|| " per slot".into()),
            self.has_bias.then(|| " bias".into()),
            self.gate.map(|activation| format!(" {activation:?}")),
            self.is_damaged.then(|| " with NaN weights".into()),
        ];
        let traits: String = traits.into_iter().flatten().collect();
        format!("indexed linear {dtype:?} {slots} of {count} {depth}x{outputs}{traits}")
    }

    pub(super) fn product(self) -> Product {
        Product { dtype: self.dtype, is_gated: self.gate.is_some() }
    }

    pub(super) fn steps(self) -> Steps {
        Steps::Rows(self.rows)
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        let Indexed { dtype, count, depth, gate, .. } = self;
        let routes = self.routed_slots.map(|slots| route(count, Routing::top(slots)).build(g, random)).transpose()?;
        let parts = if self.is_per_slot { self.routed_slots.unwrap_or(count) } else { 1 };
        let x = input(g, random, F32, parts * depth, 1.0);
        let rows = self.outputs << usize::from(gate.is_some());
        let mut matrices: Vec<_> = (0..count).map(|_| random.matrix(dtype, rows, depth)).collect();
        if self.is_damaged {
            matrices[1] = Tensor::from_values(dtype, [rows, depth], &vec![f32::NAN; rows * depth]);
        }
        let matrix = g.weight(Matrix::stack(matrices));
        let bias = self.has_bias.then(|| g.weight(random.bias(dtype, count * rows, gate)));
        g.indexed_linear(x, routes, Experts { matrix, count, bias, gate })
    }
}
