//! Every family but Llama meets the three promises on every backend, on a tiny checkpoint that transformers wrote.
//!
//! No window is over 37 tokens, and every test has sequences longer than that.

use std::ops::ControlFlow;

use lockstep::{Device, Engine, EngineBuilder, Request};
use lockstep_conformance::{
    Arithmetic, Bound, Subject, backends,
    replay::{Replay, Settings},
};
use lockstep_models::Model;

use crate::{
    CUDA, WGPU,
    answers::{Case, cases, check},
    fixture, tiny, tokens_together,
};

const GRANITE: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";

/// Each has a folder, a GGUF file and answers under its name.
const FAMILIES: [&str; 14] = [
    "qwen2",
    "qwen3",
    "mistral",
    "smollm3",
    "granite",
    "gemma3",
    "granitemoe",
    "qwen3_moe",
    "qwen3_5",
    "qwen3_5_moe",
    "deepseek_v3",
    "gemma4",
    "gemma4_moe",
    "gpt_oss",
];
/// With quantised experts.
const QUANTISED: [&str; 2] = ["deepseek_v3_fp8", "gpt_oss_mxfp4"];
/// Other options of the same families, which take no further kernel.
const OPTIONS: [&str; 2] = ["qwen3_moe_options", "gemma4_unified"];

fn model(name: &str, device: Device) -> EngineBuilder {
    tiny(&format!("families/{name}"), device)
}

/// A GGUF file has answers of its own only if it cannot say all that its checkpoint does.
fn answers(name: &str) -> Vec<Case> {
    let has_own = fixture(&format!("families/{name}.json")).exists();
    cases(&format!(
        "families/{}",
        if has_own { name } else { name.trim_end_matches(".gguf").trim_end_matches("_mxfp4") }
    ))
}

fn check_answers(name: &str, device: Device, arithmetic: Arithmetic, cases: &[Case]) {
    let program = Model::open(&fixture(&format!("families/{name}"))).unwrap().graph.lower(&[]).unwrap();
    check(&model(name, device).load().unwrap(), cases, arithmetic.bound(&program));
}

#[test]
fn each_agrees_with_transformers_on_the_cpu() {
    for name in [&FAMILIES[..], &QUANTISED, &OPTIONS].concat() {
        check_answers(name, Device::Cpu, Arithmetic::Exact, &answers(name));
    }
}

#[test]
fn each_gguf_file_agrees_with_transformers() {
    for name in FAMILIES.iter().chain(&["gpt_oss_mxfp4"]).map(|name| format!("{name}.gguf")) {
        check_answers(&name, Device::Cpu, Arithmetic::Exact, &answers(&name));
    }
}

/// The long case with a short reply, since these devices may be only software.
fn check_long_answers(device: Device, arithmetic: Arithmetic) {
    for name in [&FAMILIES[..], &QUANTISED].concat() {
        let mut cases = answers(name);
        cases.retain(|case| case.name == "long");
        cases.iter_mut().for_each(|case| case.shorten(4));
        check_answers(name, device, arithmetic, &cases);
    }
}

#[test]
fn each_agrees_with_transformers_on_wgpu() {
    check_long_answers(WGPU, Arithmetic::Rounded);
}

#[test]
fn each_agrees_with_transformers_on_cuda() {
    check_long_answers(CUDA, Arithmetic::MatrixUnits);
}

#[test]
fn granite_moe_agrees_with_transformers_on_the_cpu() {
    let engine = Engine::builder(GRANITE).device(Device::Cpu).kv_cache_tokens(1024).load().unwrap();
    check(&engine, &cases("granite-moe"), Bound { mean_error: 0.01 });
}

/// All share their first page, and need two more for their replies.
fn request(index: u32) -> Request {
    let mut random = fastrand::Rng::with_seed(index.into());
    let tokens = (0..44 + index % 3).map(|at| if at < 16 { 20 + at } else { random.u32(20..300) });
    Request::tokens(tokens).temperature(0.9).seed(index.into()).max_tokens(24).ignore_eos(true).logits(true)
}

/// Each variant is the most tokens in a step, and the GiB of swap. The pool is too small for the requests' replies.
fn check_scheduling(device: Device, requests: u32, variants: &[(usize, f64)]) {
    for name in [&FAMILIES[..], &QUANTISED].concat() {
        let alone = model(name, device).max_num_seqs(1).enable_prefix_caching(false).overlap(false);
        let expected = tokens_together(&alone.load().unwrap(), (0..requests).map(request));
        for &(chunk, swap) in variants {
            let engine = model(name, device).kv_cache_tokens(128).max_num_batched_tokens(chunk).swap_space(swap);
            let (engine, variant) = (engine.load().unwrap(), format!("{name} in chunks of {chunk}"));
            assert!(tokens_together(&engine, (0..requests).map(request)) == expected, "{variant}");
            assert!(engine.stats().preemptions > 0, "{variant} preempted nothing");

            // The first has lost its pages to the crowd or to swap, and leaves them for the second.
            let again = [(); 2].map(|()| engine.submit(request(0)).unwrap().complete().unwrap());
            assert!(again.iter().all(|reply| reply.tokens == expected[0]), "{variant}, from the cache");
            assert_eq!(again[1].finish.cached_tokens, 32, "{variant}");
            assert_eq!(engine.stats().swapped_in_tokens > 0, swap > 0.0, "{variant}");
        }
    }
}

#[test]
fn chunks_preemption_swap_and_prefix_hits_change_no_bit_on_the_cpu() {
    check_scheduling(Device::Cpu, 6, &[(7, 0.0), (23, 0.01), (64, 0.0), (64, 0.01)]);
}

#[test]
fn chunks_preemption_swap_and_prefix_hits_change_no_bit_on_wgpu() {
    check_scheduling(WGPU, 3, &[(23, 0.01)]);
}

#[test]
fn chunks_preemption_swap_and_prefix_hits_change_no_bit_on_cuda() {
    check_scheduling(CUDA, 3, &[(23, 0.01)]);
}

/// Under the scheduler's own plan and some random ones.
fn check_exact(devices: &[&str], plans: u64) {
    for name in [&FAMILIES[..], &QUANTISED].concat() {
        let subject = Subject::open(&fixture(&format!("families/{name}")), |_| ControlFlow::Continue(())).unwrap();
        let replay = Replay::record(subject, Settings { tokens: Some(70), seed: 0, plans }).unwrap();
        for device in devices {
            let target = backends::named(device, true).unwrap();
            let results = replay.check(&*target.device, target.arithmetic, |what| println!("{name}: {what}"));
            for plan in &results {
                assert!(
                    plan.mismatch.is_none(),
                    "{name} on {device}, {}: {}",
                    plan.name,
                    plan.mismatch.as_ref().unwrap()
                );
            }
            assert_eq!(results.len() as u64, 1 + plans);
        }
    }
}

#[test]
fn each_has_the_same_bits_with_any_kernels_of_the_cpu() {
    check_exact(&["cpu", "cpu:portable", "cpu:reference"], 4);
}

#[test]
fn each_has_the_cpus_bits_on_wgpu() {
    check_exact(&["wgpu"], 1);
}

#[test]
fn each_has_the_cpus_bits_on_cuda() {
    check_exact(&["cuda"], 0);
}
