//! Gated MLPs, alone and as mixtures of experts.

use lockstep_core::{Activation, Dtype, Experts, Routing, Tensor, Value};

use super::{Builder, Linear};
use crate::{Error, config::Config};

#[derive(Clone, Copy)]
pub struct Mlp {
    /// Between its two products.
    pub width: usize,
    pub activation: Activation,
    pub biased: bool,
}

impl Mlp {
    /// With SiLU and no biases, and its width under `key`.
    pub fn read(config: &Config, key: &str) -> Result<Self, Error> {
        Ok(Mlp { width: config.needed_size(key)?, activation: Activation::Silu, biased: false })
    }

    pub fn apply(&self, m: &mut Builder, h: Value, module: &str) -> Result<Value, Error> {
        let [gate, up, down] = ["gate", "up", "down"].map(|part| format!("{module}.{part}_proj"));
        let h = m.project(h, &[(&gate, self.width), (&up, self.width)], self.biased)?;
        let h = m.graph.gate(h, self.activation)?;
        m.project(h, &[(&down, m.decoder.width)], self.biased)
    }
}

#[derive(Clone, Copy)]
pub struct Mixture {
    pub count: usize,
    pub expert: Mlp,
    pub routing: Routing,
    /// The modules of the router and of the experts.
    pub modules: [&'static str; 2],
}

/// An expert's gate, up and down projections.
pub type Expert = [Linear; 3];

impl Mixture {
    /// Each token takes the softmax of its best logits. An expert's width is under `key`.
    pub fn read(config: &Config, key: &str) -> Result<Self, Error> {
        let any = |keys: &[&str]| {
            let given = keys.iter().find_map(|key| config.within(key, 1..=Routing::MAX_EXPERTS).transpose());
            given.unwrap_or_else(|| Err(config.fault(format!("it has none of `{}`", keys.join("`, `")))))
        };
        Ok(Mixture {
            count: any(&["num_experts", "num_local_experts", "n_routed_experts"])?,
            expert: Mlp::read(config, key)?,
            routing: Routing::top(any(&["num_experts_per_tok", "top_k_experts"])?),
            modules: ["mlp.gate", "mlp.experts"],
        })
    }

    /// The whole block, plus `addend`. The methods below are its steps.
    pub fn apply(&self, m: &mut Builder, h: Value, addend: Value) -> Result<Value, Error> {
        let logits = self.logits(m, h)?;
        let routes = m.graph.route(logits, self.routing, None, None)?;
        let experts = self.experts(m)?;
        self.mix(m, h, routes, &experts, Some(addend))
    }

    /// The router keeps its bits at any precision, since a small error there picks another expert.
    pub fn logits(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        let name = m.name(self.modules[0]);
        let matrix = m.checkpoint.unrounded(&format!("{name}.weight"), &[self.count, m.decoder.width])?;
        let bias = self.expert.biased.then(|| m.checkpoint.unrounded(&format!("{name}.bias"), &[self.count]));
        m.product(h, &[Linear::new(matrix, bias.transpose()?)])
    }

    /// Experts are stored as two stacks, as three, or each by itself.
    pub fn experts(&self, m: &mut Builder) -> Result<Vec<Expert>, Error> {
        let (name, count, inner, width) = (m.name(self.modules[1]), self.count, self.expert.width, m.decoder.width);
        let is_fused = m.checkpoint.has(&format!("{name}.gate_up_proj"));
        if !is_fused && !m.checkpoint.is_gguf() {
            let one = |expert| {
                let mut part = |part: &str, shape: [usize; 2]| {
                    let matrix = m.checkpoint.matrix(&format!("{name}.{expert}.{part}_proj.weight"), &shape)?;
                    Ok::<_, Error>(Linear::new(matrix, None))
                };
                Ok([part("gate", [inner, width])?, part("up", [inner, width])?, part("down", [width, inner])?])
            };
            return (0..count).map(one).collect();
        }
        let mut stack = |part: &str, rows: usize, columns: usize| {
            let matrix = m.checkpoint.matrix(&format!("{name}.{part}_proj"), &[count, rows, columns])?;
            Ok::<_, Error>(Linear::new(matrix, self.biases(m, part, rows)?))
        };
        let down = stack("down", width, inner)?;
        Ok(self.unstack(if is_fused {
            let both = stack("gate_up", 2 * inner, width)?;
            [both.of_each(count, 0..inner), both.of_each(count, inner..2 * inner), down]
        } else {
            [stack("gate", inner, width)?, stack("up", inner, width)?, down]
        }))
    }

    /// The biases of one projection of all the experts, as one vector.
    pub fn biases(&self, m: &mut Builder, part: &str, each: usize) -> Result<Option<Tensor>, Error> {
        let name = m.name(&format!("{}.{part}_proj_bias", self.modules[1]));
        let numbers = self.expert.biased.then(|| m.checkpoint.numbers(&name, &[self.count, each])).transpose()?;
        Ok(numbers.map(|numbers| Tensor::from_values(Dtype::F32, [numbers.len(), 1], &numbers)))
    }

    /// Cuts the stack of each projection into experts.
    pub fn unstack(&self, stacks: [Linear; 3]) -> Vec<Expert> {
        let part = |stack: &Linear, expert: usize| {
            let each = stack.matrix.shape()[0] / self.count;
            stack.of_each(1, expert * each..(expert + 1) * each)
        };
        (0..self.count).map(|expert| stacks.each_ref().map(|stack| part(stack, expert))).collect()
    }

    /// The weighted sum of what each token's experts make of `h`, plus `addend`.
    pub fn mix(
        &self,
        m: &mut Builder,
        h: Value,
        routes: Value,
        experts: &[Expert],
        addend: Option<Value>,
    ) -> Result<Value, Error> {
        let product = |m: &mut Builder, input, parts: std::ops::Range<usize>, gate| {
            let (matrix, bias) = m.stack(experts.iter().flat_map(|expert| &expert[parts.clone()]));
            m.graph.indexed_linear(input, Some(routes), Experts { matrix, count: self.count, bias, gate })
        };
        let [gate, up, _] = &experts[0];
        let h = if gate.matrix.dtype() == up.matrix.dtype() {
            product(m, h, 0..2, Some(self.expert.activation))?
        } else {
            // One stack of two types would be widened to f32.
            let (gates, values) = (product(m, h, 0..1, None)?, product(m, h, 1..2, None)?);
            m.graph.gated(self.expert.activation, (gates, 0), (values, 0), m.graph.width(values))?
        };
        let h = product(m, h, 2..3, None)?;
        Ok(m.graph.combine(h, routes, addend)?)
    }
}

/// The second half of a layer.
#[derive(Clone, Copy)]
pub enum FeedForward {
    Dense(Mlp),
    Sparse(Mixture),
}

impl FeedForward {
    /// `x` plus what it makes of `h`.
    pub fn add_to(&self, m: &mut Builder, h: Value, x: Value) -> Result<Value, Error> {
        match self {
            FeedForward::Dense(mlp) => {
                let h = mlp.apply(m, h, "mlp")?;
                Ok(m.graph.add(x, h)?)
            }
            FeedForward::Sparse(mixture) => mixture.apply(m, h, x),
        }
    }
}
