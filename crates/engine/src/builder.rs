//! Loading an engine.

use std::{
    fmt,
    num::NonZeroUsize,
    ops::ControlFlow,
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use lockstep_core::{Capacity, Limits, PAGE_TOKENS, Program, StateKind, TokenId, scheduler};
use lockstep_models::Generation;
use lockstep_text::{Chat, Grammars};

use crate::{
    Device, Download, Engine, EngineInfo, Error, KvCacheDtype, Profiler, Quantization, Sampling, Scheduler,
    device::{self, Chosen},
    limits::{self, Needs, Wanted},
    precision::precision,
    prepare::Preparer,
    queue::Queue,
    scheduling::{Scheduling, spare_memory},
    source::{OnDownload, Source},
    swap,
    warm_up::warm_up,
    work::Work,
    worker::{Loader, Worker},
};

const MAX_THREADS: usize = 1024;

/// Settings for an [`Engine`]. Every default fits the model and the device, so any one can be given alone.
#[must_use]
pub struct EngineBuilder {
    model: PathBuf,
    device: Device,
    threads: Option<usize>,
    gpu_memory_utilization: Option<f64>,
    quantization: Option<Quantization>,
    kv_cache_dtype: KvCacheDtype,
    exact: bool,
    wanted: Wanted,
    scheduling: Scheduling,
    swap: swap::Wanted,
    request_timeout: Option<Duration>,
    max_queued_requests: usize,
    warm_up: bool,
    sampling: Sampling,
    on_download: Box<OnDownload<'static>>,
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

    /// What requests fall back on, ahead of the checkpoint's `generation_config.json`.
    pub fn default_sampling(self, sampling: Sampling) -> Self {
        EngineBuilder { sampling, ..self }
    }

    /// Reports progress if the model must be downloaded. Returning `Break` stops the download, which the next load
    /// resumes.
    pub fn on_download(self, report: impl FnMut(Download<'_>) -> ControlFlow<()> + Send + 'static) -> Self {
        EngineBuilder { on_download: Box::new(report), ..self }
    }

    /// Downloads the model unless it is on disk or already cached, and loads it.
    pub fn load(mut self) -> Result<Engine, Error> {
        self.sampling.check().map_err(Error::in_settings)?;
        self.scheduling.check()?;
        if self.request_timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Error::settings("the request timeout is 0, which would end every request at once"));
        }
        let path = self.model.clone();
        let Fitted { chosen, source, generation, fingerprint, program, capacity, limits, sequences } =
            self.fit(&path)?;
        let sampling = self.sampling.or(suggested_sampling(&generation));
        sampling.check().map_err(|cause| {
            Error::model(format!(
                "in the generation_config.json or general.sampling keys of {}, {cause}",
                path.display()
            ))
        })?;
        let (vocabulary, weight_bytes, logits) =
            (program.vocabulary(), program.weight_bytes(), program[program.logits()].width);
        let (work, tiers) = (Work::of(&program), self.swap.open(&capacity.page_bytes.0, lockstep_cpu::free_memory())?);
        let mut settings = self.scheduling.settings(limits, program.retentions(), sequences, work.attention_parity());
        settings.swap = tiers.is_some();
        let kv_cache_tokens = settings.groups[0].pages * PAGE_TOKENS;
        if chosen.info.device == Device::Cpu && self.wanted.kv_cache_tokens.is_none() {
            spare_memory(&mut settings);
        }

        // The tokenizer takes about as long to read as a small model does to pack.
        let (worker, text) = thread::scope(|scope| {
            let text = scope.spawn(|| {
                source.text(vocabulary).map(|(tokenizer, template)| (Arc::new(tokenizer), template.map(Chat::new)))
            });
            let loader = Loader::new(limits.pages, move || {
                let mut executor = chosen.backend.load(&program, limits)?;
                if self.warm_up {
                    warm_up(&mut *executor, &limits)?;
                }
                Ok(executor)
            });
            let worker = Worker::start(scheduler::Scheduler::new(settings), loader, tiers);
            (worker, text.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let (tokenizer, chat) = text.map_err(Error::model)?;

        let info = EngineInfo {
            model: self.model.display().to_string(),
            device: chosen.info,
            device_reason: chosen.reason,
            fingerprint,
            vocab_size: vocabulary,
            max_model_len: limits.context,
            max_num_seqs: sequences,
            max_num_batched_tokens: limits.step_tokens,
            kv_cache_tokens,
            recurrent_states: limits.pages[StateKind::Recurrent],
            kv_cache_dtype: self.kv_cache_dtype,
            kv_bytes_per_token: limits.pages.bytes(&capacity.page_bytes) / kv_cache_tokens as u64,
            weight_bytes,
            scheduler: self.scheduling.scheduler(),
            tbt_deadline: self.scheduling.tbt_deadline(),
            has_chat_template: chat.is_some(),
            tool_format: chat.as_ref().map(|chat| chat.dialect().tool_format()),
            default_sampling: sampling,
        };
        let eos = generation.eos_tokens.into_iter().chain(tokenizer.eos_token_id());
        let eos: Vec<_> = eos.filter(|&token| (token as usize) < vocabulary).collect();

        let markers = tokenizer.special_ids(chat.iter().flat_map(|chat| chat.dialect().markers()));
        let preparer = Preparer {
            eos_tokens: eos.iter().copied().map(TokenId).collect(),
            grammars: Grammars::new(tokenizer.clone(), logits, eos, markers.clone()),
            tokenizer,
            chat,
            markers,
            sampling,
            vocabulary,
            logits,
            context: limits.context,
            timeout: self.request_timeout,
        };
        if self.warm_up {
            preparer.grammars.warm_up();
        }
        let queue = Queue::new(sequences.saturating_add(self.max_queued_requests));
        Ok(Engine { info: Arc::new(info), preparer: Arc::new(preparer), queue, work, worker: Arc::new(worker?) })
    }

    /// Loads the model to time its ops, and not to serve requests.
    pub fn profiler(mut self) -> Result<Profiler, Error> {
        let Fitted { chosen, program, limits, .. } = self.fit(&self.model.clone())?;
        Ok(Profiler { executor: chosen.backend.load(&program, limits).map_err(Error::device)?, program, limits })
    }

    fn fit<'a>(&mut self, model: &'a Path) -> Result<Fitted<'a>, Error> {
        let threads = self.threads.map(checked_threads).transpose()?;
        let utilization = self.gpu_memory_utilization.map(checked_utilization).transpose()?;
        let precision = precision(self.quantization, self.kv_cache_dtype);
        let exact = self.exact.then_some(precision.cache);
        let chosen = device::choose(self.device, device::Settings { threads, utilization, exact })?;
        let source = Source::find(model, &mut self.on_download)?;
        let model = source.model(precision).map_err(Error::model)?;
        let threads = threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
        let fingerprint = self.exact.then(|| model.graph.fingerprint(threads));
        let program = model.graph.lower(chosen.backend.fusions()).map_err(Error::model)?;
        let capacity = chosen.backend.capacity(&program);
        let scratch_bytes = &|limits: &_| chosen.backend.scratch_bytes(&program, limits);
        let (limits, sequences) = limits::fit(
            self.wanted,
            &Needs { context: model.context, retentions: program.retentions(), scratch_bytes },
            &capacity,
        )?;
        Ok(Fitted { chosen, source, generation: model.generation, fingerprint, program, capacity, limits, sequences })
    }
}

/// A model and the sizes that it will have on a device, before any weight is packed.
struct Fitted<'a> {
    chosen: Chosen,
    source: Source<'a>,
    generation: Generation,
    fingerprint: Option<String>,
    program: Program,
    capacity: Capacity,
    limits: Limits,
    sequences: usize,
}

pub(crate) fn checked_threads(threads: usize) -> Result<NonZeroUsize, Error> {
    NonZeroUsize::new(threads)
        .filter(|_| threads <= MAX_THREADS)
        .ok_or_else(|| Error::settings(format!("--threads is {threads}, and must be from 1 to {MAX_THREADS}")))
}

fn checked_utilization(share: f64) -> Result<f64, Error> {
    if share > 0.0 && share <= 1.0 {
        return Ok(share);
    }
    Err(Error::settings(format!("--gpu-memory-utilization is {share}, and must be above 0 and at most 1")))
}

fn suggested_sampling(generation: &Generation) -> Sampling {
    let Generation { temperature, top_k, top_p, min_p, repetition_penalty, .. } = *generation;
    Sampling { temperature, top_k, top_p, min_p, repetition_penalty, ..Sampling::default() }
}

impl fmt::Debug for EngineBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EngineBuilder")
            .field("model", &self.model)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
