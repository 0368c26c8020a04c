use super::*;
use crate::{Dtype, Tensor};

fn zeros(graph: &mut Graph, rows: usize, columns: usize) -> Weight {
    graph.weight(Tensor::from_values(Dtype::F16, [rows, columns], &vec![0.0; rows * columns]))
}

fn transformer(layers: usize) -> Result<Graph, GraphError> {
    let mut g = Graph::default();
    let heads = Heads::new(2, 1, 4, 4);
    let rotary = g.rotary(Rotary::plain(vec![1.0, 0.1]));
    let [table, gain, qkv, out, up, down] =
        [(30, 8), (8, 1), (16, 8), (8, 8), (24, 8), (8, 12)].map(|(rows, columns)| zeros(&mut g, rows, columns));
    let mut x = g.embed(table);
    for _ in 0..layers {
        let h = g.norm(x, gain, 1e-5)?;
        let h = g.linear(h, qkv, None)?;
        let h = g.attention(h, heads, rotary, 1.0)?;
        let h = g.linear(h, out, None)?;
        x = g.add(x, h)?;
        let h = g.norm(x, gain, 1e-5)?;
        let h = g.linear(h, up, None)?;
        let h = g.gate(h, Activation::Silu)?;
        let h = g.linear(h, down, None)?;
        x = g.add(h, x)?;
    }
    g.linear(x, table, None)?;
    Ok(g)
}

fn names(program: &Program, rows: Rows) -> String {
    let nodes = program.nodes().iter().filter(|node| program[node.output].rows == rows);
    nodes.map(|node| node.op.name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn maps_fuse_only_where_the_device_asks() {
    let lower = |fusions| names(&transformer(1).unwrap().lower(fusions).unwrap(), Rows::Draws);
    assert_eq!(lower(Fusion::ALL), "select select linear norm linear linear linear");
    assert_eq!(lower(&[Fusion::LinearAdd]), "select select linear norm linear map linear linear");
    assert_eq!(lower(&[]), "select select linear map norm linear map linear map linear");
}

#[test]
fn only_ops_up_to_the_last_attention_see_every_token() {
    let program = transformer(1).unwrap().lower(Fusion::ALL).unwrap();
    assert_eq!(names(&program, Rows::Tokens), "embed norm linear rope attention");
    assert_eq!(program[program.logits()], Shape { rows: Rows::Draws, width: 30 });
}

#[test]
fn a_product_with_two_readers_is_not_fused() {
    let mut g = Graph::default();
    let table = zeros(&mut g, 8, 8);
    let x = g.embed(table);
    let product = g.linear(x, table, None).unwrap();
    let sum = g.add(x, product).unwrap();
    g.add(sum, product).unwrap();
    assert_eq!(names(&g.lower(Fusion::ALL).unwrap(), Rows::Draws), "select linear map map");
}

#[test]
fn scratch_does_not_grow_with_depth_and_never_aliases() {
    let [shallow, deep] = [3, 30].map(|layers| transformer(layers).unwrap().lower(Fusion::ALL).unwrap());
    assert_eq!(shallow.buffers(), deep.buffers());
    assert!(deep.nodes().iter().all(|node| !node.op.inputs().contains(&node.output)));
}

#[test]
fn a_mismatched_shape_names_the_op_and_both_sizes() {
    let mut g = Graph::default();
    let (table, matrix) = (zeros(&mut g, 4, 8), zeros(&mut g, 4, 6));
    let x = g.embed(table);
    assert_eq!(g.linear(x, matrix, None).unwrap_err().to_string(), "linear: an input is 8 wide, not 6");
}

#[test]
fn a_graph_cut_short_reports_its_last_value_and_caches_only_the_layers_left() {
    let graph = transformer(2).unwrap();
    for (index, node) in graph.nodes().iter().enumerate() {
        let program = graph.up_to(node.output).lower(Fusion::ALL).unwrap();
        assert_eq!(program[program.logits()], Shape { rows: Rows::Draws, width: graph.width(node.output) });
        assert_eq!(program.layers().len(), usize::from(index >= 3) + usize::from(index >= 14));
    }
}
