//! Times planning and settling a step of 256 sequences, against a device that does nothing.
//!
//! Sequences have prompts of 1,000 tokens. In the `steady` case they all decode. With `turnover` they end at different
//! times and a new one arrives for each, so every other step also admits, hashes and releases a prompt, and evicts as
//! many pages. docs/performance.md has the figures.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use lockstep_core::{
    DeviceError, Drawn, Executor, Limits, Outcome, PageId, Step, TokenId,
    adapter::Adapter,
    scheduler::{Job, Policy, Scheduler, Settings},
};

const SEQUENCES: usize = 256;
const STEPS: usize = 1500;

#[derive(Default)]
struct Idle {
    draws: VecDeque<usize>,
    spans: usize,
}

impl Executor for Idle {
    fn forward(&mut self, _: &Step) -> Result<(), DeviceError> {
        Ok(())
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.spans += step.spans.len();
        self.draws.push_back(step.draws().count());
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        let draws = self.draws.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        Ok((0..draws).map(|_| Ok(Drawn { token: TokenId(1), logprobs: None, logits: None })).collect())
    }

    fn adapt(&mut self, _: u8, _: &Arc<Adapter>) -> Result<(), DeviceError> {
        Err(DeviceError::Unsupported("adapters".into()))
    }

    fn save(&mut self, _: &[PageId]) -> Result<(), DeviceError> {
        Err(DeviceError::Unsupported("swap".into()))
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        Err(DeviceError::Unsupported("swap".into()))
    }

    fn restore(&mut self, _: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        Err(DeviceError::Unsupported("swap".into()))
    }
}

/// The time of each step after as many to warm up, and the mean number of spans in them.
fn measure(policy: Policy, turnover: bool, queued: usize) -> Result<(Vec<Duration>, f64), DeviceError> {
    let limits = Limits {
        step_tokens: 2048,
        step_draws: SEQUENCES,
        context: 4096,
        pages: lockstep_core::Pools::full(SEQUENCES * if turnover { 128 } else { 256 }),
    };
    let mut scheduler = Scheduler::new(Settings { policy, ..Settings::new(limits, SEQUENCES) });
    let (mut random, mut device, mut times) = (fastrand::Rng::with_seed(1), Idle::default(), Vec::new());
    let epoch = Instant::now();
    for step in 0..2 * STEPS {
        while scheduler.load().running + scheduler.load().waiting < SEQUENCES + queued {
            let prompt = (0..1000).map(|_| TokenId(random.u32(..50_000))).collect();
            let deadline = Some(epoch.elapsed() + Duration::from_secs(600));
            let max_tokens = if turnover { random.usize(250..750) } else { usize::MAX };
            let job = Job { prompt, max_tokens, deadline, ..Job::default() };
            scheduler.add(job, 1, epoch.elapsed()).expect("the prompt fits the context");
        }
        device.spans *= usize::from(step != STEPS);
        let start = Instant::now();
        scheduler.expire(epoch.elapsed());
        scheduler.begin(&mut device, &|| epoch.elapsed())?;
        scheduler.finish(&mut device, &|| epoch.elapsed())?;
        times.push(start.elapsed());
    }
    Ok((times.split_off(STEPS), device.spans as f64 / STEPS as f64))
}

fn main() -> Result<(), DeviceError> {
    let slai = Policy::Slai { deadline: Duration::from_millis(100), attention_parity: 30_000.0 };
    let policies = [("fifo", Policy::Fifo), ("slai", slai)];
    println!("case      policy  queued  spans   mean µs  median µs  99th µs");
    for (case, (name, policy)) in
        ["steady", "turnover"].into_iter().flat_map(|case| policies.map(|policy| (case, policy)))
    {
        for queued in [0, 10_000] {
            let (mut times, spans) = measure(policy, case == "turnover", queued)?;
            times.sort_unstable();
            let mean = times.iter().sum::<Duration>() / STEPS as u32;
            let [mean, median, high] = [mean, times[STEPS / 2], times[STEPS * 99 / 100]].map(|t| t.as_secs_f64() * 1e6);
            println!("{case:9} {name:6} {queued:7} {spans:6.1} {mean:9.1} {median:10.1} {high:8.1}");
        }
    }
    Ok(())
}
