//! Assigns values to buffers.
//!
//! A buffer is reused by later values of the same shape, so a model needs one layer's worth however deep it is. An
//! op never writes a buffer that it reads: WebGPU forbids that, and CPU threads would race.

use super::{Buffer, Node, Shape, Value};

pub(super) fn plan(nodes: &[Node<Value>], shapes: &[Shape]) -> (Vec<Node<Buffer>>, Vec<Shape>) {
    let mut last_use = vec![0; shapes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.op.inputs().into_iter().chain([node.output]).for_each(|value| last_use[value.index()] = index);
    }

    // Each buffer's shape, and the last node that needs what it holds now.
    let mut buffers: Vec<(Shape, usize)> = Vec::new();
    let mut homes = vec![Buffer(0); shapes.len()];
    let mut planned = Vec::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        let tenant = (shapes[node.output.index()], last_use[node.output.index()]);
        let home = buffers.iter().position(|&(shape, busy_until)| shape == tenant.0 && busy_until < index);
        match home {
            Some(home) => buffers[home] = tenant,
            None => buffers.push(tenant),
        }
        let output = Buffer(home.unwrap_or(buffers.len() - 1) as u32);
        homes[node.output.index()] = output;
        planned.push(Node { op: node.op.map_inputs(|input| homes[input.index()]), output });
    }
    (planned, buffers.into_iter().map(|(shape, _)| shape).collect())
}
