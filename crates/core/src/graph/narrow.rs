//! Drops the rows that nobody reads.
//!
//! After the last attention or scan, every op works on each row alone, and most rows of a prefill have no draw. So the rest
//! of the last layer and the output head run on the drawn rows only.

use super::{Graph, Node, Op, Rows, Shape, Value};

pub(super) fn narrow(graph: &mut Graph) {
    let cut = graph.nodes.iter().rposition(|node| node.op.needs_all_tokens()).map_or(0, |last| last + 1);
    let tail = graph.nodes.split_off(cut);
    let mut crossing: Vec<Value> = match graph.nodes.last() {
        Some(last) if tail.is_empty() => vec![last.output],
        _ => tail.iter().flat_map(|node| node.op.inputs()).filter(|value| value.index() < cut).collect(),
    };
    crossing.sort_unstable();
    crossing.dedup();

    let mut renamed: Vec<Value> = (0..graph.shapes.len() as u32).map(Value).collect();
    for input in crossing {
        let output = graph.new_value(Shape { rows: Rows::Draws, width: graph.width(input) });
        graph.nodes.push(Node { op: Op::Select { input }, output });
        renamed[input.index()] = output;
    }
    for Node { op, output } in tail {
        graph.shapes[output.index()].rows = Rows::Draws;
        graph.nodes.push(Node { op: op.map_inputs(|input| renamed[input.index()]), output });
    }
}
