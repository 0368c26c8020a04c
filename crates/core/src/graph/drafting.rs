//! A model's second pass, which guesses its next token cheaply with the same weights and the same pages.
//!
//! Whatever that pass writes to a page is for positions that the main pass has yet to run, and so is written again.

use super::{Graph, GraphError, Node, Op, Value};
use crate::Pass;

type Nodes = Vec<Node<Value>>;

#[derive(Clone, Debug, Default)]
pub(super) enum Drafting {
    #[default]
    None,
    /// The main pass, with the first value of each pair standing for the second.
    Skipping(Vec<(Value, Value)>),
    /// The nodes from `start` on. They recall what the main pass made as `hidden`.
    Head { start: usize, hidden: Value },
}

impl Graph {
    /// Drafts with the model itself, less some layers. Each is given as its input and its output.
    pub fn draft_by_skipping(&mut self, layers: Vec<(Value, Value)>) {
        self.drafting = Drafting::Skipping(layers);
    }

    /// Ends the main pass, and begins a head that drafts from a token and the `hidden` state of the token before.
    /// Returns that state.
    ///
    /// The head must embed its own tokens, [`keep`](Self::keep) a state for its next draft, and end with logits. Its
    /// attention needs keys and values for every token, so lowering adds what makes those to the main pass.
    pub fn begin_head(&mut self, hidden: Value) -> Value {
        self.drafting = Drafting::Head { start: self.nodes.len(), hidden };
        self.trace = self.width(hidden);
        self.push(Op::Recall, self.trace)
    }

    /// See [`Op::Keep`].
    pub fn keep(&mut self, input: Value) -> Result<Value, GraphError> {
        self.check_width("keep", input, self.trace)?;
        Ok(self.push(Op::Keep { input }, self.trace))
    }

    /// The nodes of the main pass, as they were added.
    pub(super) fn main_nodes(&self) -> &[Node<Value>] {
        let head_start = if let Drafting::Head { start, .. } = self.drafting { Some(start) } else { None };
        &self.nodes[..head_start.or(self.source_start).unwrap_or(self.nodes.len())]
    }

    /// Those of the pass that stores a source.
    pub(super) fn source_nodes(&self) -> &[Node<Value>] {
        &self.nodes[self.source_start.unwrap_or(self.nodes.len())..]
    }

    /// The nodes of each pass. One that the graph does not have has none.
    pub(super) fn passes(&mut self) -> Result<[(Pass, Nodes); 3], GraphError> {
        let mut main = self.main_nodes().to_vec();
        let draft = match self.drafting.clone() {
            Drafting::None => Vec::new(),
            Drafting::Skipping(layers) => {
                let renamed =
                    |value| layers.iter().rev().fold(value, |x, &(input, output)| if x == output { input } else { x });
                let nodes: Vec<_> = main.iter().map(|node| Node { op: node.op.map_inputs(renamed), ..*node }).collect();
                needed(&nodes, |node| Some(node) == nodes.last())
            }
            Drafting::Head { start, hidden } => {
                let (head, logits) = (self.nodes[start..].to_vec(), self.nodes[start - 1].output);
                self.check_width("draft", head[head.len() - 1].output, self.width(logits))?;
                let keep = Node { op: Op::Keep { input: hidden }, output: self.new_value(self.shapes[hidden.index()]) };
                let stores = needed(&head, |node| matches!(node.op, Op::Rope { stores: true, .. }));
                main.splice(hidden.index() + 1..hidden.index() + 1, [keep].into_iter().chain(stores));
                head
            }
        };
        let first = if self.is_encoder { Pass::Encode } else { Pass::Main };
        let passes = [(first, main), (Pass::Draft, draft), (Pass::Source, self.source_nodes().to_vec())];
        Ok(passes.map(|(pass, nodes)| (pass, self.with_adapters(nodes))))
    }
}

/// The nodes that are `wanted`, and those that they depend on through a value or through the cache.
fn needed(nodes: &[Node<Value>], wanted: impl Fn(&Node<Value>) -> bool) -> Vec<Node<Value>> {
    let (mut values, mut layers, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for node in nodes.iter().rev() {
        let fills = matches!(node.op, Op::Rope { layer, stores: true, .. } if layers.contains(&layer));
        if wanted(node) || fills || values.contains(&node.output) {
            values.extend(node.op.inputs());
            layers.extend(if let Op::Attention { layer, .. } = node.op { Some(layer) } else { None });
            kept.push(*node);
        }
    }
    kept.reverse();
    kept
}
