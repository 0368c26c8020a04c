//! The ops that models are made of. Each reads whole values and writes one new one; all values are f32.

use super::{Activation, Experts, Map, Routing, ScanHeads, Sight};
use crate::{RowOrder, adapter::SiteId, ids::index_type};

index_type! {
    /// A matrix or vector among a graph's weights.
    Weight
}

index_type! {
    /// One attention layer's share of every KV page.
    CacheLayer
}

index_type! {
    /// One convolution's or scan's share of every recurrent page.
    StateLayer
}

index_type! {
    /// One of a graph's rotary tables.
    RotaryId
}

/// An op, over graph values or, once scratch is planned, over buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op<V> {
    /// The row of `table` for each token.
    Embed {
        /// One row for each entry of the vocabulary.
        table: Weight,
        /// Whether the row is that of the token's turn, or else the last, and not that of its id.
        by_turn: bool,
    },
    /// Some columns of the row that the host gives each token.
    Given {
        /// The first of them.
        first: usize,
        /// For the tokens that it gives none. Without this they get zeros.
        otherwise: Option<V>,
    },
    /// A row for each draw, which is a few consecutive tokens' rows side by side.
    Merge {
        /// One row for each token.
        input: V,
    },
    /// The rows of the tokens that have draws.
    Select {
        /// One row for each token.
        input: V,
    },
    /// Root-mean-square normalisation of each row.
    Norm {
        /// The rows to normalise.
        input: V,
        /// Multiplies the result.
        gain: Weight,
        /// If present, the row first loses its mean, and this is added last.
        shift: Option<Weight>,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// The same for each of the first few heads of a row. The other columns are copied.
    HeadNorm {
        /// The rows.
        input: V,
        /// One entry for each column of those heads.
        gain: Weight,
        /// Numbers in a head.
        head_width: usize,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// Each row times the transpose of `matrix`, plus `bias`, then the epilogue.
    Linear {
        /// As wide as the matrix.
        input: V,
        /// One row for each output.
        matrix: Weight,
        /// One entry for each output.
        bias: Option<Weight>,
        /// A [`Map`] that fusion folded in.
        epilogue: Epilogue<V>,
    },
    /// Each slot of each row times the transpose of its own expert's matrix. Only the experts in use are read.
    IndexedLinear {
        /// One part for each slot, or one that serves them all.
        input: V,
        /// The output of [`Op::Route`]. With none, slot `i` takes expert `i`.
        routes: Option<V>,
        /// The weights.
        experts: Experts,
        /// In each row.
        slots: usize,
    },
    /// The expert of each slot, as a float, and then the weight of each.
    Route {
        /// One for each expert.
        logits: V,
        /// The rule.
        routing: Routing,
        /// Added to each expert's key.
        bias: Weight,
        /// Multiplies each expert's weight.
        factors: Weight,
    },
    /// The weighted sum of a row's slots, plus the addend.
    Combine {
        /// One part for each slot.
        input: V,
        /// The output of [`Op::Route`].
        routes: V,
        /// As wide as one part.
        addend: Option<V>,
    },
    /// An expression over a few numbers of a row.
    Map(Map<V>),
    /// Rotates queries and keys by their position, writes keys and values to the cache, and yields the queries.
    ///
    /// For a quantised cache, all three also go through [`Map::Hadamard`].
    Rope {
        /// All query heads, then all key heads, then all value heads.
        input: V,
        /// The rotation, of the first dimensions of each head.
        rotary: RotaryId,
        /// Where keys and values go.
        layer: CacheLayer,
        /// For a quantised cache, a power of two to multiply by for each column of the queries and keys. See `balance.rs`.
        gains: Option<Weight>,
        /// If not, there are only queries, and an earlier op has filled the cache.
        stores: bool,
    },
    /// Attention of each token over its own sequence's pages.
    Attention {
        /// The output of [`Op::Rope`].
        queries: V,
        /// Where keys and values come from.
        layer: CacheLayer,
        /// Multiplies each score.
        scale: f32,
        /// See [`Scoring::sinks`](super::Scoring::sinks).
        sinks: Option<Weight>,
        /// Which positions it attends to.
        sight: Sight,
        /// See [`Scoring::distances`](super::Scoring::distances).
        distances: Option<Weight>,
    },
    /// The SiLU of a causal convolution along each channel.
    Convolve {
        /// Begins with the channels.
        input: V,
        /// A row for each channel, with the oldest token's tap first.
        taps: Weight,
        /// The inputs of the tokens before.
        state: StateLayer,
    },
    /// The gated delta rule: each head's state decays, learns to map the key to the value, and is asked the query.
    Scan {
        /// All query heads, then all key heads, then all value heads.
        input: V,
        /// From this column on, the logit of how strongly each value head learns, and then what sets its decay.
        gates: (V, usize),
        /// Their sizes.
        heads: ScanHeads,
        /// For each value head. A decay is `exp(rate * softplus(gate + bias))`, so these are negative.
        rates: Weight,
        /// For each value head.
        bias: Weight,
        /// All heads' states.
        state: StateLayer,
    },
    /// Takes each row down through its adapter: for each part of the site, as many numbers as the greatest rank. Those
    /// past the part's own rank are zero.
    Shrink {
        /// What the site's product reads.
        input: V,
        /// Whose matrices.
        site: SiteId,
    },
    /// Takes that up again, and adds it to the product's result. A row with no adapter is copied.
    Expand {
        /// The output of [`Op::Shrink`].
        reduced: V,
        /// The product's result.
        sums: V,
        /// Whose matrices.
        site: SiteId,
    },
    /// Copies each row, and also keeps it in its token's page as bf16.
    Keep {
        /// As wide as the program's trace.
        input: V,
    },
    /// The row that was kept for the position before, or zeros at the first.
    Recall,
}

/// What a matrix product does with its sums before it stores them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue<V> {
    /// Nothing.
    None,
    /// [`Map::Add`] with this value.
    Add(V),
    /// [`Map::Gate`].
    Gate(Activation),
}

impl<V: Copy> Op<V> {
    /// The op's name, for messages and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Embed { .. } => "embed",
            Op::Given { .. } => "given",
            Op::Merge { .. } => "merge",
            Op::Select { .. } => "select",
            Op::Norm { .. } => "norm",
            Op::HeadNorm { .. } => "head norm",
            Op::Linear { .. } => "linear",
            Op::IndexedLinear { .. } => "indexed linear",
            Op::Route { .. } => "route",
            Op::Combine { .. } => "combine",
            Op::Map(_) => "map",
            Op::Rope { .. } => "rope",
            Op::Attention { .. } => "attention",
            Op::Convolve { .. } => "convolve",
            Op::Scan { .. } => "scan",
            Op::Shrink { .. } => "shrink",
            Op::Expand { .. } => "expand",
            Op::Keep { .. } => "keep",
            Op::Recall => "recall",
        }
    }

    /// The values that the op reads.
    pub fn inputs(&self) -> Vec<V> {
        let mut inputs = Vec::new();
        self.map_inputs(|input| inputs.push(input));
        inputs
    }

    /// The matrix that it multiplies by, if it is a product.
    pub fn matrix(&self) -> Option<Weight> {
        match *self {
            Op::Linear { matrix, .. } | Op::IndexedLinear { experts: Experts { matrix, .. }, .. } => Some(matrix),
            _ => None,
        }
    }

    /// Whether the op must see every token, because it looks at ids, positions or the cache.
    pub fn needs_all_tokens(&self) -> bool {
        matches!(
            self,
            Op::Embed { .. }
                | Op::Given { .. }
                | Op::Rope { .. }
                | Op::Attention { .. }
                | Op::Convolve { .. }
                | Op::Scan { .. }
                | Op::Keep { .. }
                | Op::Recall
        )
    }

    /// The same op, reading other values.
    pub fn map_inputs<W>(&self, mut f: impl FnMut(V) -> W) -> Op<W> {
        match *self {
            Op::Embed { table, by_turn } => Op::Embed { table, by_turn },
            Op::Given { first, otherwise } => Op::Given { first, otherwise: otherwise.map(f) },
            Op::Merge { input } => Op::Merge { input: f(input) },
            Op::Select { input } => Op::Select { input: f(input) },
            Op::Norm { input, gain, shift, epsilon } => Op::Norm { input: f(input), gain, shift, epsilon },
            Op::Linear { input, matrix, bias, epilogue } => {
                let input = f(input);
                let epilogue = match epilogue {
                    Epilogue::None => Epilogue::None,
                    Epilogue::Add(other) => Epilogue::Add(f(other)),
                    Epilogue::Gate(activation) => Epilogue::Gate(activation),
                };
                Op::Linear { input, matrix, bias, epilogue }
            }
            Op::HeadNorm { input, gain, head_width, epsilon } => {
                Op::HeadNorm { input: f(input), gain, head_width, epsilon }
            }
            Op::IndexedLinear { input, routes, experts, slots } => {
                Op::IndexedLinear { input: f(input), routes: routes.map(f), experts, slots }
            }
            Op::Route { logits, routing, bias, factors } => Op::Route { logits: f(logits), routing, bias, factors },
            Op::Combine { input, routes, addend } => {
                Op::Combine { input: f(input), routes: f(routes), addend: addend.map(f) }
            }
            Op::Map(map) => Op::Map(map.map_inputs(f)),
            Op::Rope { input, rotary, layer, gains, stores } => {
                Op::Rope { input: f(input), rotary, layer, gains, stores }
            }
            Op::Attention { queries, layer, scale, sinks, sight, distances } => {
                Op::Attention { queries: f(queries), layer, scale, sinks, sight, distances }
            }
            Op::Convolve { input, taps, state } => Op::Convolve { input: f(input), taps, state },
            Op::Scan { input, gates, heads, rates, bias, state } => {
                Op::Scan { input: f(input), gates: (f(gates.0), gates.1), heads, rates, bias, state }
            }
            Op::Shrink { input, site } => Op::Shrink { input: f(input), site },
            Op::Expand { reduced, sums, site } => Op::Expand { reduced: f(reduced), sums: f(sums), site },
            Op::Keep { input } => Op::Keep { input: f(input) },
            Op::Recall => Op::Recall,
        }
    }
}

impl Experts {
    /// What a product with them does with its sums.
    pub fn epilogue<V>(&self) -> Epilogue<V> {
        self.gate.map_or(Epilogue::None, Epilogue::Gate)
    }
}

impl<V> Epilogue<V> {
    /// A gated product wants each `run` of gates followed by the values that they gate.
    pub fn row_order(&self, run: usize) -> RowOrder {
        if matches!(self, Epilogue::Gate(_)) { RowOrder::Paired(run) } else { RowOrder::Stored }
    }
}
