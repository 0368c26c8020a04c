//! Random draws follow the distributions that transformers samples from.

use lockstep_conformance::{plan::Workload, run};
use lockstep_core::{Choice, Device, Dtype, Filters, Graph, Tensor, TokenId};
use lockstep_cpu::Cpu;
use serde::Deserialize;

use crate::{cuda, gpu, read_fixture};

#[derive(Deserialize)]
struct Fixture {
    logits: Vec<f32>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    filters: Filters,
    probabilities: Vec<f64>,
}

fn check(device: &dyn Device, draws: usize) {
    let Fixture { logits, cases } = read_fixture("sampling");
    let mut graph = Graph::default();
    let table = graph.weight(Tensor::from_values(Dtype::F32, [1, logits.len()], &logits));
    graph.embed(table);
    let mut random = fastrand::Rng::with_seed(0);
    for Case { filters, probabilities } in cases {
        let keys: Vec<[u32; 2]> = (0..draws).map(|_| [random.u32(..), random.u32(..)]).collect();
        let draw = &|_, index: usize| Choice::Random { filters, key: keys[index] }.into();
        let plan = Workload { sequences: &[vec![TokenId(0); draws]], draw }.chunked(1000);
        let mut counts = vec![0.0; logits.len()];
        for outcome in run(device, &graph, plan.limits, &plan.steps).unwrap().concat() {
            counts[outcome.unwrap().token.index()] += 1.0;
        }
        for (token, (count, probability)) in counts.into_iter().zip(probabilities).enumerate() {
            // Five standard deviations, and two draws for tokens too rare for that to hold. An excluded token gets none.
            let expected = probability * draws as f64;
            let slack = if probability == 0.0 { 0.0 } else { 5.0 * (expected * (1.0 - probability)).sqrt() + 2.0 };
            assert!((count - expected).abs() <= slack, "{filters:?}: token {token} came {count} times, not {expected}");
        }
    }
}

#[test]
fn on_the_cpu() {
    check(&Cpu::default(), 100_000);
}

#[test]
fn on_wgpu() {
    check(&gpu(), 3000);
}

#[test]
fn on_cuda() {
    check(&cuda(), 300);
}
