//! A lowered graph. Only lowering makes one, so backends can rely on its shapes.

use std::ops::{Index, Range};

use super::{CacheLayer, Heads, Op, RotaryId, StateLayer, Weight};
use crate::{
    KvFormat, Limits, Matrix, PAGE_TOKENS, Pass, Pools, Rotary, StateKind,
    adapter::{Room, Site, SiteId},
    ids::index_type,
    scheduler::Retention,
};

index_type! {
    /// A scratch buffer of a program.
    Buffer
}

/// What the rows of a value stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rows {
    /// One for each token of the step.
    Tokens,
    /// One for each draw of the step.
    Draws,
}

impl Rows {
    /// The most rows that a step can have.
    pub fn limit(self, limits: &Limits) -> usize {
        match self {
            Rows::Tokens => limits.step_tokens,
            Rows::Draws => limits.step_draws,
        }
    }
}

/// The shape of a value or buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// What each row stands for.
    pub rows: Rows,
    /// Numbers in a row.
    pub width: usize,
}

/// An op and where its result goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node<V = Buffer> {
    /// The op.
    pub op: Op<V>,
    /// Never one of the op's inputs.
    pub output: V,
}

/// Nodes to run in order, with everything that they name. Index it by buffer, weight, rotary table or layer.
#[derive(Clone, Debug)]
pub struct Program {
    pub(super) nodes: Vec<Node>,
    pub(super) passes: [Range<usize>; Pass::ALL.len()],
    pub(super) buffers: Vec<Shape>,
    pub(super) weights: Vec<Matrix>,
    pub(super) rotaries: Vec<Rotary>,
    pub(super) layers: Vec<Heads>,
    pub(super) states: Vec<usize>,
    pub(super) kv_format: KvFormat,
    pub(super) vocabulary: usize,
    pub(super) trace: usize,
    pub(super) sites: Vec<Site>,
    pub(super) room: Room,
}

impl Program {
    /// The nodes of the main pass in order, and then those of any other.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Which of them a pass runs.
    pub fn pass(&self, pass: Pass) -> Range<usize> {
        self.passes[pass as usize].clone()
    }

    /// Where an encoder's pass may pause, and then its end. Each part begins with a product, but for the first, which
    /// reads all that is given. The last has all that needs draws.
    pub fn stops(&self) -> Vec<usize> {
        let nodes = &self.nodes[self.pass(Pass::Encode)];
        let first = nodes.iter().rposition(|node| matches!(node.op, Op::Given { .. })).unwrap_or(0) + 1;
        let stops = (first..nodes.len()).take_while(|&index| self[nodes[index].output].rows == Rows::Tokens);
        stops.filter(|&index| nodes[index].op.matrix().is_some()).chain([nodes.len()]).collect()
    }

    /// The numbers in each row that the host gives.
    pub fn given_width(&self) -> usize {
        let end = |node: &Node| if let Op::Given { first, .. } = node.op { first + self[node.output].width } else { 0 };
        self.nodes.iter().map(end).fold(0, usize::max)
    }

    /// The tokens that make one row of an encoder's output.
    pub fn merged_rows(&self) -> usize {
        let count = |node: &Node| {
            if let Op::Merge { input } = node.op { self[node.output].width / self[input].width } else { 1 }
        };
        self.nodes.iter().map(count).fold(1, usize::max)
    }

    /// Whether a pass has a running state.
    pub fn recurs(&self, pass: Pass) -> bool {
        self.nodes[self.pass(pass)].iter().any(|node| matches!(node.op, Op::Convolve { .. } | Op::Scan { .. }))
    }

    /// The size of the matrices that a pass multiplies one token by.
    pub fn active_bytes(&self, pass: Pass) -> f64 {
        let bytes = |Node { op, .. }: &Node| {
            let binning = crate::Binning::of(op);
            Some(self[op.matrix()?].size() as f64 * binning.slots as f64 / binning.experts as f64)
        };
        self.nodes[self.pass(pass)].iter().filter_map(bytes).sum()
    }

    /// The products that adapters may change. There are none unless it has room for adapters.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// For adapters.
    pub fn room(&self) -> Room {
        self.room
    }

    /// The size of all slots when they are full.
    pub fn adapter_bytes(&self) -> u64 {
        self.sites
            .iter()
            .map(|site| (self.room.slots * site.most_words(self.room.rank) * size_of::<u32>()) as u64)
            .sum()
    }

    /// The 16-bit numbers that each token has for [`Op::Keep`], in the first pool and after its keys and values. They
    /// are padded to whole vectors.
    pub fn trace_length(&self) -> usize {
        self.trace.next_multiple_of(16)
    }

    /// Their share of a page.
    pub fn trace_bytes(&self) -> u64 {
        (PAGE_TOKENS * self.trace_length() * size_of::<u16>()) as u64
    }

    /// The shape of each buffer.
    pub fn buffers(&self) -> &[Shape] {
        &self.buffers
    }

    /// Each rotary table.
    pub fn rotaries(&self) -> &[Rotary] {
        &self.rotaries
    }

    /// The heads of each cache layer.
    pub fn layers(&self) -> &[Heads] {
        &self.layers
    }

    /// The numbers in each recurrent layer's state.
    pub fn states(&self) -> &[usize] {
        &self.states
    }

    /// The rule for each pool that it needs.
    pub fn retentions(&self) -> Pools<Option<Retention>> {
        retentions(&self.layers, &self.states, self.trace)
    }

    /// How every cache layer keeps its numbers.
    pub fn kv_format(&self) -> KvFormat {
        self.kv_format
    }

    /// The buffer that ends up with one row of logits for each draw.
    pub fn logits(&self) -> Buffer {
        self.nodes[self.pass(Pass::Main).end.max(self.pass(Pass::Encode).end) - 1].output
    }

    /// Token ids below this can be embedded.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The size of all weights as stored.
    pub fn weight_bytes(&self) -> u64 {
        self.weights.iter().map(Matrix::size).sum()
    }

    /// The size of a page of each pool, on a device where one attention layer's share takes `layer_bytes`.
    pub fn page_bytes(&self, layer_bytes: impl Fn(&Heads) -> u64) -> Pools<u64> {
        Pools::from_fn(|kind| match kind {
            StateKind::Recurrent => (self.states.iter().sum::<usize>() * size_of::<f32>()) as u64,
            _ => {
                let layers = self.layers.iter().filter(|heads| heads.kind() == kind).map(&layer_bytes);
                layers.chain((kind == StateKind::Full).then(|| self.trace_bytes())).sum()
            }
        })
    }

    /// The size of all buffers under `limits`.
    pub fn scratch_bytes(&self, limits: &Limits) -> u64 {
        self.buffers.iter().map(|shape| 4 * shape.width as u64 * shape.rows.limit(limits) as u64).sum()
    }
}

/// A model with no state at all still has a pool, of empty pages, for the scheduler to count with.
pub(super) fn retentions(layers: &[Heads], states: &[usize], trace: usize) -> Pools<Option<Retention>> {
    let window = layers.iter().find_map(|heads| heads.window).map(Retention::Window);
    let recurrent = (!states.is_empty()).then_some(Retention::Checkpoint);
    let is_full = trace > 0 || layers.iter().any(|heads| heads.window.is_none()) || window.or(recurrent).is_none();
    Pools([is_full.then_some(Retention::All), window, recurrent])
}

macro_rules! index_program {
    ($($id:ty => $field:ident: $output:ty),*) => {$(
        impl Index<$id> for Program {
            type Output = $output;

            fn index(&self, id: $id) -> &$output {
                &self.$field[id.index()]
            }
        }
    )*};
}
index_program!(Buffer => buffers: Shape, Weight => weights: Matrix, RotaryId => rotaries: Rotary);
index_program!(CacheLayer => layers: Heads, StateLayer => states: usize, SiteId => sites: Site);
