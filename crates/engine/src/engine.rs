//! A loaded model.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use lockstep_core::adapter::Adapter;
use lockstep_text::Decoder;

use crate::{
    DeviceInfo, EngineBuilder, Error, ErrorKind, KvCacheDtype, Replay, Reply, Request, Sampling, Scheduler,
    Speculative, Stats,
    prepare::{MAX_REPLIES, Prepared, Preparer, reply_count},
    queue::{Place, Queue},
    stream::{Extent, Stream},
    work::Work,
    worker::Worker,
};

/// A model loaded on a device. Clones share it, and it is freed with the last clone and the last [`Reply`].
#[derive(Clone)]
pub struct Engine {
    pub(crate) info: Arc<EngineInfo>,
    pub(crate) preparer: Arc<Preparer>,
    pub(crate) adapter: Option<Arc<Adapter>>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) work: Work,
    pub(crate) worker: Arc<Worker>,
}

/// What an engine loaded, and the sizes that it settled on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EngineInfo {
    /// The model, as it was named.
    pub model: String,
    /// Its [adapter](Engine::with_adapter), likewise.
    pub adapter: Option<String>,
    /// Where it runs.
    pub device: DeviceInfo,
    /// Why there, as a clause to follow "because".
    pub device_reason: String,
    /// If the engine is [exact](EngineBuilder::exact), a name for its weights and adapter, its cache's type and the version of its
    /// arithmetic. Engines with the same one give the same bits.
    pub fingerprint: Option<String>,
    /// Token ids are below this.
    pub vocab_size: usize,
    /// The most tokens in a prompt and its reply together.
    pub max_model_len: usize,
    /// The most requests worked on at once.
    pub max_num_seqs: usize,
    /// The most tokens in one step.
    pub max_num_batched_tokens: usize,
    /// Tokens that the KV cache holds, over all requests.
    pub kv_cache_tokens: usize,
    /// States that the cache holds for recurrent layers, if the model has any.
    pub recurrent_states: usize,
    /// What it keeps them in.
    pub kv_cache_dtype: KvCacheDtype,
    /// The KV cache's size for each token.
    pub kv_bytes_per_token: u64,
    /// The size of the weights.
    pub weight_bytes: u64,
    /// How prompts share a step with running streams.
    pub scheduler: Scheduler,
    /// The gap between a stream's tokens that [`Scheduler::Slai`] keeps within.
    pub tbt_deadline: Duration,
    /// Where guesses come from, if anywhere.
    pub speculative: Option<Speculative>,
    /// The most [images](crate::Image) that a request may have, which is 0 for a model that reads none.
    pub max_images: usize,
    /// Whether a prompt is a source to answer, as T5's is, and not a text to continue.
    pub is_encoder_decoder: bool,
    /// The numbers in an [embedding](Engine::embed), if that is what the model makes. It then generates nothing.
    pub embedding_size: Option<usize>,
    /// Whether the model takes [`Request::chat`].
    pub has_chat_template: bool,
    /// How its template has tools called, such as `hermes`, or `generic` if Lockstep's own prompt is used.
    pub tool_format: Option<&'static str>,
    /// What requests fall back on: the engine's own defaults, then the checkpoint's.
    pub default_sampling: Sampling,
}

impl Engine {
    /// Starts loading `model`: a folder in transformers' format, a GGUF file, or a Hugging Face id such as `owner/name`
    /// or, for one of a repository's GGUF files, `owner/name:Q4_K_M`.
    ///
    /// For measuring speed with no download, names such as `random:llama-3.1-8b` and `random:tiny` stand for shapes
    /// with seeded random weights.
    pub fn builder(model: impl AsRef<Path>) -> EngineBuilder {
        EngineBuilder::new(model.as_ref())
    }

    /// Checks and tokenizes a request, on this thread, and queues it.
    pub fn submit(&self, request: Request) -> Result<Reply, Error> {
        Ok(self.submit_choices(alone(request)?, 1)?.remove(0))
    }

    /// Checks up to 2,048 requests of one prompt each, on this thread, and queues them at one moment. If any is
    /// refused, or the queue has no room for them all or their images, none is queued.
    ///
    /// The replies are in the same order, and each ends or fails by itself. Timeouts count from the call.
    pub fn submit_all(&self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Reply>, Error> {
        let (arrival, requests) = (self.worker.now(), Vec::from_iter(requests.into_iter().take(MAX_REPLIES + 1)));
        if requests.len() > MAX_REPLIES {
            let message = format!("there are over {MAX_REPLIES} requests; submit them in parts");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let places = self.queue.take(requests.len())?;
        let mut prepared = Vec::new();
        for (index, request) in requests.into_iter().enumerate() {
            let one = alone(request).and_then(|request| self.preparer.prepare(request, 1, arrival));
            prepared.extend(one.map_err(|error| error.within(format_args!("requests[{index}]")))?);
        }
        self.start(prepared, places, arrival)
    }

    /// Queues `n` replies, from 1 to 128, to each prompt of a request. They share their prompt's work and memory. Those
    /// to the first prompt come first, and there may be 2,048 in all.
    ///
    /// A prompt's replies have consecutive seeds, and each is what the prompt would get alone with that seed.
    pub fn submit_choices(&self, request: Request, n: usize) -> Result<Vec<Reply>, Error> {
        let arrival = self.worker.now();
        let places = self.queue.take(reply_count(request.prompt.count(), n)?)?;
        self.start(self.preparer.prepare(request, n, arrival)?, places, arrival)
    }

    /// For an embedding model: queues each text or list of tokens in the request. Each reply has one
    /// [`Event::Embedding`](crate::Event::Embedding), which [`Reply::complete`] also returns.
    pub fn embed(&self, request: Request) -> Result<Vec<Reply>, Error> {
        let arrival = self.worker.now();
        let places = self.queue.take(reply_count(request.prompt.count(), 1)?)?;
        self.start(self.preparer.embeddings(request, arrival)?, places, arrival)
    }

    /// Works out in one prefill pass, and not a step for each token, which token the request would choose in each place
    /// of an earlier `reply`. If they all agree with it, it is the reply that the request gets.
    pub fn replay(&self, request: Request, reply: &[u32]) -> Result<Replay, Error> {
        let arrival = self.worker.now();
        let places = self.queue.take(1)?;
        let (prepared, text, is_whole) = self.preparer.replay(alone(request)?, reply, arrival)?;
        Ok(Replay { reply: self.start(vec![prepared], places, arrival)?.remove(0), text, is_whole })
    }

    /// There is a place for each choice.
    fn start(&self, prepared: Vec<Prepared>, places: Vec<Place>, arrival: Duration) -> Result<Vec<Reply>, Error> {
        let (mut places, mut jobs, mut readers) = (places.into_iter(), Vec::new(), Vec::new());
        for Prepared { mut job, prompt, pooling, choices } in prepared {
            job.adapter.clone_from(&self.adapter);
            let extent = Extent { tokens: prompt.len(), positions: job.prompt.len(), pooling };
            let mut streams = Vec::new();
            for (index, (choice, place)) in (0..).zip(choices.into_iter().zip(&mut places)) {
                let (sender, events) = flume::unbounded();
                streams.push(Stream::new(sender, choice, place, extent, arrival));
                readers.push((events, prompt.clone(), job.sampling.seed.wrapping_add(index)));
            }
            jobs.push((job, streams));
        }
        let reply = |((events, prompt, seed), canceller)| Reply {
            events,
            canceller,
            worker: self.worker.clone(),
            prompt,
            seed,
            ended: false,
        };
        Ok(readers.into_iter().zip(self.worker.submit(jobs)?).map(reply).collect())
    }

    /// The token ids that a request's prompt comes to, with its template, tools and images, whether or not they fit the context.
    pub fn prompt_tokens(&self, request: Request) -> Result<Vec<u32>, Error> {
        self.preparer.prompt_tokens(alone(request)?)
    }

    /// What was loaded.
    pub fn info(&self) -> &EngineInfo {
        &self.info
    }

    /// The load as of the latest step.
    pub fn stats(&self) -> Stats {
        self.worker.stats()
    }

    /// The bytes that a decode step must read for `sequences` of `context` tokens each: every matrix that is
    /// multiplied by, once, and each sequence's keys and values.
    pub fn decode_bytes(&self, sequences: usize, context: usize) -> f64 {
        self.work.decode_bytes(sequences, context)
    }

    /// The multiplications and additions, in matrix products and causal attention, from a prompt of `tokens` to the
    /// first token of its reply.
    pub fn prefill_flops(&self, tokens: usize) -> f64 {
        self.work.prefill_flops(tokens)
    }

    /// Whether the engine still takes requests.
    pub fn is_healthy(&self) -> bool {
        self.worker.is_running()
    }

    /// Ends every reply with an error and waits until the device's memory is free, whatever clones there still are.
    pub fn shut_down(&self) {
        self.worker.shut_down();
    }

    /// Waits until the engine has stopped for good, and says why. It works on any runtime.
    pub async fn stopped(&self) -> Error {
        self.worker.stopped().await
    }

    /// The token ids of `text`, with no special token added.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.preparer.tokenizer.encode(text, false).map_err(|cause| Error::invalid("prompt", cause))
    }

    /// The text of some token ids, special tokens included.
    pub fn detokenize(&self, ids: &[u32]) -> String {
        let mut decoder = Decoder::new(self.preparer.tokenizer.clone(), &[], false);
        ids.iter().map(|&id| decoder.push(id)).collect::<String>() + &decoder.finish()
    }

    /// The bytes that one token stands for, which may be part of a character. An unknown id has none.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        self.preparer.tokenizer.token_bytes(id)
    }
}

fn alone(request: Request) -> Result<Request, Error> {
    match request.prompt.count() {
        1 => Ok(request),
        count => Err(Error::invalid("prompt", format!("there are {count} prompts; a batch needs `submit_choices`"))),
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("info", &self.info).finish_non_exhaustive()
    }
}
