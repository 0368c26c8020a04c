//! The settings of an engine. load.rs acts on them.

use std::{
    fmt,
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::Duration,
};

use lockstep_core::adapter::Room;

use crate::{
    Device, Download, KvCacheDtype, Quantization, Sampling, Scheduler, Speculative, adapters, encoder, limits::Wanted,
    scheduling::Scheduling, source::OnDownload, speculative, swap,
};
#[cfg(doc)]
use crate::{Engine, EngineInfo};

/// Settings for an [`Engine`]. Every default fits the model and the device, so any one can be given alone.
#[must_use]
pub struct EngineBuilder {
    pub(crate) model: PathBuf,
    pub(crate) device: Device,
    pub(crate) threads: Option<usize>,
    pub(crate) gpu_memory_utilization: Option<f64>,
    pub(crate) quantization: Option<Quantization>,
    pub(crate) kv_cache_dtype: KvCacheDtype,
    pub(crate) exact: bool,
    pub(crate) wanted: Wanted,
    pub(crate) scheduling: Scheduling,
    pub(crate) speculative: speculative::Wanted,
    pub(crate) room: Room,
    pub(crate) encoder: encoder::Wanted,
    pub(crate) swap: swap::Wanted,
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) max_queued_requests: usize,
    pub(crate) warm_up: bool,
    pub(crate) sampling: Sampling,
    pub(crate) on_download: Box<OnDownload<'static>>,
}

impl EngineBuilder {
    pub(crate) fn new(model: &Path) -> Self {
        EngineBuilder {
            model: model.into(),
            device: Device::Auto,
            threads: None,
            gpu_memory_utilization: None,
            quantization: None,
            kv_cache_dtype: KvCacheDtype::default(),
            exact: false,
            wanted: Wanted::default(),
            scheduling: Scheduling::default(),
            speculative: speculative::Wanted::default(),
            room: Room { slots: 0, rank: adapters::DEFAULT_RANK },
            encoder: encoder::Wanted::default(),
            swap: swap::Wanted::default(),
            request_timeout: None,
            max_queued_requests: usize::MAX,
            warm_up: false,
            sampling: Sampling::default(),
            on_download: Box::new(|_| ControlFlow::Continue(())),
        }
    }

    /// Where to run.
    pub fn device(self, device: Device) -> Self {
        EngineBuilder { device, ..self }
    }

    /// Threads for the CPU backend. The default is one for each physical core.
    pub fn threads(self, threads: usize) -> Self {
        EngineBuilder { threads: Some(threads), ..self }
    }

    /// The share of a CUDA device's memory, above 0 and up to 1, that the engine may take. The KV cache gets what the
    /// weights and scratch leave of it. The default is 0.9.
    pub fn gpu_memory_utilization(self, share: f64) -> Self {
        EngineBuilder { gpu_memory_utilization: Some(share), ..self }
    }

    /// Rounds the weights as they load. A GGUF file that is quantised already is refused.
    pub fn quantization(self, quantization: Quantization) -> Self {
        EngineBuilder { quantization: Some(quantization), ..self }
    }

    /// What the KV cache keeps its numbers in. The default is f16.
    pub fn kv_cache_dtype(self, kv_cache_dtype: KvCacheDtype) -> Self {
        EngineBuilder { kv_cache_dtype, ..self }
    }

    /// Whether every logit, log-probability and seeded reply must have the bits that it has on any other device. Loading
    /// then tests the device, and works out the [`fingerprint`](EngineInfo::fingerprint). The default is that they need
    /// not, which is faster on a GPU.
    pub fn exact(self, exact: bool) -> Self {
        EngineBuilder { exact, ..self }
    }

    /// The most tokens in a prompt and its reply together. The default is the model's own limit, or what the KV cache
    /// holds if that is less.
    pub fn max_model_len(mut self, tokens: usize) -> Self {
        self.wanted.max_model_len = Some(tokens);
        self
    }

    /// The most requests worked on at once. Others wait their turn.
    pub fn max_num_seqs(mut self, sequences: usize) -> Self {
        self.wanted.max_num_seqs = Some(sequences);
        self
    }

    /// The most tokens in one step. Longer prompts are taken in chunks.
    pub fn max_num_batched_tokens(mut self, tokens: usize) -> Self {
        self.wanted.max_num_batched_tokens = Some(tokens);
        self
    }

    /// Tokens that the KV cache holds, over all requests.
    pub fn kv_cache_tokens(mut self, tokens: usize) -> Self {
        self.wanted.kv_cache_tokens = Some(tokens);
        self
    }

    /// For a model with recurrent layers, how many of their states the cache holds. A running request takes two, and the
    /// rest are snapshots for later requests to resume from. The default is three for each request, or as many as take
    /// the memory that the keys and values do if that is fewer, and at least 8.
    pub fn recurrent_states(mut self, states: usize) -> Self {
        self.wanted.recurrent_states = Some(states);
        self
    }

    /// Whether a request may reuse the keys and values of an earlier one with the same start. The default is that it
    /// may. The choices of one request share their prompt in any case.
    pub fn enable_prefix_caching(mut self, enable: bool) -> Self {
        self.scheduling.prefix_caching = enable;
        self
    }

    /// GiB of host memory for what the KV cache evicts: preempted requests and old prefixes. The default is none.
    pub fn swap_space(mut self, gib: f64) -> Self {
        self.swap.host = gib;
        self
    }

    /// A folder for what [`swap_space`](Self::swap_space) has no room for. The file there is private, has no name, and
    /// goes with the engine, or with the process.
    pub fn swap_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.swap.folder = Some(folder.into());
        self
    }

    /// The most GiB in [`swap_dir`](Self::swap_dir). The default is the swap space, or 4 if there is none.
    pub fn swap_dir_space(mut self, gib: f64) -> Self {
        self.swap.disk = Some(gib);
        self
    }

    /// The longest that any request may take. The default is no limit. See [`Request::timeout`](crate::Request::timeout).
    pub fn request_timeout(self, timeout: Duration) -> Self {
        EngineBuilder { request_timeout: Some(timeout), ..self }
    }

    /// Refuses a request as [`Overloaded`](crate::ErrorKind::Overloaded) if it would leave more than this many
    /// unfinished beyond [`max_num_seqs`](Self::max_num_seqs). Each choice counts. The default is no limit.
    pub fn max_queued_requests(self, requests: usize) -> Self {
        EngineBuilder { max_queued_requests: requests, ..self }
    }

    /// Whether loading also runs the model and indexes its vocabulary for grammars, so that the first request is as
    /// fast as any other. The default is that it does not.
    pub fn warm_up(self, warm_up: bool) -> Self {
        EngineBuilder { warm_up, ..self }
    }

    /// The default is [`Scheduler::Fifo`], unless a [`tbt_deadline`](Self::tbt_deadline) is given.
    pub fn scheduler(mut self, scheduler: Scheduler) -> Self {
        self.scheduling.scheduler = Some(scheduler);
        self
    }

    /// The longest that a stream should wait between tokens under [`Scheduler::Slai`]. The default is 100 ms.
    pub fn tbt_deadline(mut self, deadline: Duration) -> Self {
        self.scheduling.tbt_deadline = Some(deadline);
        self
    }

    /// How long, up to 10 s, an idle engine may wait for the rest of a burst, so as to start it in one step. It stops
    /// waiting when a step is full, or when nothing has come for a quarter of the window or for 50 ms.
    pub fn admission_window(mut self, window: Duration) -> Self {
        self.scheduling.admission_window = window;
        self
    }

    /// Whether a step is planned and started while the one before is running. The default is that it is.
    pub fn overlap(mut self, overlap: bool) -> Self {
        self.scheduling.overlap = overlap;
        self
    }

    /// Guesses a stream's next few tokens, and checks them all in one step. No reply changes. The default is not to.
    pub fn speculative(mut self, method: Speculative) -> Self {
        self.speculative.method = Some(method);
        self
    }

    /// The model for [`Speculative::Draft`], which this alone asks for. It is named as the engine's own is, and runs on
    /// the same device.
    pub fn draft_model(mut self, model: impl Into<PathBuf>) -> Self {
        self.speculative.model = Some(model.into());
        self
    }

    /// The layers, counted from 0, for [`Speculative::SkipLayers`], which this alone asks for. The default is every
    /// other one, but for the first and the last eighth.
    pub fn draft_skip_layers(mut self, layers: impl IntoIterator<Item = usize>) -> Self {
        self.speculative.skipped = Some(layers.into_iter().collect());
        self
    }

    /// Guesses for each stream in each step that has room, from 1 to 32. The default is as many as are measured to pay,
    /// which may be none.
    pub fn num_speculative_tokens(mut self, tokens: usize) -> Self {
        self.speculative.tokens = Some(tokens);
        self
    }

    /// Makes room on the device for this many [adapters](Engine::with_adapter) at once, up to 256. There may be any
    /// number more, whose requests wait their turn. The default is none.
    pub fn max_loras(mut self, adapters: usize) -> Self {
        self.room.slots = adapters;
        self
    }

    /// The greatest rank that an adapter may have, up to 512. The default is 64. It changes no reply.
    pub fn max_lora_rank(mut self, rank: usize) -> Self {
        self.room.rank = rank;
        self
    }

    /// The most [images](crate::Image) in one request, where each frame of a video counts. The default is 32. With 0, a
    /// model's vision tower is not loaded.
    pub fn max_images(mut self, images: usize) -> Self {
        self.encoder.max_images = images;
        self
    }

    /// For a model that takes images at their own size, as Qwen3.5 does: one that would make more tokens than this is
    /// scaled down. The default is 4,096.
    pub fn max_image_tokens(mut self, tokens: usize) -> Self {
        self.encoder.max_image_tokens = tokens;
        self
    }

    /// The most patches or tokens that the encoder takes at once, unless a single input has more. The default is 8,192.
    /// It changes no reply.
    pub fn encoder_batch_tokens(mut self, tokens: usize) -> Self {
        self.encoder.batch_tokens = Some(tokens);
        self
    }

    /// GiB of host memory for what the encoder has made of recent images and sources. The default is 0.25.
    pub fn encoder_cache_space(mut self, gib: f64) -> Self {
        self.encoder.cache_gib = gib;
        self
    }

    /// What requests fall back on, ahead of the checkpoint's `generation_config.json`.
    pub fn default_sampling(self, sampling: Sampling) -> Self {
        EngineBuilder { sampling, ..self }
    }

    /// Reports progress if the model must be downloaded. Returning `Break` stops the download, which the next load
    /// resumes.
    pub fn on_download(self, report: impl FnMut(Download<'_>) -> ControlFlow<()> + Send + 'static) -> Self {
        EngineBuilder { on_download: Box::new(report), ..self }
    }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder")
            .field("model", &self.model)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
