//! Records what the real scheduler plans while the CPU generates: greedily, but for the last sequence.
//!
//! The pool holds the longest sequence and no more. That one's prompt stops short of its last page, so the others
//! are admitted, and its reply reaches that page, so they are preempted, whatever the length. What is evicted goes
//! to swap. Last, the longest prompt comes again, and finds its pages there or on the device.

use std::{collections::HashMap, time::Duration};

use lockstep_core::{
    Device, DeviceError, Executor, Filters, Limits, Outcome, PAGE_TOKENS, PageId, Pools, SequenceId, StateKind, Step,
    TokenId,
    scheduler::{Job, Load, Retention, Sampling, Scheduler, Settings, SwapKey, SwapOrder, Update},
};
use lockstep_cpu::Cpu;

use super::score::{Score, Scores, TOP};
use crate::{
    Error, Subject,
    plan::{Plan, Transfer, places},
};

/// Enough to write a second page, so that there is one to fight over. The last token is drawn and never run.
const LEAST_TOKENS: usize = PAGE_TOKENS + 2;
/// No multiple of a page, so that prompts share steps and some chunks end inside a page.
const STEP_TOKENS: usize = 37;
const LONGEST: SequenceId = SequenceId(0);
const FILTERS: Filters = Filters { temperature: 0.8, top_k: 100, top_p: 0.95, min_p: 0.01 };

pub struct Recording {
    pub plan: Plan,
    /// Each prompt with its reply.
    pub sequences: Vec<Vec<TokenId>>,
    pub scores: Scores,
    pub load: Load,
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
        let pages = pools(retentions, context, prompts.len());
        let limits = Limits { step_tokens: STEP_TOKENS, step_draws: STEP_TOKENS, context, pages };

        let settings =
            Settings { overlap: false, swap: true, ..Settings::with_pools(limits, retentions, prompts.len()) };
        let (cpu, mut scheduler) = (Cpu::default(), Scheduler::new(settings));
        let mut recorder = Recorder::new(cpu.load(&subject.graph.clone().lower(cpu.fusions())?, limits)?);
        let mut sequences: Vec<_> = (0..).zip(prompts).map(|(index, length)| prompt(subject, index, length)).collect();
        let again = Job { max_tokens: 1, prompt_logprobs: None, ..job(&sequences[0], None) };
        // The others must still be running when the longest has finished its prompt.
        let max_tokens = context - longest + longest / PAGE_TOKENS + 1;
        for (prompt, filters) in sequences.iter().zip([None, None, Some(FILTERS)]) {
            add(&mut scheduler, Job { max_tokens, ..job(prompt, filters) });
        }
        // Without full attention, no pool fills as a reply grows. So the longest stands aside, as if its mask were late,
        // until the others have finished.
        let stands_aside = pages[StateKind::Full] == 0;
        for _ in 0..=usize::from(stands_aside) {
            recorder.drain(&mut scheduler, |scheduler, Update { sequence, generated, .. }| {
                let tokens = &mut sequences[sequence.0 as usize];
                let is_first_token = generated.is_some() && tokens.len() == longest;
                tokens.extend(generated.map(|drawn| drawn.token));
                if stands_aside && sequence == LONGEST && is_first_token {
                    scheduler.pause(LONGEST);
                }
            })?;
            scheduler.set_mask(LONGEST, None);
        }
        let repeated_from = recorder.steps.len();
        add(&mut scheduler, again);
        recorder.drain(&mut scheduler, |_, _| ())?;

        let (Recorder { mut steps, outcomes, transfers, .. }, mut scores) = (recorder, Scores::new());
        steps[repeated_from..].iter_mut().flat_map(|step| &mut step.spans).for_each(|span| span.sequence = LONGEST);
        for ((place, draw), outcome) in steps.iter().flat_map(|step| places(step).zip(step.draws())).zip(&outcomes) {
            let score = outcome.as_ref().ok().and_then(|drawn| Score::of(draw, drawn, drawn.token));
            scores.entry(place).or_insert(score.ok_or(Error::NotFinite)?);
        }
        // Devices get what a saved plan would give them, which shows that a step holds nothing but its data.
        let plan = serde_json::from_str(&serde_json::to_string(&Plan { steps, limits, transfers })?)?;
        let load = Load { preemptions: scheduler.load().preemptions + u64::from(stands_aside), ..scheduler.load() };
        Ok(Recording { plan, sequences, scores, load })
    }
}

/// The first pool is the one to run short. The others have room for every sequence.
fn pools(retentions: Pools<Option<Retention>>, context: usize, sequences: usize) -> Pools<usize> {
    Pools::from_fn(|kind| {
        let peak = retentions[kind].map_or(0, |rule| rule.peak(context, STEP_TOKENS));
        let is_first = retentions.0[..kind as usize].iter().all(Option::is_none);
        if is_first { peak } else { sequences * peak }
    })
}

fn job(prompt: &[TokenId], filters: Option<Filters>) -> Job {
    let sampling = Sampling { filters, repetition_penalty: filters.map_or(1.0, |_| 1.1), ..Sampling::default() };
    let (prompt, top) = (prompt.to_vec(), Some(TOP));
    Job { prompt, sampling, logprobs: top, prompt_logprobs: top, logits: true, ..Job::default() }
}

fn add(scheduler: &mut Scheduler, job: Job) {
    scheduler.add(job, 1, Duration::ZERO).expect("each prompt has tokens, and is shorter than the context");
}

/// Keeps each step, once its draws are final, each outcome and each transfer. The scheduler's swap holds only the
/// number of each saved page.
struct Recorder {
    executor: Box<dyn Executor>,
    steps: Vec<Step>,
    outcomes: Vec<Outcome>,
    transfers: Vec<(usize, Transfer)>,
    contents: Vec<Vec<u8>>,
    swap: HashMap<SwapKey, Vec<u8>>,
}

impl Recorder {
    fn new(executor: Box<dyn Executor>) -> Self {
        let (steps, outcomes, transfers, contents, swap) = Default::default();
        Recorder { executor, steps, outcomes, transfers, contents, swap }
    }

    /// Runs every job to its end.
    fn drain(&mut self, scheduler: &mut Scheduler, mut each: impl FnMut(&mut Scheduler, Update)) -> Result<(), Error> {
        loop {
            let is_busy = scheduler.begin(self, &|| Duration::ZERO)?;
            scheduler.finish(self, &|| Duration::ZERO)?.into_iter().for_each(|update| each(scheduler, update));
            let orders = scheduler.take_swap_orders();
            if !is_busy && orders.is_empty() {
                return Ok(());
            }
            for order in orders {
                match order {
                    SwapOrder::Keep(key, number) => drop(self.swap.insert(key, number)),
                    SwapOrder::Fetch(key) => scheduler.fetched(key, self.swap.get(&key).cloned()),
                    SwapOrder::Refresh(_) | SwapOrder::Forget(_) => {}
                }
            }
        }
    }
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

    fn adapt(&mut self, _: u8, _: &std::sync::Arc<lockstep_core::adapter::Adapter>) -> Result<(), DeviceError> {
        Err(DeviceError::Unsupported("adapters in a recording".into()))
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        let saves = pages.iter().zip(self.contents.len()..).map(|(&page, number)| Transfer::Save(page, number));
        self.transfers.extend(saves.map(|save| (self.steps.len(), save)));
        self.executor.save(pages)
    }

    /// With no overlap, each save is collected before the next.
    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        let first = self.contents.len();
        self.contents.extend(self.executor.saved()?);
        Ok((first..self.contents.len()).map(|number| number.to_ne_bytes().into()).collect())
    }

    fn restore(&mut self, mut pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        for (page, contents) in &mut pages {
            let number: usize = bytemuck::pod_read_unaligned(contents);
            self.transfers.push((self.steps.len(), Transfer::Restore(*page, number)));
            contents.clone_from(&self.contents[number]);
        }
        self.executor.restore(pages)
    }
}

/// Prompts share their first token, which many models need to be their own mark, and go on from different places.
fn prompt(subject: &Subject, index: usize, length: usize) -> Vec<TokenId> {
    let rest = subject.text[1..].iter().cycle().skip(index * subject.text.len() / 3);
    subject.text[..1].iter().chain(rest).take(length).copied().collect()
}
