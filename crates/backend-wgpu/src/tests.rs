//! The shape of the work that reaches the GPU. Whether it gives the right answers is tested in tests/conformance.

use lockstep_core::{
    Activation, Choice, Dtype, Graph, GraphError, Heads, PAGE_TOKENS, PageId, Pools, Position, Rotary, SequenceId,
    Span, Step, Tensor, TokenId, wire::Extent,
};

use super::*;
use crate::{launch::submissions, upload::TILE_TOKENS};

const LIMITS: Limits = Limits { step_tokens: 256, step_draws: 8, context: 256, pages: Pools::full(16) };

fn gpu() -> Gpu {
    Gpu::all().into_iter().next().expect("these tests need a GPU or lavapipe; scripts/test installs lavapipe")
}

fn zeros(rows: usize, columns: usize) -> Tensor {
    Tensor::new(Dtype::Bf16, [rows, columns], std::sync::Arc::new(vec![0; 2 * rows * columns]))
}

fn dense(layers: usize) -> Result<Graph, GraphError> {
    let mut g = Graph::default();
    let rotary = g.rotary(Rotary::plain(vec![0.5; 16]));
    let [square, gain, qkv, up] =
        [(64, 64), (64, 1), (128, 64), (128, 64)].map(|(rows, columns)| g.weight(zeros(rows, columns)));
    let mut x = g.embed(square);
    for _ in 0..layers {
        let h = g.norm(x, gain, 1e-5)?;
        let h = g.linear(h, qkv, None)?;
        let h = g.attention(h, Heads::new(2, 1, 32, 32), rotary, 1.0)?;
        let h = g.linear(h, square, None)?;
        x = g.add(x, h)?;
        let h = g.norm(x, gain, 1e-5)?;
        let h = g.linear(h, up, None)?;
        let h = g.gate(h, Activation::Silu)?;
        let h = g.linear(h, square, None)?;
        x = g.add(x, h)?;
    }
    Ok(g)
}

fn load(gpu: &Gpu, graph: Graph) -> GpuExecutor {
    GpuExecutor::load(Context::open(gpu).unwrap(), &graph.lower(gpu.fusions()).unwrap(), LIMITS).unwrap()
}

fn step(tokens: usize) -> Step {
    let pages = (0..tokens.div_ceil(PAGE_TOKENS) as u32).map(PageId).collect();
    let (sequence, start, draws) = (SequenceId(0), Position(0), vec![Choice::Greedy.into()]);
    Step {
        spans: vec![Span {
            sequence,
            start,
            tokens: vec![TokenId(1); tokens].into(),
            pages,
            draws: draws.into(),
            ..Span::default()
        }],
        ..Step::default()
    }
}

fn grids(executor: &GpuExecutor, tokens: usize) -> Vec<[usize; 3]> {
    let groups = submissions(
        &executor.plan.launches,
        &Extent::of(&step(tokens), TILE_TOKENS),
        executor.context.submission_flops,
    );
    groups.iter().flatten().map(|dispatch| dispatch.grid).collect()
}

#[test]
fn a_dense_layer_is_nine_dispatches() {
    let [two, three] = [2, 3].map(|layers| load(&gpu(), dense(layers).unwrap()));
    for tokens in [1, 16, 256] {
        assert_eq!(grids(&three, tokens).len() - grids(&two, tokens).len(), 9);
    }
}

#[test]
fn decoding_through_a_square_matrix_of_4096_launches_over_32000_threads() {
    let mut graph = Graph::default();
    let square = graph.weight(zeros(4096, 4096));
    let x = graph.embed(square);
    graph.linear(x, square, None).unwrap();
    let [_embed, _select, product] = grids(&load(&gpu(), graph), 1)[..] else { panic!() };
    assert!(product.iter().product::<usize>() * weights::PANEL * lockstep_core::arithmetic::SEGMENTS >= 32_000);
}

#[test]
fn no_submission_exceeds_its_budget() {
    const BUDGET: f64 = 1.5e6;
    let executor = load(&gpu(), dense(2).unwrap());
    let work = |budget| -> Vec<f64> {
        let groups = submissions(&executor.plan.launches, &Extent::of(&step(256), TILE_TOKENS), budget);
        groups.iter().map(|group| group.iter().map(|dispatch| dispatch.flops * dispatch.grid[1] as f64).sum()).collect()
    };
    let (whole, sliced) = (work(f64::MAX), work(BUDGET));
    assert!(whole[0] > 10.0 * BUDGET && sliced.iter().all(|&flops| flops <= BUDGET));
    assert_eq!(sliced.iter().sum::<f64>(), whole[0]);
}

#[test]
fn a_lost_device_is_an_error_and_the_gpu_opens_again() {
    let gpu = gpu();
    let mut executor = load(&gpu, dense(1).unwrap());
    let before = executor.run(&step(3)).unwrap();
    executor.context.device.destroy();
    assert!(matches!(executor.run(&step(3)), Err(DeviceError::Lost(_))));
    assert_eq!(load(&gpu, dense(1).unwrap()).run(&step(3)).unwrap(), before);
}
