//! Model graphs, and their lowering to programs.
//!
//! Shapes are checked here, once, as a graph is built. Lowering then narrows the tail to the rows that need logits,
//! fuses, and plans scratch, so a backend only maps each node to kernels.

mod balance;
mod condition;
mod cut;
mod fingerprint;
mod fuse;
mod narrow;
mod op;
mod program;
mod scratch;
#[cfg(test)]
mod tests;

pub use fuse::Fusion;
pub use op::{CacheLayer, Epilogue, Heads, Map, Op, RotaryId, Weight};
pub use program::{Buffer, Node, Program, Rows, Shape};

use crate::{KvFormat, Matrix, Rotary, ids::index_type, kv::GROUP};

index_type! {
    /// The result of an op in a graph: one row for each token.
    Value
}

/// Why a graph cannot be built.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GraphError {
    /// An op was given operands that do not fit together.
    #[error("{op}: {fault}")]
    Shapes {
        /// Its name.
        op: &'static str,
        /// What does not fit.
        fault: String,
    },
    /// Heads of this width are not whole groups.
    #[error("a quantised KV cache needs heads that are a multiple of {GROUP} wide, and this model's are {0}")]
    Unquantisable(usize),
}

/// A model under construction. The last value made is its logits.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node<Value>>,
    shapes: Vec<Shape>,
    weights: Vec<Matrix>,
    rotaries: Vec<Rotary>,
    layers: Vec<Heads>,
    kv_format: KvFormat,
}

impl Graph {
    /// An empty graph whose attention keeps keys and values in `kv_format`.
    pub fn new(kv_format: KvFormat) -> Self {
        Graph { kv_format, ..Graph::default() }
    }

    /// Adds a weight. Using one in two ops, as a tied head does, stores it once.
    pub fn weight(&mut self, matrix: impl Into<Matrix>) -> Weight {
        self.weights.push(matrix.into());
        Weight(self.weights.len() as u32 - 1)
    }

    /// Adds a rotary table, which layers may share.
    pub fn rotary(&mut self, rotary: Rotary) -> RotaryId {
        self.rotaries.push(rotary);
        RotaryId(self.rotaries.len() as u32 - 1)
    }

    /// See [`Op::Embed`].
    pub fn embed(&mut self, table: Weight) -> Value {
        self.push(Op::Embed { table }, self.weights[table.index()].columns())
    }

    /// See [`Op::Norm`].
    pub fn norm(&mut self, input: Value, gain: Weight, epsilon: f32) -> Result<Value, GraphError> {
        self.check_vector("norm", gain, self.width(input))?;
        Ok(self.push(Op::Norm { input, gain, epsilon }, self.width(input)))
    }

    /// See [`Op::Linear`].
    pub fn linear(&mut self, input: Value, matrix: Weight, bias: Option<Weight>) -> Result<Value, GraphError> {
        let (outputs, depth) = (self.weights[matrix.index()].rows(), self.weights[matrix.index()].columns());
        self.check_width("linear", input, depth)?;
        bias.map_or(Ok(()), |bias| self.check_vector("linear", bias, outputs))?;
        Ok(self.push(Op::Linear { input, matrix, bias, epilogue: Epilogue::None }, outputs))
    }

    /// See [`Map::Add`].
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value, GraphError> {
        self.check_width("add", b, self.width(a))?;
        Ok(self.push(Op::Map(Map::Add(a, b)), self.width(a)))
    }

    /// See [`Map::SiluGate`].
    pub fn silu_gate(&mut self, input: Value) -> Result<Value, GraphError> {
        let half = self.width(input) / 2;
        self.check_width("gate", input, 2 * half)?;
        Ok(self.push(Op::Map(Map::SiluGate(input)), half))
    }

    /// See [`Map::Join`].
    pub fn join(&mut self, a: Value, b: Value) -> Value {
        self.push(Op::Map(Map::Join(a, b)), self.width(a) + self.width(b))
    }

    /// [`Op::Rope`] and then [`Op::Attention`], over a new layer of the cache.
    pub fn attention(&mut self, qkv: Value, heads: Heads, rotary: RotaryId, scale: f32) -> Result<Value, GraphError> {
        let fail = |fault| Err(GraphError::Shapes { op: "attention", fault });
        let Heads { queries, kv, key_width, value_width } = heads;
        if queries == 0 || !queries.is_multiple_of(kv) {
            return fail(format!("{queries} query heads cannot be shared evenly among {kv} key-value heads"));
        }
        if let Some(width) = [key_width, value_width].into_iter().find(|w| !(1..=Heads::MAX_WIDTH).contains(w)) {
            return fail(format!("heads are {width} wide, and the limit is {}", Heads::MAX_WIDTH));
        }
        if self.rotaries[rotary.index()].width() != key_width {
            return fail(format!("heads of width {key_width} do not divide into the rotary table's pairs"));
        }
        self.check_width("attention", qkv, heads.joined_width())?;
        let is_quantised = self.kv_format != KvFormat::F16;
        if let Some(width) = [key_width, value_width].into_iter().find(|w| is_quantised && !w.is_multiple_of(GROUP)) {
            return Err(GraphError::Unquantisable(width));
        }
        let gains = is_quantised.then(|| self.weight(balance::gains(self, qkv, &heads)));
        let layer = CacheLayer(self.layers.len() as u32);
        self.layers.push(heads);
        let rotated = self.push(Op::Rope { input: qkv, rotary, layer, gains }, queries * key_width);
        let mixed = self.push(Op::Attention { queries: rotated, layer, scale }, queries * value_width);
        Ok(if is_quantised { self.push(Op::Map(Map::Hadamard(mixed)), self.width(mixed)) } else { mixed })
    }

    /// Turns the graph into a program for a device that has kernels for `fusions`.
    pub fn lower(mut self, fusions: &[Fusion]) -> Result<Program, GraphError> {
        let Some(&Node { op: Op::Embed { table }, .. }) = self.nodes.first() else {
            return Err(GraphError::Shapes { op: "embed", fault: "a graph must begin by embedding its tokens".into() });
        };
        let vocabulary = self.weights[table.index()].rows();
        self.weights = condition::condition(self.weights, &self.nodes);
        narrow::narrow(&mut self);
        fuse::fuse(&mut self.nodes, fusions);
        let (nodes, buffers) = scratch::plan(&self.nodes, &self.shapes);
        let Graph { weights, rotaries, layers, kv_format, .. } = self;
        Ok(Program { nodes, buffers, weights, rotaries, layers, kv_format, vocabulary })
    }

    /// Numbers in each row of `value`.
    pub fn width(&self, value: Value) -> usize {
        self.shapes[value.index()].width
    }

    fn new_value(&mut self, shape: Shape) -> Value {
        self.shapes.push(shape);
        Value(self.shapes.len() as u32 - 1)
    }

    fn push(&mut self, op: Op<Value>, width: usize) -> Value {
        let output = self.new_value(Shape { rows: Rows::Tokens, width });
        self.nodes.push(Node { op, output });
        output
    }

    fn check_width(&self, op: &'static str, value: Value, expected: usize) -> Result<(), GraphError> {
        match self.width(value) {
            width if width == expected => Ok(()),
            width => Err(GraphError::Shapes { op, fault: format!("an input is {width} wide, not {expected}") }),
        }
    }

    fn check_vector(&self, op: &'static str, weight: Weight, length: usize) -> Result<(), GraphError> {
        match [self.weights[weight.index()].rows(), self.weights[weight.index()].columns()] {
            shape if shape == [length, 1] => Ok(()),
            shape => Err(GraphError::Shapes { op, fault: format!("a weight has shape {shape:?}, not [{length}, 1]") }),
        }
    }
}
