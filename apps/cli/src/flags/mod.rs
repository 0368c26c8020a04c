//! The flags that several commands share, and loading an engine from them. The library checks their ranges.

mod adapters;
mod beams;
mod encoder;
mod reply;
mod sampling;
mod scheduling;
mod speculation;

use std::path::{Path, PathBuf};

use adapters::AdapterFlags;
pub use adapters::adapted;
pub use beams::BeamFlags;
use clap::Args;
use encoder::EncoderFlags;
use lockstep::{Device, Engine, EngineBuilder, KvCacheDtype, Quantization, Request, Sampling};
pub use reply::ReplyFlags;
pub use sampling::SamplingFlags;
use scheduling::SchedulingFlags;
use speculation::SpeculationFlags;

use crate::{Error, output, progress::Progress};

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// A Hugging Face id (owner/name or owner/name:QUANT), a folder, a GGUF file, or a shape such as random:llama-3.1-8b
    #[arg(help_heading = None)]
    pub model: PathBuf,
    /// Where to run: auto, cpu, wgpu[:N] or cuda[:N]
    #[arg(long, default_value_t)]
    device: Device,
    /// Threads on the CPU [default: one for each physical core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Give the bits that every other device gives, or refuse the device
    #[arg(long)]
    pub exact: bool,
    /// Round the weights as they load: q8_0 or q4_0 [default: keep them as they are stored]
    #[arg(long, short = 'q', value_name = "FORMAT")]
    pub quantization: Option<Quantization>,
    /// What the KV cache is kept in: f16, q8 or q4
    #[arg(long, value_name = "TYPE", default_value_t)]
    kv_cache_dtype: KvCacheDtype,
    /// The most tokens in a prompt and its reply together [default: the model's limit, or what the KV cache holds]
    #[arg(long, value_name = "N")]
    max_model_len: Option<usize>,
    /// The most requests worked on at once
    #[arg(long, value_name = "N")]
    max_num_seqs: Option<usize>,
    /// The most tokens in one step
    #[arg(long, value_name = "N")]
    max_num_batched_tokens: Option<usize>,
    /// Tokens that the KV cache holds, over all requests [default: fitted to the memory]
    #[arg(long, value_name = "N")]
    kv_cache_tokens: Option<usize>,
    /// States that the cache holds for a model with recurrent layers; a running request takes two [default: fits the memory]
    #[arg(long, value_name = "N")]
    recurrent_states: Option<usize>,
    /// The share of a CUDA device's memory to take; the KV cache gets what the weights leave [default: 0.9]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub gpu_memory_utilization: Option<f64>,
    #[command(flatten)]
    pub scheduling: SchedulingFlags,
    #[command(flatten)]
    speculation: SpeculationFlags,
    #[command(flatten)]
    pub adapters: AdapterFlags,
    #[command(flatten)]
    pub encoder: EncoderFlags,
}

impl EngineFlags {
    /// Loads the model, downloading it if need be, and says where it runs.
    pub fn load(&self, sampling: Sampling) -> Result<Engine, Error> {
        let adapter = self.adapters.only()?;
        adapted(load(self.builder(&self.model).default_sampling(sampling))?, adapter)
    }

    pub fn builder(&self, model: &Path) -> EngineBuilder {
        let mut progress = Progress::default();
        let builder = Engine::builder(model)
            .device(self.device)
            .exact(self.exact)
            .on_download(move |download| progress.download(download))
            .kv_cache_dtype(self.kv_cache_dtype)
            .given(self.quantization, EngineBuilder::quantization)
            .given(self.threads, EngineBuilder::threads)
            .given(self.max_model_len, EngineBuilder::max_model_len)
            .given(self.max_num_seqs, EngineBuilder::max_num_seqs)
            .given(self.max_num_batched_tokens, EngineBuilder::max_num_batched_tokens)
            .given(self.kv_cache_tokens, EngineBuilder::kv_cache_tokens)
            .given(self.recurrent_states, EngineBuilder::recurrent_states)
            .given(self.gpu_memory_utilization, EngineBuilder::gpu_memory_utilization);
        self.adapters.apply(self.speculation.apply(self.scheduling.apply(self.encoder.apply(builder))))
    }
}

/// Loads an engine, and says where it runs.
pub fn load(builder: EngineBuilder) -> Result<Engine, Error> {
    let engine = builder.load()?;
    let (device, reason) = (&engine.info().device, &engine.info().device_reason);
    output::note(format_args!("Running on {} ({}) because {reason}", device.device, device.name));
    Ok(engine)
}

pub trait Given: Sized {
    /// Calls a builder's method if its flag was given.
    fn given<T>(self, value: Option<T>, set: fn(Self, T) -> Self) -> Self {
        value.into_iter().fold(self, set)
    }
}

impl Given for EngineBuilder {}
impl Given for Request {}
