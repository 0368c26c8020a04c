//! Model graphs, and their lowering to programs.
//!
//! Shapes are checked here, once, as a graph is built. Lowering then narrows the tail to the rows that need logits,
//! fuses, and plans scratch, so a backend only maps each node to kernels.

mod adapt;
mod attention;
mod balance;
mod condition;
mod cut;
mod drafting;
mod encoding;
mod experts;
mod fingerprint;
mod fuse;
mod map;
mod narrow;
mod op;
mod program;
mod recurrent;
mod scratch;
#[cfg(test)]
mod tests;

pub use attention::{Heads, Scoring, Sight};
pub use experts::{Experts, Routing};
pub use fuse::Fusion;
pub use map::{Activation, Curve, Map};
pub use op::{CacheLayer, Epilogue, Op, RotaryId, StateLayer, Weight};
pub use program::{Buffer, Node, Program, Rows, Shape};
pub use recurrent::{MAX_TAPS, ScanHeads};

use crate::{
    KvFormat, Matrix, Pass, Pools, Rotary,
    adapter::{Room, Site},
    ids::index_type,
    kv::GROUP,
    scheduler::Retention,
};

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

impl GraphError {
    fn shapes(op: &'static str, fault: String) -> Self {
        GraphError::Shapes { op, fault }
    }
}

/// A model under construction. The last value made is its logits.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node<Value>>,
    shapes: Vec<Shape>,
    weights: Vec<Matrix>,
    rotaries: Vec<Rotary>,
    layers: Vec<Heads>,
    /// The numbers in each [`StateLayer`].
    states: Vec<usize>,
    kv_format: KvFormat,
    /// Each with its product.
    sites: Vec<(Value, Site)>,
    room: Room,
    drafting: drafting::Drafting,
    /// The numbers that [`Op::Keep`] keeps of each token.
    trace: usize,
    is_encoder: bool,
    /// The first node of the pass that stores a source, if there is one.
    source_start: Option<usize>,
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
        self.push(Op::Embed { table, by_turn: false }, self.weights[table.index()].columns())
    }

    /// See [`Op::Norm`].
    pub fn norm(&mut self, input: Value, gain: Weight, epsilon: f32) -> Result<Value, GraphError> {
        self.check_vector("norm", gain, self.width(input))?;
        Ok(self.push(Op::Norm { input, gain, shift: None, epsilon }, self.width(input)))
    }

    /// The same with a shift.
    pub fn layer_norm(&mut self, input: Value, [gain, shift]: [Weight; 2], epsilon: f32) -> Result<Value, GraphError> {
        [gain, shift].into_iter().try_for_each(|vector| self.check_vector("norm", vector, self.width(input)))?;
        Ok(self.push(Op::Norm { input, gain, shift: Some(shift), epsilon }, self.width(input)))
    }

    /// See [`Op::HeadNorm`].
    pub fn head_norm(
        &mut self,
        input: Value,
        gain: Weight,
        head_width: usize,
        epsilon: f32,
    ) -> Result<Value, GraphError> {
        let columns = self.weights[gain.index()].rows().next_multiple_of(head_width.max(1));
        self.check_vector("head norm", gain, columns.max(1))?;
        self.check_reach("head norm", input, columns)?;
        Ok(self.push(Op::HeadNorm { input, gain, head_width, epsilon }, self.width(input)))
    }

    /// See [`Op::Linear`].
    pub fn linear(&mut self, input: Value, matrix: Weight, bias: Option<Weight>) -> Result<Value, GraphError> {
        let (outputs, depth) = (self.weights[matrix.index()].rows(), self.weights[matrix.index()].columns());
        self.check_width("linear", input, depth)?;
        bias.map_or(Ok(()), |bias| self.check_vector("linear", bias, outputs))?;
        Ok(self.push(Op::Linear { input, matrix, bias, epilogue: Epilogue::None }, outputs))
    }

    /// The rule for each pool that it needs.
    pub fn retentions(&self) -> Pools<Option<Retention>> {
        program::retentions(&self.layers, &self.states, self.trace)
    }

    /// Token ids below this can be embedded.
    pub fn vocabulary(&self) -> usize {
        let tables = self.nodes.iter().filter_map(|node| match node.op {
            Op::Embed { table, by_turn: false } => Some(self.weights[table.index()].rows()),
            _ => None,
        });
        // An encoder's tokens are all 0, and stand for their given rows.
        tables.min().unwrap_or(self.is_encoder.into())
    }

    /// Turns the graph into a program for a device that has kernels for `fusions`.
    pub fn lower(mut self, fusions: &[Fusion]) -> Result<Program, GraphError> {
        let vocabulary = self.vocabulary();
        if vocabulary == 0 {
            return Err(GraphError::shapes("embed", "a graph must embed its tokens".into()));
        }
        self.weights = condition::condition(self.weights, &self.nodes);
        let (mut nodes, mut buffers, mut logits) = (Vec::<Node>::new(), Vec::new(), None);
        let mut passes: [_; Pass::ALL.len()] = Default::default();
        for (pass, mut own) in self.passes()? {
            let (mut shapes, start, has_logits) = (self.shapes.clone(), nodes.len(), pass != Pass::Source);
            if has_logits {
                narrow::narrow(&mut own, &mut shapes);
            }
            fuse::fuse(&mut own, fusions);
            nodes.extend(scratch::plan(&own, &shapes, &mut buffers, logits.filter(|_| has_logits)));
            (passes[pass as usize], logits) = (start..nodes.len(), logits.or(nodes.last().map(|last| last.output)));
        }
        let Graph { weights, rotaries, layers, states, kv_format, sites, room, trace, .. } = self;
        let sites = sites.into_iter().map(|(_, site)| site).filter(|_| room.slots > 0).collect();
        Ok(Program {
            nodes,
            passes,
            buffers,
            weights,
            rotaries,
            layers,
            states,
            trace,
            kv_format,
            vocabulary,
            sites,
            room,
        })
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
            width => Err(GraphError::shapes(op, format!("an input is {width} wide, not {expected}"))),
        }
    }

    /// For an op that reads only the first `columns`.
    fn check_reach(&self, op: &'static str, value: Value, columns: usize) -> Result<(), GraphError> {
        self.check_width(op, value, self.width(value).max(columns))
    }

    fn check_vector(&self, op: &'static str, weight: Weight, length: usize) -> Result<(), GraphError> {
        match [self.weights[weight.index()].rows(), self.weights[weight.index()].columns()] {
            shape if shape == [length, 1] => Ok(()),
            shape => Err(GraphError::shapes(op, format!("a weight has shape {shape:?}, not [{length}, 1]"))),
        }
    }
}
