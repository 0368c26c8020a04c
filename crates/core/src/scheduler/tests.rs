//! The real scheduler against a fake device, whose pages hold tokens and whose draws hash what the pages hold. A
//! page that is lost, shared or out of order therefore changes the output.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use fastrand::Rng;

use super::*;
use crate::{Bounds, Choice, Drawn, Dtype, Filters, Graph, Logprobs, NotFinite, Tensor, TokenId};

const VOCABULARY: u32 = 40;
/// A sequence that starts with this token has no finite logits.
const POISON: TokenId = TokenId(0);

struct FakeDevice {
    bounds: Bounds,
    pages: Vec<[TokenId; PAGE_TOKENS]>,
}

impl FakeDevice {
    fn new(limits: Limits) -> Self {
        let (mut graph, size) = (Graph::default(), VOCABULARY as usize);
        let table = graph.weight(Tensor::from_values(Dtype::F32, [size, size], &vec![0.0; size * size]));
        graph.embed(table);
        let bounds = Bounds::new(&graph.lower(&[]).unwrap(), limits);
        FakeDevice { bounds, pages: vec![[POISON; PAGE_TOKENS]; limits.pages] }
    }

    fn run(&mut self, step: &Step) -> Vec<Outcome> {
        step.check(&self.bounds).unwrap();
        let mut outcomes = Vec::new();
        for span in &step.spans {
            for (position, &token) in (span.start.index()..).zip(&span.tokens) {
                self.pages[span.pages[position / PAGE_TOKENS].index()][position % PAGE_TOKENS] = token;
            }
            let history: Vec<TokenId> = span.pages.iter().flat_map(|page| self.pages[page.index()]).collect();
            for (last, draw) in (span.end() - span.draws.len()..).zip(&span.draws) {
                let mut hasher = DefaultHasher::new();
                (&history[..=last], format!("{draw:?}")).hash(&mut hasher);
                let hash = hasher.finish() as u32;
                let token = if let Choice::Given(token) = draw.choice { token } else { TokenId(hash % VOCABULARY) };
                let logprobs = Some(Logprobs { chosen: hash as f32, top: vec![] });
                outcomes.push(if history[0] == POISON {
                    Err(NotFinite)
                } else {
                    Ok(Drawn { token, logprobs, logits: None })
                });
            }
        }
        outcomes
    }
}

#[derive(Debug, Default, PartialEq)]
struct Transcript {
    scored: Vec<Drawn>,
    generated: Vec<Drawn>,
    ending: Option<Ending>,
}

impl Transcript {
    fn extend(&mut self, update: Update) {
        assert_eq!(self.ending, None, "an update came after the end");
        self.scored.extend(update.scored);
        self.generated.extend(update.generated);
        self.ending = update.ending;
    }
}

fn alone(job: &Job, context: usize) -> Transcript {
    let limits = Limits { step_tokens: context, step_draws: context, context, pages: context };
    let (mut scheduler, mut device) = (Scheduler::new(limits, 1), FakeDevice::new(limits));
    scheduler.add(job.clone()).unwrap();
    let mut transcript = Transcript::default();
    while let Some(step) = scheduler.plan() {
        scheduler.settle(&step, device.run(&step)).into_iter().for_each(|update| transcript.extend(update));
    }
    transcript
}

fn random_job(random: &mut Rng, context: usize) -> Job {
    let filters = Filters { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0 };
    Job {
        prompt: (0..random.usize(1..context)).map(|_| TokenId(random.u32(..VOCABULARY))).collect(),
        sampling: Sampling {
            filters: random.bool().then_some(filters),
            seed: random.u64(..),
            presence_penalty: random.u8(..2).into(),
            ..Sampling::default()
        },
        max_tokens: random.usize(..40),
        min_tokens: random.usize(..4),
        stop_tokens: vec![TokenId(random.u32(..VOCABULARY))],
        prompt_logprobs: (random.u8(..4) == 0).then_some(0),
        ..Job::default()
    }
}

/// Returns how many preemptions the run had.
fn simulate(seed: u64) -> u64 {
    let mut random = Rng::with_seed(seed);
    let context = random.usize(2..90);
    let pages = context.div_ceil(PAGE_TOKENS) + random.usize(..8);
    let limits = Limits { step_tokens: random.usize(1..70), step_draws: random.usize(1..9), context, pages };
    let max_running = random.usize(1..8);
    let (mut scheduler, mut device) = (Scheduler::new(limits, max_running), FakeDevice::new(limits));
    let mut arrivals: Vec<Job> = (0..12).map(|_| random_job(&mut random, context)).collect();
    let mut live = BTreeMap::new();

    for _ in 0..100_000 {
        while let Some(job) = arrivals.pop_if(|_| random.u8(..3) == 0) {
            live.insert(scheduler.add(job.clone()).unwrap(), (job, Transcript::default()));
        }
        let Some(step) = scheduler.plan() else {
            assert!(live.is_empty(), "seed {seed}: a sequence is stuck");
            assert_eq!(scheduler.load().pages_in_use, 0, "seed {seed}: pages leaked");
            if arrivals.is_empty() {
                return scheduler.load().preemptions;
            }
            continue;
        };
        assert_eq!(Some(&step.spans[0].sequence), live.keys().next(), "seed {seed}: the oldest did not advance");
        assert!(scheduler.load().running <= max_running);
        let outcomes = device.run(&step);
        if random.u8(..60) == 0 {
            let id = *live.keys().nth(random.usize(..live.len())).unwrap();
            scheduler.cancel(id);
            live.remove(&id);
        }
        for update in scheduler.settle(&step, outcomes) {
            let id = update.sequence;
            let (job, transcript) = live.get_mut(&id).unwrap();
            transcript.extend(update);
            if transcript.ending.is_some() {
                assert_eq!(*transcript, alone(job, context), "seed {seed}");
                live.remove(&id);
            }
        }
    }
    panic!("seed {seed} did not finish")
}

#[test]
fn any_load_gives_each_job_what_it_gets_alone() {
    let preemptions: u64 = (0..300).map(simulate).sum();
    assert!(preemptions > 100, "the simulation should preempt often, and did so {preemptions} times");
}

fn job(prompt_length: usize, max_tokens: usize) -> Job {
    Job { prompt: vec![TokenId(1); prompt_length], max_tokens, ..Job::default() }
}

#[test]
fn one_step_mixes_a_decode_with_chunks_at_different_offsets() {
    let limits = Limits { step_tokens: 20, step_draws: 8, context: 64, pages: 16 };
    let (mut scheduler, mut device) = (Scheduler::new(limits, 8), FakeDevice::new(limits));
    for length in [5, 22, 40] {
        scheduler.add(job(length, 8)).unwrap();
    }
    let first = scheduler.plan().unwrap();
    scheduler.settle(&first, device.run(&first));
    let second = scheduler.plan().unwrap();
    let spans: Vec<_> = second.spans.iter().map(|span| (span.start.0, span.tokens.len(), span.draws.len())).collect();
    assert_eq!(spans, [(5, 1, 1), (15, 7, 1), (0, 12, 0)]);
    assert_eq!(serde_json::from_str::<Step>(&serde_json::to_string(&second).unwrap()).unwrap(), second);
}

#[test]
fn a_reply_ends_at_max_tokens_or_at_the_context() {
    let counts = |job: &Job| {
        let transcript = alone(job, 16);
        (transcript.scored.len(), transcript.generated.len(), transcript.ending)
    };
    assert_eq!(counts(&job(4, 3)), (0, 3, Some(Ending::Length)));
    assert_eq!(counts(&job(10, usize::MAX)), (0, 6, Some(Ending::Length)));
    assert_eq!(counts(&Job { prompt_logprobs: Some(0), ..job(16, 0) }), (15, 0, Some(Ending::Length)));
    assert_eq!(counts(&Job { prompt: vec![POISON], ..job(1, 5) }), (0, 0, Some(Ending::NotFinite)));
}

#[test]
fn a_prompt_that_is_empty_or_fills_the_context_is_refused() {
    assert_eq!(job(0, 1).check(16), Err(Refusal::EmptyPrompt));
    assert_eq!(job(16, 1).check(16), Err(Refusal::PromptTooLong));
}
