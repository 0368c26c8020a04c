//! Every test that crosses crates, in one binary.
//!
//! Tests with `wgpu` in their name need a GPU or lavapipe, and fail without one. `scripts/test` runs them on two
//! versions of lavapipe. Those with `cuda` need an NVIDIA GPU or `scripts/with-cuda-sim`, and fail likewise. Tests of
//! published models download them, once.

mod adapters;
mod answers;
mod backends;
mod beams;
mod encoders;
mod exact;
mod families;
mod faults;
mod guided;
mod images;
mod invariance;
mod load;
mod pools;
mod quantised;
mod replay;
mod requests;
mod sampling;
mod speculation;

use std::path::PathBuf;

use lockstep::{Completion, Device, Engine, EngineBuilder, Request, Token};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TINY_MODELS: [&str; 4] = ["llama", "llama-linear", "llama-llama3-sharded", "llama-yarn-biased"];
/// Every quantised type in one file, with heads that a quantised cache takes.
const MIXED: &str = "gguf/mixed.gguf";
const WGPU: Device = Device::Wgpu(0);
const CUDA: Device = Device::Cuda(0);

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "fixtures", name].iter().collect()
}

fn read_fixture<T: serde::de::DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(fixture(&format!("{name}.json"))).unwrap()).unwrap()
}

fn tiny(name: &str, device: Device) -> EngineBuilder {
    Engine::builder(fixture(name)).device(device).kv_cache_tokens(4096)
}

fn smollm2(device: Device) -> EngineBuilder {
    Engine::builder(SMOLLM2).device(device).kv_cache_tokens(2048)
}

fn complete(engine: &Engine, request: Request) -> Completion {
    engine.submit(request).unwrap().complete().unwrap()
}

/// The requests arrive at one moment, so whether they crowd each other does not depend on this thread's timing.
fn together(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Completion> {
    engine.submit_all(requests).unwrap().into_iter().map(|reply| reply.complete().unwrap()).collect()
}

fn tokens_together(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Token>> {
    together(engine, requests).into_iter().map(|reply| reply.tokens).collect()
}

fn gpu() -> lockstep_wgpu::Gpu {
    lockstep_wgpu::Gpu::all()
        .into_iter()
        .next()
        .expect("this test needs a GPU or lavapipe; scripts/test installs lavapipe")
}

fn cuda() -> lockstep_cuda::Cuda {
    let first = lockstep_cuda::Cuda::all().and_then(|gpus| gpus.into_iter().next().expect("the driver has no GPU"));
    first.unwrap_or_else(|missing| panic!("this test needs an NVIDIA GPU or scripts/with-cuda-sim: {missing}"))
}
