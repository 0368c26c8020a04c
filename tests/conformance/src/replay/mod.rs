//! Plan replay: the same plans on every device, with the CPU's tokens forced.
//!
//! The recorded plan scores every position once, and holds the device to promise 1 against the CPU. Each random plan
//! must then give the bits that the recorded one gave on that device, which is promise 2. An exact device is
//! held to promise 3 instead: the CPU's bits under every plan.

mod encoded;
mod judge;
mod locate;
mod record;
mod score;

use std::collections::HashMap;

use lockstep_core::{Device, Graph, Limits, Pools, TokenId};
use lockstep_cpu::Cpu;

use crate::{
    Arithmetic, Bound, Error, Failure, Subject,
    plan::{Plan, Workload},
    report::{Mismatch, PlanResult, Replayed},
};
use encoded::Trial;
use judge::{Breach, Promise};
use locate::{Sameness, Side};
use record::Recording;
use score::Scores;

/// What to replay.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The length of the longest sequence, or `None` for the subject's default.
    pub tokens: Option<usize>,
    /// Of the first random plan. Each later one takes the next seed.
    pub seed: u64,
    /// Random plans.
    pub plans: u64,
}

/// Plans, and the CPU's answers to them.
pub struct Replay {
    graph: Graph,
    /// Each sequence's prompt and the CPU's reply.
    sequences: Vec<Vec<TokenId>>,
    expected: Scores,
    /// By name, the recorded one first.
    plans: Vec<(String, Plan)>,
    trials: Vec<Trial>,
    summary: Replayed,
}

impl Replay {
    /// Runs the subject on the CPU through the scheduler, and makes the plans.
    pub fn record(subject: Subject, settings: Settings) -> Result<Self, Error> {
        let trials = Trial::all(&subject)?;
        if subject.graph.is_encoder() {
            let summary = Replayed { model: subject.name, seed: settings.seed, ..Replayed::default() };
            let (sequences, expected, plans) = Default::default();
            return Ok(Replay { graph: subject.graph, sequences, expected, plans, trials, summary });
        }
        let Recording { plan, sequences, scores, load } =
            Recording::of(&subject, settings.tokens.unwrap_or(subject.default_tokens))?;
        // A sequence's last token is drawn and never run.
        let inputs: Vec<_> = sequences.iter().map(|tokens| tokens[..tokens.len() - 1].to_vec()).collect();
        let draws: HashMap<_, _> =
            plan.places().zip(plan.steps.iter().flat_map(|step| step.draws().cloned())).collect();
        let draw = &|sequence, at| draws[&(sequence, at)].clone();
        let workload = Workload { sequences: &inputs, draw };
        let seeds = (0..settings.plans).map(|index| settings.seed.wrapping_add(index));
        let random = seeds.map(|seed| (format!("random {seed}"), workload.random(seed)));
        let fitted = |(name, plan): (String, Plan)| (name, plan.in_pools(subject.graph.retentions()));
        let plans: Vec<_> = [("recorded".into(), plan)].into_iter().chain(random).map(fitted).collect();
        let limits = limits(&plans);
        let plans = plans.into_iter().map(|(name, plan)| (name, plan.enlarged(limits.pages))).collect();
        let lengths = sequences.iter().map(Vec::len).collect();
        let summary = Replayed {
            model: subject.name,
            sequences: lengths,
            seed: settings.seed,
            preemptions: load.preemptions,
            swapped_in_tokens: load.swapped_in_tokens,
            prefix_cache_hits: load.prefix_cache_hits,
        };
        Ok(Replay { graph: subject.graph, sequences, expected: scores, plans, trials, summary })
    }

    /// What is replayed, for a report.
    pub fn summary(&self) -> Replayed {
        self.summary.clone()
    }

    /// Replays each plan until one fails, and then looks for the op at fault. That search loads the model once for
    /// each op that it passes, so `on_mismatch` hears of the failure first.
    pub fn check(
        &self,
        device: &dyn Device,
        arithmetic: Arithmetic,
        on_mismatch: impl FnOnce(&str),
    ) -> Vec<PlanResult> {
        let own = if self.plans.is_empty() { Vec::new() } else { self.check_plans(device, arithmetic, on_mismatch) };
        own.into_iter().chain(self.trials.iter().flat_map(|trial| trial.check(device, arithmetic))).collect()
    }

    fn check_plans(
        &self,
        device: &dyn Device,
        arithmetic: Arithmetic,
        on_mismatch: impl FnOnce(&str),
    ) -> Vec<PlanResult> {
        let mut results = Vec::new();
        let mismatch = match self.replay(device, arithmetic, &mut results) {
            Ok(None) => return results,
            Ok(Some((breach, bound))) => {
                on_mismatch(&breach.what);
                self.explain(device, &self.plans[results.len() - 1].1, breach, bound)
            }
            Err(failure) => {
                let (name, plan) = &self.plans[results.len()];
                results.push(PlanResult { name: name.clone(), steps: plan.steps.len(), ..PlanResult::default() });
                Mismatch { step: None, what: failure.to_string(), origin: None }
            }
        };
        let failed = results.len() - 1;
        results[failed].mismatch = Some(mismatch);
        results
    }

    /// One executor runs every plan, so each finds the pool full of the last one's pages.
    fn replay(
        &self,
        device: &dyn Device,
        arithmetic: Arithmetic,
        results: &mut Vec<PlanResult>,
    ) -> Result<Option<(Breach, Bound)>, Failure> {
        let program = self.graph.clone().lower(device.fusions())?;
        let (bound, mut executor) = (arithmetic.bound(&program), device.load(&program, limits(&self.plans))?);
        let mut own: Option<Scores> = None;
        for (name, plan) in &self.plans {
            let scored = score::run(&mut *executor, plan, &self.sequences)?;
            let tally = judge::tally(&scored, &self.expected, bound);
            let is_first = own.is_none();
            let own = own.get_or_insert_with(|| score::firsts(&scored));
            let breach = match arithmetic {
                Arithmetic::Exact => judge::against_the_cpus_bits(&scored, &self.expected),
                _ if is_first => judge::against_the_cpu(&scored, &self.expected, bound, tally.mean_error)
                    .or_else(|| judge::against_itself(&scored, own)),
                _ => judge::against_itself(&scored, own),
            };
            results.push(PlanResult { name: name.clone(), steps: plan.steps.len(), ..tally });
            if let Some(breach) = breach {
                return Ok(Some((breach, bound)));
            }
        }
        Ok(None)
    }

    fn explain(&self, device: &dyn Device, plan: &Plan, breach: Breach, bound: Bound) -> Mismatch {
        let Breach { promise, step, mut what } = breach;
        let (cpu, found) = (Cpu::default(), Side { device, plan, steps: step + 1 });
        let (expected, sameness) = match promise {
            Promise::Right => (Side { device: &cpu, ..found }, Sameness::Within(bound.mean_error)),
            Promise::DeviceInvariant => (Side { device: &cpu, ..found }, Sameness::Bits),
            Promise::PlanInvariant => (Side { device, plan: &self.plans[0].1, steps: usize::MAX }, Sameness::Bits),
        };
        let origin = locate::origin(&self.graph, found, expected, sameness).unwrap_or_else(|failure| {
            what += &format!(", and the search for its cause failed: {failure}");
            None
        });
        Mismatch { step: Some(step), what, origin }
    }
}

/// Enough for any of the plans.
fn limits(plans: &[(String, Plan)]) -> Limits {
    let most = |limit: &dyn Fn(&Limits) -> usize| plans.iter().map(|(_, plan)| limit(&plan.limits)).fold(0, usize::max);
    Limits {
        step_tokens: most(&|limits| limits.step_tokens),
        step_draws: most(&|limits| limits.step_draws),
        context: most(&|limits| limits.context),
        pages: Pools::from_fn(|kind| most(&|limits| limits.pages[kind])),
    }
}
