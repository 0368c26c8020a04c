//! Mixtures of experts: choosing them, multiplying by them, and summing what they make.
//!
//! A token has a few **slots**, each for one expert. A value with a part for every slot is one wide row. The parts are
//! whole vectors on every backend, so a kernel may take each for a row of its own.

use super::{Activation, Graph, GraphError, Op, Value, Weight};
use crate::{Dtype, Tensor};

/// A slot's part of a row is a multiple of this wide.
const SLOT_UNIT: usize = 16;

/// How a token's experts are chosen and weighted. The best keys win, and the lowest expert wins a tie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    /// Experts for each token.
    pub slots: usize,
    /// If so, a score is the sigmoid of a logit, and a key is a score plus its bias. Otherwise scores are the softmax
    /// of the logits, and a key is a logit plus its bias.
    pub sigmoid: bool,
    /// Whether the chosen scores are divided by their sum.
    pub normalised: bool,
    /// The experts are cut into this many groups, which are ranked by the sum of their best two keys.
    pub groups: usize,
    /// Only experts in this many of the best groups may be chosen.
    pub kept_groups: usize,
}

impl Routing {
    /// The most experts that kernels are written for.
    pub const MAX_EXPERTS: usize = 1024;

    /// The softmax of the best `slots` logits.
    pub const fn top(slots: usize) -> Self {
        Routing { slots, sigmoid: false, normalised: true, groups: 1, kept_groups: 1 }
    }

    fn fault(&self, experts: usize) -> Option<String> {
        let Routing { slots, groups, kept_groups, .. } = *self;
        Some(if experts > Routing::MAX_EXPERTS {
            format!("there are {experts} experts, and the limit is {}", Routing::MAX_EXPERTS)
        } else if !(1..=groups).contains(&kept_groups)
            || !experts.is_multiple_of(groups)
            || (groups > 1 && experts < 2 * groups)
        {
            format!("{experts} experts cannot be cut into {groups} groups of two or more, to keep {kept_groups}")
        } else if !(1..=experts / groups * kept_groups).contains(&slots) {
            format!("{slots} experts cannot be chosen out of {}", experts / groups * kept_groups)
        } else {
            return None;
        })
    }
}

/// Matrices of one shape, stacked row-wise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    /// All of them.
    pub matrix: Weight,
    /// How many there are.
    pub count: usize,
    /// One entry for each row of the stack.
    pub bias: Option<Weight>,
    /// If present, the first half of each expert's outputs gates the second.
    pub gate: Option<Activation>,
}

impl Graph {
    /// See [`Op::Route`]. With no `bias` it is zero, and with no `factors` they are one.
    pub fn route(
        &mut self,
        logits: Value,
        routing: Routing,
        bias: Option<Weight>,
        factors: Option<Weight>,
    ) -> Result<Value, GraphError> {
        let experts = self.width(logits);
        routing.fault(experts).map_or(Ok(()), |fault| Err(GraphError::shapes("route", fault)))?;
        let mut or_all = |given: Option<Weight>, x: f32| {
            given.unwrap_or_else(|| self.weight(Tensor::from_values(Dtype::F32, [experts, 1], &vec![x; experts])))
        };
        let (bias, factors) = (or_all(bias, 0.0), or_all(factors, 1.0));
        [bias, factors].into_iter().try_for_each(|vector| self.check_vector("route", vector, experts))?;
        Ok(self.push(Op::Route { logits, routing, bias, factors }, 2 * routing.slots))
    }

    /// See [`Op::IndexedLinear`].
    pub fn indexed_linear(
        &mut self,
        input: Value,
        routes: Option<Value>,
        experts: Experts,
    ) -> Result<Value, GraphError> {
        let fail = |fault| Err(GraphError::shapes("experts", fault));
        let (rows, depth) =
            (self.weights[experts.matrix.index()].rows(), self.weights[experts.matrix.index()].columns());
        let slots = match routes.map(|routes| self.nodes[routes.index()].op) {
            None if experts.count <= Routing::MAX_EXPERTS => experts.count,
            Some(Op::Route { logits, routing, .. }) if self.width(logits) == experts.count => routing.slots,
            _ => return fail(format!("nothing routes among {} experts", experts.count)),
        };
        let parts = experts.count << usize::from(experts.gate.is_some());
        if !rows.is_multiple_of(parts * SLOT_UNIT) || !depth.is_multiple_of(SLOT_UNIT) {
            let outputs = rows / parts.max(1);
            return fail(format!("each takes {depth} numbers to {outputs}, and both must be multiples of {SLOT_UNIT}"));
        }
        if self.width(input) != depth {
            self.check_width("experts", input, slots * depth)?;
        }
        experts.bias.map_or(Ok(()), |bias| self.check_vector("experts", bias, rows))?;
        Ok(self.push(Op::IndexedLinear { input, routes, experts, slots }, slots * rows / parts))
    }

    /// See [`Op::Combine`].
    pub fn combine(&mut self, input: Value, routes: Value, addend: Option<Value>) -> Result<Value, GraphError> {
        let Op::Route { routing: Routing { slots, .. }, .. } = self.nodes[routes.index()].op else {
            return Err(GraphError::shapes("combine", "its routes come from no router".into()));
        };
        let width = self.width(input) / slots;
        self.check_width("combine", input, slots * width)?;
        addend.map_or(Ok(()), |addend| self.check_width("combine", addend, width))?;
        Ok(self.push(Op::Combine { input, routes, addend }, width))
    }
}
