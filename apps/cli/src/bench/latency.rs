//! `lockstep bench --latency`: what a long prompt waits for, and what it costs a stream that is already running.

use std::{
    num::NonZeroUsize,
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use lockstep::{Engine, EngineInfo, Event, FinishReason, Request};
use serde_json::json;

use super::{measure::Prompts, report::median};
use crate::Error;

const LONG_PROMPT: usize = 2000;
/// The stream has made this many tokens when the long prompt arrives.
const HEAD_START: usize = 8;
/// Rises when a field of the JSON goes or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;

/// Times are in seconds, and are the median of the runs. The gaps are those of all runs together.
pub struct Latency {
    info: EngineInfo,
    alone: f64,
    repeated: f64,
    beside_stream: f64,
    gaps: Vec<f64>,
}

impl Latency {
    pub fn measure(engine: &Engine, repeats: NonZeroUsize) -> Result<Self, Error> {
        let info = engine.info().clone();
        if info.max_model_len <= LONG_PROMPT || info.kv_cache_tokens < 2 * LONG_PROMPT || info.max_num_seqs < 2 {
            return Err(too_small());
        }
        let (mut prompts, mut times, mut gaps) = (Prompts::new(engine), [const { Vec::new() }; 3], Vec::new());
        first_token(engine, prompts.request(HEAD_START))?;
        for _ in 0..repeats.get() {
            let long = prompts.request(LONG_PROMPT);
            times[0].push(first_token(engine, long.clone())?);
            times[1].push(first_token(engine, long)?);
            times[2].push(beside_stream(engine, &mut prompts, &mut gaps)?);
        }
        gaps.sort_by(f64::total_cmp);
        let [alone, repeated, beside_stream] = times.map(|times| median(&times));
        Ok(Latency { info, alone, repeated, beside_stream, gaps })
    }

    pub fn json(&self) -> String {
        let report = json!({
            "version": FORMAT_VERSION,
            "lockstep": env!("CARGO_PKG_VERSION"),
            "model": self.info.model,
            "device": self.info.device.device.to_string(),
            "device_name": self.info.device.name,
            "scheduler": self.info.scheduler.to_string(),
            "tbt_deadline_seconds": self.info.tbt_deadline.as_secs_f64(),
            "prompt_tokens": LONG_PROMPT,
            "first_token_seconds": {"alone": self.alone, "repeated": self.repeated, "beside_stream": self.beside_stream},
            "gaps": {
                "count": self.gaps.len(),
                "within_deadline": self.share_within_deadline(),
                "median_seconds": self.gap(50),
                "p90_seconds": self.gap(90),
                "longest_seconds": self.gap(100),
            },
        });
        format!("{report:#}\n")
    }

    pub fn table(&self) -> String {
        let Latency { info, alone, repeated, beside_stream, gaps } = self;
        let [median, high, longest] = [50, 90, 100].map(|percent| 1e3 * self.gap(percent));
        let lines = [
            format!("{} on {}, scheduler {}\n", info.model, info.device.name, info.scheduler),
            format!("First token of a {LONG_PROMPT}-token prompt"),
            format!("  alone             {alone:8.3} s"),
            format!("  repeated          {repeated:8.3} s   {:.1} times sooner", alone / repeated),
            format!("  beside a stream   {beside_stream:8.3} s   {:.2} times as long\n", beside_stream / alone),
            format!("The stream's {} gaps meanwhile", gaps.len()),
            format!(
                "  {:18}{:8.1} %",
                format!("within {} ms", info.tbt_deadline.as_millis()),
                100.0 * self.share_within_deadline()
            ),
            format!("  median            {median:8.1} ms"),
            format!("  90th percentile   {high:8.1} ms"),
            format!("  longest           {longest:8.1} ms\n"),
        ];
        lines.join("\n")
    }

    fn share_within_deadline(&self) -> f64 {
        self.gaps.partition_point(|&gap| gap <= self.info.tbt_deadline.as_secs_f64()) as f64 / self.gaps.len() as f64
    }

    fn gap(&self, percent: usize) -> f64 {
        self.gaps[(self.gaps.len() * percent).div_ceil(100) - 1]
    }
}

fn too_small() -> Error {
    Error::Usage(format!(
        "--latency runs a stream beside a prompt of {LONG_PROMPT} tokens, and the engine's limits leave no room for \
         that; raise --max-model-len, --kv-cache-tokens, --max-num-seqs or --request-timeout"
    ))
}

fn first_token(engine: &Engine, request: Request) -> Result<f64, Error> {
    let submitted = Instant::now();
    match engine.submit(request.max_tokens(1))?.complete()?.finish.reason {
        FinishReason::Length => Ok(submitted.elapsed().as_secs_f64()),
        _ => Err(too_small()),
    }
}

/// Returns the long prompt's time to its first token, and adds each of the stream's gaps that overlaps that wait.
fn beside_stream(engine: &Engine, prompts: &mut Prompts, gaps: &mut Vec<f64>) -> Result<f64, Error> {
    let (stream, long) = (engine.submit(prompts.request(HEAD_START))?, prompts.request(LONG_PROMPT));
    let canceller = stream.canceller();
    let mut tokens = stream.filter(|event| matches!(event, Ok(Event::Token(_)))).map(|_| Instant::now());
    let start = tokens.nth(HEAD_START - 1).ok_or_else(too_small)?;
    let (waited, times) = thread::scope(|scope| {
        let reader = scope.spawn(move || [start].into_iter().chain(tokens).collect::<Vec<_>>());
        let waited = first_token(engine, long);
        canceller.cancel();
        (waited, reader.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    let (waited, before) = (waited?, gaps.len());
    let during = times.windows(2).filter(|pair| pair[0] < start + Duration::from_secs_f64(waited));
    gaps.extend(during.map(|pair| (pair[1] - pair[0]).as_secs_f64()));
    if gaps.len() > before { Ok(waited) } else { Err(too_small()) }
}
