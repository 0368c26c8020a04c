//! What an engine is doing and has done. Times are taken as tokens are made, so a slow reader does not show in them.

use std::time::Duration;

use lockstep_core::{PAGE_TOKENS, scheduler::Load};

use crate::FinishReason;

// vLLM's bounds, so that a dashboard can add up a fleet that has both engines.
const FIRST_TOKEN: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
    160.0, 640.0, 2560.0,
];
const BETWEEN_TOKENS: &[f64] =
    &[0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0];
const WHOLE_REQUEST: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0, 960.0,
    1920.0, 7680.0,
];

/// How busy an engine is, and its totals since it was loaded. Each choice of a request counts as a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests being worked on.
    pub running: usize,
    /// Requests waiting for room, preempted ones included.
    pub waiting: usize,
    /// Tokens of the KV cache that requests hold, in whole pages.
    pub kv_cache_tokens_used: usize,
    /// Tokens of the KV cache that nobody holds, kept in case their prefix comes again.
    pub kv_cache_tokens_idle: usize,
    /// Times that a request has given up its place in the cache, whether it then came back from swap or not.
    pub preemptions: u64,
    /// Tokens in the prompts that have been finished, cached ones included.
    pub prompt_tokens: u64,
    /// Tokens generated.
    pub generated_tokens: u64,
    /// Prompt tokens looked up in the prefix cache.
    pub prefix_cache_queries: u64,
    /// Those that were found, on the device or in swap.
    pub prefix_cache_hits: u64,
    /// Tokens whose keys and values came back from swap.
    pub swapped_in_tokens: u64,
    /// Times that a request has had guesses in a step.
    pub drafts: u64,
    /// Those guesses.
    pub draft_tokens: u64,
    /// Those that were right, and so saved a step.
    pub accepted_draft_tokens: u64,
    /// Tiles of images, sources and texts to embed that the encoder has finished.
    pub encoded_inputs: u64,
    /// The batches that they were in.
    pub encoder_batches: u64,
    /// Inputs that it was spared by its own cache. One that the prefix cache covers is not counted.
    pub encoder_cache_hits: u64,
    /// Reads and writes of the swap file that failed, or gave back a damaged page.
    pub swap_errors: u64,
    /// Times that the device has failed.
    pub device_faults: u64,
    /// From submitting a request to its first place in a step.
    pub queue_time: Histogram,
    /// From submitting a request to its first token.
    pub time_to_first_token: Histogram,
    /// From one token of a reply to the next.
    pub time_between_tokens: Histogram,
    /// From submitting a request to its finish.
    pub request_time: Histogram,
    finishes: Vec<(FinishReason, u64)>,
}

impl Stats {
    /// Requests that have finished for this reason.
    pub fn finished(&self, reason: FinishReason) -> u64 {
        self.finishes.iter().find(|&&(known, _)| known == reason).map_or(0, |&(_, count)| count)
    }

    pub(crate) fn new() -> Self {
        Stats {
            running: 0,
            waiting: 0,
            kv_cache_tokens_used: 0,
            kv_cache_tokens_idle: 0,
            preemptions: 0,
            prompt_tokens: 0,
            generated_tokens: 0,
            prefix_cache_queries: 0,
            prefix_cache_hits: 0,
            swapped_in_tokens: 0,
            drafts: 0,
            draft_tokens: 0,
            accepted_draft_tokens: 0,
            encoded_inputs: 0,
            encoder_batches: 0,
            encoder_cache_hits: 0,
            swap_errors: 0,
            device_faults: 0,
            queue_time: Histogram::new(WHOLE_REQUEST),
            time_to_first_token: Histogram::new(FIRST_TOKEN),
            time_between_tokens: Histogram::new(BETWEEN_TOKENS),
            request_time: Histogram::new(WHOLE_REQUEST),
            finishes: Vec::new(),
        }
    }

    pub(crate) fn set_load(&mut self, load: Load) {
        (self.running, self.waiting) = (load.running, load.waiting);
        self.kv_cache_tokens_used = load.pages_in_use * PAGE_TOKENS;
        self.kv_cache_tokens_idle = load.pages_idle * PAGE_TOKENS;
        (self.preemptions, self.swapped_in_tokens) = (load.preemptions, load.swapped_in_tokens);
        (self.drafts, self.draft_tokens, self.accepted_draft_tokens) =
            (load.drafts, load.draft_tokens, load.accepted_tokens);
        (self.encoded_inputs, self.encoder_batches) = (load.encoded_inputs, load.encoder_batches);
        self.encoder_cache_hits = load.encoder_cache_hits;
        (self.prefix_cache_queries, self.prefix_cache_hits) = (load.prefix_cache_queries, load.prefix_cache_hits);
    }

    pub(crate) fn count_finish(&mut self, reason: FinishReason, took: Duration) {
        self.request_time.observe(took);
        match self.finishes.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, count)) => *count += 1,
            None => self.finishes.push((reason, 1)),
        }
    }
}

/// A distribution of times, in the form that Prometheus takes.
#[derive(Clone, Debug)]
pub struct Histogram {
    bounds: &'static [f64],
    /// One more than there are bounds.
    counts: Vec<u64>,
    sum: Duration,
}

impl Histogram {
    /// Rising bounds in seconds, the last of them infinite, each with how many times were at most that.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let totals = self.counts.iter().scan(0, |total, count| {
            *total += count;
            Some(*total)
        });
        self.bounds.iter().copied().chain([f64::INFINITY]).zip(totals)
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    fn new(bounds: &'static [f64]) -> Self {
        Histogram { bounds, counts: vec![0; bounds.len() + 1], sum: Duration::ZERO }
    }

    pub(crate) fn observe(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.counts[self.bounds.partition_point(|&bound| bound < seconds)] += 1;
        self.sum += time;
    }
}
