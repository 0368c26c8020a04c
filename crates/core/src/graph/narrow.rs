//! Drops the rows that nobody reads.
//!
//! After the last attention or scan, every op works on each row alone, and most rows of a prefill have no draw. So the rest
//! of the last layer and the output head run on the drawn rows only.

use super::{Node, Op, Rows, Shape, Value};

pub(super) fn narrow(nodes: &mut Vec<Node<Value>>, shapes: &mut Vec<Shape>) {
    if let Some(merge) = nodes.iter().position(|node| matches!(node.op, Op::Merge { .. })) {
        return nodes[merge..].iter().for_each(|node| shapes[node.output.index()].rows = Rows::Draws);
    }
    let tail = nodes.split_off(nodes.iter().rposition(|node| node.op.needs_all_tokens()).map_or(0, |last| last + 1));
    let is_early = |value: &Value| tail.iter().all(|node| node.output != *value);
    let mut crossing: Vec<Value> = match nodes.last() {
        Some(last) if tail.is_empty() => vec![last.output],
        _ => tail.iter().flat_map(|node| node.op.inputs()).filter(is_early).collect(),
    };
    crossing.sort_unstable();
    crossing.dedup();

    let mut renamed: Vec<Value> = (0..shapes.len() as u32).map(Value).collect();
    for input in crossing {
        let output = Value(shapes.len() as u32);
        shapes.push(Shape { rows: Rows::Draws, ..shapes[input.index()] });
        nodes.push(Node { op: Op::Select { input }, output });
        renamed[input.index()] = output;
    }
    for Node { op, output } in tail {
        shapes[output.index()].rows = Rows::Draws;
        nodes.push(Node { op: op.map_inputs(|input| renamed[input.index()]), output });
    }
}
