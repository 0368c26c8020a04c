//! Folds elementwise ops into the matrix product before them. A fusion never changes a result's bits.

use super::{Epilogue, Map, Node, Op, Value};

/// A rewrite that a device may have kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// A product followed by [`Map::Add`].
    LinearAdd,
    /// A product followed by [`Map::Gate`].
    LinearGate,
}

impl Fusion {
    /// Every fusion.
    pub const ALL: &[Fusion] = &[Fusion::LinearAdd, Fusion::LinearGate];

    /// The epilogue that does the work of `next` on `product`, if this rule matches.
    fn epilogue(self, product: Value, next: &Op<Value>) -> Option<Epilogue<Value>> {
        match (self, *next) {
            (Fusion::LinearAdd, Op::Map(Map::Add(other, sum) | Map::Add(sum, other))) if sum == product => {
                Some(Epilogue::Add(other))
            }
            (Fusion::LinearGate, Op::Map(Map::Gate(activation, input))) if input == product => {
                Some(Epilogue::Gate(activation))
            }
            _ => None,
        }
    }
}

pub(super) fn fuse(nodes: &mut Vec<Node<Value>>, fusions: &[Fusion]) {
    let reads: Vec<Value> = nodes.iter().flat_map(|node| node.op.inputs()).collect();
    let read_once = |value: Value| reads.iter().filter(|&&read| read == value).count() == 1;
    nodes.dedup_by(|next, previous| {
        if let Op::Linear { epilogue: slot @ Epilogue::None, .. } = &mut previous.op
            && let Some(epilogue) = fusions.iter().find_map(|fusion| fusion.epilogue(previous.output, &next.op))
            && read_once(previous.output)
        {
            (*slot, previous.output) = (epilogue, next.output);
            return true;
        }
        false
    });
}
