//! Promise 2: on one device, a sequence's logits have the same bits under any plan.

use std::collections::HashMap;

use lockstep::{Device, EngineBuilder, Request, Sampling};
use lockstep_conformance::{
    plan::{Plan, Workload},
    run,
};
use lockstep_core::{Choice, Draw, Graph, KvFormat, Limits, Outcome, TokenId};
use lockstep_cpu::Cpu;
use lockstep_models::{Model, Precision};

use crate::{CUDA, MIXED, TINY_MODELS, WGPU, answers::cases, complete, cuda, fixture, gpu, smollm2, tiny, together};

fn sampled(prompt: &[u32]) -> Request {
    let mut sampling = Sampling::default();
    (sampling.top_p, sampling.repetition_penalty, sampling.frequency_penalty) = (Some(0.95), Some(1.1), Some(0.1));
    Request::tokens(prompt.to_vec()).sampling(sampling).seed(7).max_tokens(12).ignore_eos(true).logprobs(2).logits(true)
}

/// Chunks of 1, 7, 64 and the whole prompt, alone and among other requests.
fn check_chunks(builder: impl Fn() -> EngineBuilder, prompt: &[u32]) {
    let subject = || sampled(prompt).prompt_logprobs(0);
    let expected = complete(&builder().max_num_batched_tokens(1024).load().unwrap(), subject());
    assert_eq!((expected.scored_prompt.len(), expected.tokens.len()), (prompt.len() - 1, 12));
    for (chunk, threads) in [(1, 2), (7, 1), (64, 3), (1024, 2)] {
        let engine = builder().max_num_batched_tokens(chunk).threads(threads).load().unwrap();
        assert!(complete(&engine, subject()) == expected, "alone in chunks of {chunk}");
        let crowd = [sampled(&prompt[3..8]), sampled(prompt), subject(), sampled(&prompt[40..60])];
        let crowd = together(&engine, crowd);
        assert!(crowd[2] == expected && crowd[1].tokens == expected.tokens, "among others in chunks of {chunk}");
    }
}

fn long_prompt(fixture: &str, length: usize) -> Vec<u32> {
    cases(fixture).into_iter().find(|case| case.name == "long").unwrap().prompt_ids[..length].to_vec()
}

#[test]
fn chunks_and_batch_mates_change_no_bit_of_smollm2_on_the_cpu() {
    check_chunks(|| smollm2(Device::Cpu), &long_prompt("smollm2-135m", 140));
}

#[test]
fn chunks_and_batch_mates_change_no_bit_on_wgpu() {
    check_chunks(|| tiny("llama", WGPU), &long_prompt("llama", 600));
}

/// The prompt spans three of attention's splits. Random plans reach the rest.
#[test]
fn chunks_and_batch_mates_change_no_bit_on_cuda() {
    check_chunks(|| tiny("llama", CUDA), &long_prompt("llama", 140));
}

fn check_preemption(device: Device) {
    let prompt = long_prompt("llama", 100);
    let requests = || (0..6).map(|start| sampled(&prompt[start..start + 30]).max_tokens(60));
    let crowded = tiny("llama", device).kv_cache_tokens(160).load().unwrap();
    let alone = tiny("llama", device).max_num_seqs(1).load().unwrap();
    assert!(together(&crowded, requests()) == together(&alone, requests()));
    assert!(crowded.stats().preemptions > 0);
}

#[test]
fn preemption_changes_no_bit_on_the_cpu() {
    check_preemption(Device::Cpu);
}

#[test]
fn preemption_changes_no_bit_on_wgpu() {
    check_preemption(WGPU);
}

#[test]
fn preemption_changes_no_bit_on_cuda() {
    check_preemption(CUDA);
}

fn by_place(
    device: &dyn lockstep_core::Device,
    graph: &Graph,
    plan: &Plan,
    limits: Limits,
) -> HashMap<(usize, usize), Outcome> {
    plan.places().zip(run(device, graph, limits, &plan.steps).unwrap().concat()).collect()
}

/// The tiny models all have the same prompts.
fn with_workload(name: &str, cache: KvFormat, check: impl FnOnce(&Graph, &Workload<'_>)) {
    let sequences: Vec<Vec<_>> =
        cases("llama").iter().map(|case| case.prompt_ids.iter().map(|&id| TokenId(id)).collect()).collect();
    let draw = &|_, _| Draw { logits: true, logprobs: Some(1), ..Choice::Greedy.into() };
    let model = Model::open_at(&fixture(name), Precision { cache, weights: None }).unwrap();
    check(&model.graph, &Workload { sequences: &sequences, draw });
}

fn check_random_plans(device: &dyn lockstep_core::Device, plans: u64) {
    let quantised = [KvFormat::Q8, KvFormat::Q4].map(|cache| (MIXED, cache));
    for (name, cache) in TINY_MODELS.map(|name| (name, KvFormat::F16)).into_iter().chain(quantised) {
        with_workload(name, cache, |graph, workload| {
            let whole = workload.chunked(usize::MAX);
            let expected = by_place(device, graph, &whole, whole.limits);
            for seed in 0..plans {
                let plan = workload.random(seed);
                for (place, outcome) in by_place(device, graph, &plan, plan.limits) {
                    assert!(
                        outcome.is_ok() && outcome == expected[&place],
                        "{name}, {cache:?}, plan {seed}, {place:?}"
                    );
                }
            }
        });
    }
}

#[test]
fn random_plans_change_no_bit_on_the_cpu() {
    check_random_plans(&Cpu::default(), 20);
}

#[test]
fn random_plans_change_no_bit_on_wgpu() {
    check_random_plans(&gpu(), 2);
}

#[test]
fn random_plans_change_no_bit_on_cuda() {
    check_random_plans(&cuda(), 1);
}

/// With such small bindings, the embedding, the head and the gated product are in pieces, and the cache in several banks.
#[test]
fn splitting_weights_and_cache_over_bindings_changes_no_bit_on_wgpu() {
    check_split("llama", KvFormat::F16, 480, 24 << 10);
    check_split(MIXED, KvFormat::Q4, 300, 40 << 10);
}

fn check_split(name: &str, cache: KvFormat, longest: usize, binding_bytes: u64) {
    with_workload(name, cache, |graph, workload| {
        let sequences: Vec<_> =
            workload.sequences.iter().map(|tokens| tokens[..tokens.len().min(longest)].to_vec()).collect();
        let plan = Workload { sequences: &sequences, ..*workload }.chunked(2);
        let [whole, split] =
            [gpu(), gpu().shrunk(binding_bytes, f64::MAX)].map(|gpu| by_place(&gpu, graph, &plan, plan.limits));
        assert!(whole == split);
    });
}
