//! Cuts a graph short, so that what any op makes can be read as logits. That is how two devices that disagree are
//! compared op by op, with no debugging path in a backend.

use super::{Graph, Node, Op, Value};

impl Graph {
    /// The ops of the main pass, in the order that they were added.
    pub fn nodes(&self) -> &[Node<Value>] {
        self.main_nodes()
    }

    /// The graph as it was just after `last` was made. It keeps every weight.
    pub fn up_to(&self, last: Value) -> Graph {
        let mut graph = Graph { drafting: Default::default(), trace: 0, source_start: None, ..self.clone() };
        graph.nodes.truncate(last.index() + 1);
        graph.shapes.truncate(last.index() + 1);
        let ops = || graph.nodes.iter().map(|node| node.op);
        graph.layers.truncate(ops().filter(|op| matches!(op, Op::Rope { stores: true, .. })).count());
        graph.states.truncate(ops().filter(|op| matches!(op, Op::Convolve { .. } | Op::Scan { .. })).count());
        graph
    }
}
