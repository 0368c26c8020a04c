//! Records what the real scheduler plans while the CPU generates: greedily, but for the last sequence.
//!
//! The pool holds the longest sequence and no more. That one's prompt stops short of its last page, so the others
//! are admitted, and its reply reaches that page, so they are preempted, whatever the length.

use std::time::Duration;

use lockstep_core::{
    Device, DeviceError, Executor, Filters, Limits, Outcome, PAGE_TOKENS, PageId, Pools, Step, TokenId,
    scheduler::{Job, Sampling, Scheduler, Settings},
};
use lockstep_cpu::Cpu;

use super::score::{Score, Scores, TOP};
use crate::{
    Error, Subject,
    plan::{Plan, places},
};

/// Enough to write a second page, so that there is one to fight over. The last token is drawn and never run.
const LEAST_TOKENS: usize = PAGE_TOKENS + 2;
/// No multiple of a page, so that prompts share steps and some chunks end inside a page.
const STEP_TOKENS: usize = 37;
const FILTERS: Filters = Filters { temperature: 0.8, top_k: 100, top_p: 0.95, min_p: 0.01 };

pub struct Recording {
    pub plan: Plan,
    /// Each prompt with its reply.
    pub sequences: Vec<Vec<TokenId>>,

    pub scores: Scores,
    pub preemptions: u64,
}

impl Recording {
    /// The longest sequence ends with `tokens` tokens.
    pub fn of(subject: &Subject, tokens: usize) -> Result<Self, Error> {
        if !(LEAST_TOKENS..=subject.context).contains(&tokens) {
            return Err(Error::Tokens { given: tokens, least: LEAST_TOKENS, most: subject.context });
        }
        let (context, retentions) = (tokens, subject.graph.retentions());
        let last_page = (tokens - 2) / PAGE_TOKENS;
        let longest = (tokens - (tokens / 16).min(24)).min(last_page * PAGE_TOKENS - 1);
        let prompts = [longest, 5, longest / 3 + 2];
        let pages = Pools::from_fn(|kind| {
            let sequences = if retentions.0[..kind as usize].iter().all(Option::is_none) { 1 } else { prompts.len() };
            retentions[kind].map_or(0, |rule| sequences * rule.peak(context, STEP_TOKENS))
        });
        let limits = Limits { step_tokens: STEP_TOKENS, step_draws: STEP_TOKENS, context, pages };

        let mut scheduler =
            Scheduler::new(Settings { overlap: false, ..Settings::with_pools(limits, retentions, prompts.len()) });
        let mut sequences: Vec<_> = (0..).zip(prompts).map(|(index, length)| prompt(subject, index, length)).collect();
        for (prompt, filters) in sequences.iter().zip([None, None, Some(FILTERS)]) {
            // The others must still be running when the longest has finished its prompt.
            let (prompt, max_tokens, top) = (prompt.clone(), context - longest + longest / PAGE_TOKENS + 1, Some(TOP));
            let sampling =
                Sampling { filters, repetition_penalty: filters.map_or(1.0, |_| 1.1), ..Sampling::default() };
            let job = Job {
                prompt,
                sampling,
                max_tokens,
                logprobs: top,
                prompt_logprobs: top,
                logits: true,
                ..Job::default()
            };
            scheduler.add(job, 1, Duration::ZERO).expect("each prompt has tokens, and is shorter than the context");
        }

        let cpu = Cpu::default();
        let executor = cpu.load(&subject.graph.clone().lower(cpu.fusions())?, limits)?;
        let mut recorder = Recorder { executor, steps: Vec::new(), outcomes: Vec::new() };
        while scheduler.begin(&mut recorder, Duration::ZERO)? {
            for update in scheduler.finish(&mut recorder, &|| Duration::ZERO)? {
                sequences[update.sequence.0 as usize].extend(update.generated.map(|drawn| drawn.token));
            }
        }
        let (Recorder { steps, outcomes, .. }, mut scores) = (recorder, Scores::new());
        for ((place, draw), outcome) in steps.iter().flat_map(|step| places(step).zip(step.draws())).zip(&outcomes) {
            let score = outcome.as_ref().ok().and_then(|drawn| Score::of(draw, drawn, drawn.token));
            scores.insert(place, score.ok_or(Error::NotFinite)?);
        }
        // Devices get what a saved plan would give them, which shows that a step holds nothing but its data.
        let plan = serde_json::from_str(&serde_json::to_string(&Plan { steps, limits })?)?;
        Ok(Recording { plan, sequences, scores, preemptions: scheduler.load().preemptions })
    }
}

/// Keeps each step, once its draws are final, and each outcome.
struct Recorder {
    executor: Box<dyn Executor>,
    steps: Vec<Step>,
    outcomes: Vec<Outcome>,
}

impl Executor for Recorder {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.executor.forward(step)
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.executor.sample(self.steps.push_mut(step.clone()))
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.executor.wait().inspect(|outcomes| self.outcomes.extend_from_slice(outcomes))
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.executor.save(pages)
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.executor.saved()
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.executor.restore(pages)
    }
}

/// Prompts share their first token, which many models need to be their own mark, and go on from different places.
fn prompt(subject: &Subject, index: usize, length: usize) -> Vec<TokenId> {
    let rest = subject.text[1..].iter().cycle().skip(index * subject.text.len() / 3);
    subject.text[..1].iter().chain(rest).take(length).copied().collect()
}
