//! The ops that models are made of. Each reads whole values and writes one new one; all values are f32.

use crate::ids::index_type;

index_type! {
    /// A matrix or vector among a graph's weights.
    Weight
}

index_type! {
    /// One attention layer's share of every KV page.
    CacheLayer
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
    /// An expression over a few numbers of a row.
    Map(Map<V>),
    /// Rotates queries and keys by their position, writes keys and values to the cache, and yields the queries.
    ///
    /// For a quantised cache, all three also go through [`Map::Hadamard`].
    Rope {
        /// All query heads, then all key heads, then all value heads.
        input: V,
        /// The rotation.
        rotary: RotaryId,
        /// Where keys and values go.
        layer: CacheLayer,
        /// For a quantised cache, a power of two to multiply by for each column of the queries and keys. See `balance.rs`.
        gains: Option<Weight>,
    },
    /// Causal attention of each token over its own sequence's pages.
    Attention {
        /// The output of [`Op::Rope`].
        queries: V,
        /// Where keys and values come from.
        layer: CacheLayer,
        /// Multiplies each score.
        scale: f32,
    },
}

/// An expression over a few numbers of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map<V> {
    /// The sum of two values.
    Add(V, V),
    /// `silu(a) * b`, where `a` and `b` are the halves of a row.
    SiluGate(V),
    /// The columns of one value, and then those of another.
    Join(V, V),
    /// [`hadamard`](crate::kv::hadamard) of each group of columns.
    Hadamard(V),
}

/// What a matrix product does with its sums before it stores them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Epilogue<V> {
    /// Nothing.
    None,
    /// [`Map::Add`] with this value.
    Add(V),
    /// [`Map::SiluGate`].
    SiluGate,
}

/// The heads of one attention layer. Each key and value head serves `queries / kv` consecutive query heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Heads {
    /// Query heads.
    pub queries: usize,
    /// Key heads, and as many value heads.
    pub kv: usize,
    /// Numbers in a query or key head.
    pub key_width: usize,
    /// Numbers in a value head.
    pub value_width: usize,
}

impl Heads {
    /// The widest head that kernels are written for.
    pub const MAX_WIDTH: usize = 256;

    /// Query heads for each key head.
    pub fn group(&self) -> usize {
        self.queries / self.kv
    }

    /// The column of [`Op::Rope`]'s input where keys begin.
    pub fn keys_start(&self) -> usize {
        self.queries * self.key_width
    }

    /// The column of [`Op::Rope`]'s input where values begin.
    pub fn values_start(&self) -> usize {
        (self.queries + self.kv) * self.key_width
    }

    /// The width of [`Op::Rope`]'s input.
    pub fn joined_width(&self) -> usize {
        self.values_start() + self.kv * self.value_width
    }
}

impl<V: Copy> Op<V> {
    /// The op's name, for messages and profiles.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Embed { .. } => "embed",
            Op::Select { .. } => "select",
            Op::Norm { .. } => "norm",
            Op::Linear { .. } => "linear",
            Op::Map(_) => "map",
            Op::Rope { .. } => "rope",
            Op::Attention { .. } => "attention",
        }
    }

    /// The values that the op reads.
    pub fn inputs(&self) -> Vec<V> {
        let mut inputs = Vec::new();
        self.map_inputs(|input| inputs.push(input));
        inputs
    }

    /// Whether the op must see every token, because it looks at ids, positions or the cache.
    pub(super) fn needs_all_tokens(&self) -> bool {
        matches!(self, Op::Embed { .. } | Op::Rope { .. } | Op::Attention { .. })
    }

    /// The same op, reading other values.
    pub fn map_inputs<W>(&self, mut f: impl FnMut(V) -> W) -> Op<W> {
        match *self {
            Op::Embed { table } => Op::Embed { table },
            Op::Select { input } => Op::Select { input: f(input) },
            Op::Norm { input, gain, epsilon } => Op::Norm { input: f(input), gain, epsilon },
            Op::Linear { input, matrix, bias, epilogue } => {
                let input = f(input);
                let epilogue = match epilogue {
                    Epilogue::None => Epilogue::None,
                    Epilogue::Add(other) => Epilogue::Add(f(other)),
                    Epilogue::SiluGate => Epilogue::SiluGate,
                };
                Op::Linear { input, matrix, bias, epilogue }
            }
            Op::Map(Map::Add(a, b)) => Op::Map(Map::Add(f(a), f(b))),
            Op::Map(Map::SiluGate(input)) => Op::Map(Map::SiluGate(f(input))),
            Op::Map(Map::Join(a, b)) => Op::Map(Map::Join(f(a), f(b))),
            Op::Map(Map::Hadamard(input)) => Op::Map(Map::Hadamard(f(input))),
            Op::Rope { input, rotary, layer, gains } => Op::Rope { input: f(input), rotary, layer, gains },
            Op::Attention { queries, layer, scale } => Op::Attention { queries: f(queries), layer, scale },
        }
    }
}
