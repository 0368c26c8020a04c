//! The flags that several commands share, and loading an engine from them. The library checks their ranges.

use std::path::PathBuf;

use clap::Args;
use lockstep::{Device, Engine, EngineBuilder, Sampling};

use crate::{Error, output, progress::Progress};

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// A Hugging Face id (owner/name or owner/name@revision), a folder, or a shape such as random:llama-3.1-8b
    #[arg(help_heading = None)]
    model: PathBuf,
    /// Where to run: auto, cpu, wgpu[:N] or cuda[:N]
    #[arg(long, default_value_t)]
    device: Device,
    /// Threads on the CPU [default: one for each physical core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// The most tokens in a prompt and its reply together [default: the model's limit, or what the KV cache holds]
    #[arg(long, value_name = "N")]
    max_model_len: Option<usize>,
    /// The most requests worked on at once
    #[arg(long, value_name = "N")]
    pub max_num_seqs: Option<usize>,
    /// The most tokens in one step
    #[arg(long, value_name = "N")]
    pub max_num_batched_tokens: Option<usize>,
    /// Tokens that the KV cache holds, over all requests [default: fitted to the memory]
    #[arg(long, value_name = "N")]
    kv_cache_tokens: Option<usize>,
    /// The share of a CUDA device's memory to take; the KV cache gets what the weights leave [default: 0.9]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    gpu_memory_utilization: Option<f64>,
}

impl EngineFlags {
    /// Loads the model, downloading it if need be, and says where it runs.
    pub fn load(&self, sampling: Sampling) -> Result<Engine, Error> {
        let mut progress = Progress::default();
        let builder = Engine::builder(&self.model).device(self.device).default_sampling(sampling);
        let mut builder = builder.on_download(move |download| progress.show(download));
        let sizes = [
            (self.threads, EngineBuilder::threads as fn(_, _) -> _),
            (self.max_model_len, EngineBuilder::max_model_len),
            (self.max_num_seqs, EngineBuilder::max_num_seqs),
            (self.max_num_batched_tokens, EngineBuilder::max_num_batched_tokens),
            (self.kv_cache_tokens, EngineBuilder::kv_cache_tokens),
        ];
        for (given, set) in sizes {
            if let Some(size) = given {
                builder = set(builder, size);
            }
        }
        if let Some(share) = self.gpu_memory_utilization {
            builder = builder.gpu_memory_utilization(share);
        }
        let engine = builder.load()?;
        let (device, reason) = (&engine.info().device, &engine.info().device_reason);
        output::note(format_args!("Running on {} ({}) because {reason}", device.device, device.name));
        Ok(engine)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Sampling (the defaults come from the model's generation_config.json)")]
pub struct SamplingFlags {
    /// Divides the logits; 0 always takes the best token
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<u32>,
    /// Keep the fewest tokens that hold this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep tokens at least this likely, relative to the likeliest
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Above 1, makes tokens of the prompt and the reply less likely
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// Subtracted from the logit of each token already in the reply
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Subtracted from a token's logit for each time that it is in the reply
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
}

impl SamplingFlags {
    pub fn sampling(&self) -> Sampling {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temperature;
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling.repetition_penalty = self.repetition_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling
    }
}
