//! A loaded model.

use std::{fmt, path::Path, sync::Arc};

use lockstep_core::PAGE_TOKENS;
use lockstep_text::Decoder;

use crate::{
    DeviceInfo, EngineBuilder, Error, Reply, Request, Sampling, prepare::Preparer, stream::Stream, work::Work,
    worker::Worker,
};

/// A model loaded on a device. Clones share it, and it is freed with the last clone and the last [`Reply`].
#[derive(Clone)]
pub struct Engine {
    pub(crate) info: Arc<EngineInfo>,
    pub(crate) preparer: Arc<Preparer>,
    pub(crate) work: Work,
    pub(crate) worker: Arc<Worker>,
}

/// What an engine loaded, and the sizes that it settled on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EngineInfo {
    /// The model, as it was named.
    pub model: String,
    /// Where it runs.
    pub device: DeviceInfo,
    /// Why there, as a clause to follow "because".
    pub device_reason: String,
    /// Token ids are below this.
    pub vocab_size: usize,
    /// The most tokens in a prompt and its reply together.
    pub max_model_len: usize,
    /// Tokens that the KV cache holds, over all requests.
    pub kv_cache_tokens: usize,
    /// The KV cache's size for each token.
    pub kv_bytes_per_token: u64,
    /// The size of the weights.
    pub weight_bytes: u64,
    /// Whether the model takes [`Request::chat`].
    pub has_chat_template: bool,
    /// What requests fall back on: the engine's own defaults, then the checkpoint's.
    pub default_sampling: Sampling,
}

/// How busy an engine is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests being worked on.
    pub running: usize,
    /// Requests waiting for room.
    pub waiting: usize,
    /// Tokens of the KV cache that requests hold, in whole pages.
    pub kv_cache_tokens_used: usize,
    /// Times that a request has given up its place in the cache, to be recomputed later.
    pub preemptions: u64,
}

impl Engine {
    /// Starts loading `model`: a folder in transformers' format, or a Hugging Face id such as `owner/name`.
    ///
    /// For measuring speed with no download, `random:llama-3.1-8b`, `random:llama-3.2-1b` and `random:tiny` name
    /// shapes with seeded random weights.
    pub fn builder(model: impl AsRef<Path>) -> EngineBuilder {
        EngineBuilder::new(model.as_ref())
    }

    /// Checks and tokenizes a request, on this thread, and queues it.
    pub fn submit(&self, request: Request) -> Result<Reply, Error> {
        let (job, text) = self.preparer.prepare(request)?;
        let (prompt, seed): (Vec<_>, _) = (job.prompt.iter().map(|token| token.0).collect(), job.sampling.seed);
        let (sender, events) = flume::unbounded();
        let canceller =
            self.worker.submit(job, Stream { events: sender, text, prompt_tokens: prompt.len(), generated: 0 })?;
        Ok(Reply { events, canceller, _worker: self.worker.clone(), prompt, seed, ended: false })
    }

    /// What was loaded.
    pub fn info(&self) -> &EngineInfo {
        &self.info
    }

    /// The load as of the latest step.
    pub fn stats(&self) -> Stats {
        let load = self.worker.load();
        Stats {
            running: load.running,
            waiting: load.waiting,
            kv_cache_tokens_used: load.pages_in_use * PAGE_TOKENS,
            preemptions: load.preemptions,
        }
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

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("info", &self.info).finish_non_exhaustive()
    }
}
