//! Times workloads on seeded random prompts.
//!
//! Streams that are submitted together may start some steps apart, so the youngest one is the clock. The scheduler
//! serves the oldest first: once the youngest has its first token, every prompt is done, and each of its later tokens
//! marks a step with one token of every stream. The older streams have no limit, so that they outlast it, and a run
//! counts only if they did.

use std::{num::NonZeroUsize, time::Instant};

use lockstep::{Engine, Event, FinishReason, Reply, Request};

use super::{roofline::Demand, workload::Workload};
use crate::Error;

const SEED: u64 = 1;
const SHORT_PROMPT: usize = 8;

pub enum Outcome {
    /// Tokens a second in each timed run, and what each token takes.
    Measured(Vec<f64>, Demand),
    Skipped(String),
}

/// No two have a page in common, so the prefix cache helps none of them.
pub struct Prompts {
    random: fastrand::Rng,
    vocabulary: u32,
}

impl Prompts {
    pub fn new(engine: &Engine) -> Self {
        Prompts { random: fastrand::Rng::with_seed(SEED), vocabulary: engine.info().vocab_size as u32 }
    }

    pub fn request(&mut self, tokens: usize) -> Request {
        Request::tokens((0..tokens).map(|_| self.random.u32(..self.vocabulary))).ignore_eos(true)
    }
}

pub struct Meter<'a> {
    engine: &'a Engine,
    prompts: Prompts,
    peak_kv_tokens: usize,
}

impl<'a> Meter<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Meter { engine, prompts: Prompts::new(engine), peak_kv_tokens: 0 }
    }

    pub fn peak_kv_tokens(&self) -> usize {
        self.peak_kv_tokens
    }

    /// Waits for one token after a short prompt.
    pub fn first_token(&mut self) -> Result<(), Error> {
        let prompt = SHORT_PROMPT.min(self.engine.info().max_model_len - 1).max(1);
        self.engine.submit(self.prompts.request(prompt).max_tokens(1))?.complete()?;
        Ok(())
    }

    pub fn measure(&mut self, workload: Workload, repeats: NonZeroUsize) -> Result<Outcome, Error> {
        let mut rates = Vec::new();
        for _ in 0..=repeats.get() {
            let Some(rate) = self.run(workload)? else {
                return Ok(Outcome::Skipped(
                    "the context, the KV cache or the timeout is too small to keep every stream going".into(),
                ));
            };
            rates.push(rate);
        }
        // The first run is the warm-up.
        Ok(Outcome::Measured(rates.split_off(1), Demand::of(workload, self.engine)))
    }

    /// Tokens a second, unless some stream sat out a timed step.
    fn run(&mut self, workload: Workload) -> Result<Option<f64>, Error> {
        let Workload { streams, prompt, steps, .. } = workload;
        let older: Vec<Request> = (1..streams).map(|_| self.prompts.request(prompt)).collect();
        let youngest = self.prompts.request(prompt).max_tokens(workload.generated());
        let preemptions = self.engine.stats().preemptions;

        let submitted = Instant::now();
        let older = older.into_iter().map(|request| self.engine.submit(request)).collect::<Result<Vec<_>, _>>()?;
        let arrivals = self.arrivals(self.engine.submit(youngest)?)?;
        let together = self.engine.stats().preemptions == preemptions;
        if !(outlasted(older)? && together && arrivals.len() == workload.generated()) {
            return Ok(None);
        }
        // A prefill has given its pages back by the time that its one token is read.
        self.peak_kv_tokens = self.peak_kv_tokens.max(streams * (prompt + steps));
        let (tokens, start) = if steps == 0 { (prompt, submitted) } else { (streams * steps, arrivals[0]) };
        Ok(Some(tokens as f64 / (arrivals[steps] - start).as_secs_f64()))
    }

    /// When each token came.
    fn arrivals(&mut self, reply: Reply) -> Result<Vec<Instant>, Error> {
        let mut arrivals = Vec::new();
        for event in reply {
            if let Event::Token(_) = event? {
                arrivals.push(Instant::now());
                let stats = self.engine.stats();
                self.peak_kv_tokens = self.peak_kv_tokens.max(stats.kv_cache_tokens_used + stats.kv_cache_tokens_idle);
            }
        }
        Ok(arrivals)
    }
}

/// Ends the streams, waits until the engine is idle, and returns whether all were still going.
fn outlasted(streams: Vec<Reply>) -> Result<bool, Error> {
    streams.iter().for_each(|reply| reply.canceller().cancel());
    streams
        .into_iter()
        .try_fold(true, |all, reply| Ok((reply.complete()?.finish.reason == FinishReason::Cancelled) && all))
}
