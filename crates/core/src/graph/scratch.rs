//! Assigns values to buffers.
//!
//! A buffer is reused by later values of the same shape, so a model needs one layer's worth however deep it is. An
//! op never writes a buffer that it reads: WebGPU forbids that, and CPU threads would race.

use super::{Buffer, Node, Shape, Value};

/// Plans one pass, with the buffers that are `known` and any more that it needs. Its result goes to `result`, if given.
pub(super) fn plan(
    nodes: &[Node<Value>],
    shapes: &[Shape],
    known: &mut Vec<Shape>,
    result: Option<Buffer>,
) -> Vec<Node> {
    let mut last_use = vec![0; shapes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.op.inputs().into_iter().chain([node.output]).for_each(|value| last_use[value.index()] = index);
    }

    // Each buffer's shape, and the first node that may write it.
    let mut buffers: Vec<(Shape, usize)> = known.iter().map(|&shape| (shape, 0)).collect();
    result.into_iter().for_each(|result| buffers[result.index()].1 = usize::MAX);
    let mut homes = vec![Buffer(0); shapes.len()];
    let mut planned = Vec::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        let tenant = (shapes[node.output.index()], last_use[node.output.index()] + 1);
        let free = buffers.iter().position(|&(shape, free_from)| shape == tenant.0 && free_from <= index);
        let home = result.filter(|_| index + 1 == nodes.len()).map(Buffer::index).or(free);
        match home {
            Some(home) => buffers[home] = tenant,
            None => buffers.push(tenant),
        }
        let output = Buffer(home.unwrap_or(buffers.len() - 1) as u32);
        homes[node.output.index()] = output;
        planned.push(Node { op: node.op.map_inputs(|input| homes[input.index()]), output });
    }
    *known = buffers.into_iter().map(|(shape, _)| shape).collect();
    planned
}
