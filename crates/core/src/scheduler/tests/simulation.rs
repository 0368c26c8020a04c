//! Seeded runs with everything varied at once. Each job must get what it gets alone.

use std::{ops::Range, sync::Arc};

use fastrand::Rng;

use super::{
    device::{CRASH, POISON, VOCABULARY},
    *,
};
use crate::{
    Filters, PAGE_TOKENS, Step, TokenId,
    adapter::{Adapter, Delta},
};

/// Cancellations stop after this many turns, or they would in time end a sequence that goes round in circles.
const CANCELLING_TURNS: usize = 300;

/// One span for the prompt, then one for each token, with no cache and no overlap.
fn alone(job: &Job, choice: usize, settings: &Settings) -> Transcript {
    let context = settings.context;
    let groups = settings.groups.iter().map(|&group| Group { pages: context.div_ceil(PAGE_TOKENS), ..group }).collect();
    let plain = Settings::new(
        crate::Limits { step_tokens: context, step_draws: context, context, pages: Default::default() },
        1,
    );
    let mut rig = Rig::new(Settings { groups, prefix_caching: false, overlap: false, adapter_slots: 1, ..plain });
    rig.scheduler.encode_with(inputs::encoder(1, 0));
    let choices = if job.beams.is_some() { choice + 1 } else { 1 };
    let id = rig.fork(Job { deadline: None, ..job.clone() }, choices)[choices - 1];
    rig.finish();
    rig.records.remove(&id).unwrap().transcript
}

fn random_settings(random: &mut Rng) -> Settings {
    let (context, step_tokens) = (random.usize(2..160), random.usize(1..80));
    let retentions = [Retention::All, Retention::Window(random.usize(1..50)), Retention::Checkpoint];
    let mask = if random.u8(..4) == 0 { 1 } else { random.u8(1..8) };
    let groups = (0..3).filter(|bit| mask >> bit & 1 == 1).map(|bit| {
        let spare = if random.bool() { random.usize(..4) } else { random.usize(..24) };
        let pages = retentions[bit].peak(context, step_tokens) + spare;
        Group { retention: retentions[bit], pages, idle_pages: random.usize(..2 * pages) }
    });
    let groups = groups.collect();
    let slai = Policy::Slai { deadline: Duration::from_micros(random.u64(1..9000)), attention_parity: 1000.0 };
    Settings {
        step_tokens,
        step_draws: random.usize(1..12),
        context,
        groups,
        max_running: random.usize(1..10),
        policy: if random.bool() { Policy::Fifo } else { slai },
        admission_window: Duration::from_millis(if random.u8(..4) == 0 { random.u64(..20) } else { 0 }),
        prefix_caching: random.u8(..4) > 0,
        swap: random.bool(),
        overlap: random.u8(..4) > 0,
        adapter_slots: if random.u8(..3) == 0 { random.usize(1..4) } else { 0 },
    }
}

/// The fake device drafts well with its own pass, and so does a second one unless a job has an adapter or penalties.
fn random_drafter(random: &mut Rng, settings: &Settings) -> Option<Box<dyn Drafter>> {
    let (vocabulary, cost) = (VOCABULARY as usize, random.f64() / 8.0);
    let is_recurrent = settings.groups.iter().any(|group| group.retention == Retention::Checkpoint);
    let own = Settings { swap: false, admission_window: Duration::ZERO, ..settings.clone() };
    let load = {
        let own = own.clone();
        move || Ok(Box::new(FakeDevice::new(&own, Clock::default())) as _)
    };
    match random.u8(..8) {
        0 => Some(Box::<Ngram>::default()),
        1 | 2 => Some(Box::new(DraftPass { vocabulary, is_recurrent, cost })),
        3 => Some(Box::new(DraftModel::new(own, vocabulary, cost, load).unwrap())),
        _ => None,
    }
}

/// One of four, each time as a new copy.
fn random_adapter(random: &mut Rng) -> Arc<Adapter> {
    Arc::new(Adapter::new(vec![vec![Delta::new(1, &[random.u8(..4).into()], &[1.0])]]))
}

/// Most prompts go on from a part of an earlier prompt or reply, as the turns of a chat do.
fn random_job(random: &mut Rng, texts: &[Vec<TokenId>], context: usize, crashes: bool) -> Job {
    let length = random.usize(1..context).div_ceil(random.usize(1..3));
    let mut prompt = random.choice(texts).filter(|_| random.u8(..4) > 0).cloned().unwrap_or_default();
    prompt.truncate(if random.bool() { length } else { random.usize(..=length) });
    prompt.resize_with(length, || TokenId(random.u32(..VOCABULARY)));
    if let Some(latest) = texts.last().filter(|latest| latest.len() + 1 < context && random.u8(..4) == 0) {
        prompt = [&latest[..], &[TokenId(0)]].concat();
    }
    let length = prompt.len();
    // Most of what can go wrong at the end of a reply does so at the end of a page.
    let to_end_of_page = length.next_multiple_of(PAGE_TOKENS) - length + random.usize(..3);
    match random.u8(..30) {
        0 => prompt[random.usize(..length)] = POISON,
        1..4 if crashes => prompt[0] = CRASH,
        _ => {}
    }
    let filters = Filters { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0 };
    Job {
        prompt,
        sampling: Sampling {
            filters: random.bool().then_some(filters),
            seed: random.u64(..),
            frequency_penalty: random.u8(..2).into(),
            ..Sampling::default()
        },
        max_tokens: if random.u8(..4) == 0 { to_end_of_page } else { random.usize(..100) },
        min_tokens: random.usize(..4),
        stop_tokens: vec![TokenId(random.u32(..4 * VOCABULARY))],
        prompt_logprobs: (random.u8(..6) == 0).then_some(0),
        salt: ["", "", "", "tenant"][random.usize(..4)].into(),
        ..Job::default()
    }
}

fn random_beams(random: &mut Rng) -> Beams {
    let stopping = [Stopping::WhenFull, Stopping::WhenUnlikely, Stopping::WhenImpossible][random.usize(..3)];
    Beams { width: random.usize(4..7), length_penalty: random.f32() * 2.0, stopping, forced: 0, stops: None }
}

/// How often each mechanism came into play.
#[derive(Debug, Default)]
struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    fn count(&mut self, what: &'static str, times: u64) {
        *self.0.entry(what).or_default() += times;
    }
}

struct Simulation {
    random: Rng,
    rig: Rig,
    expected: BTreeMap<SequenceId, (Job, Transcript)>,
    texts: Vec<Vec<TokenId>>,
    /// A run has requests that crash the device, or else a few faults of nobody's making.
    crashes: bool,
    has_encoder: bool,
    has_searches: bool,
    passing_faults: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut rig = Rig::new(random_settings(&mut random));
        rig.store.capacity = random.usize(..120);
        (rig.lateness, rig.random) = ([0.0, 0.0, 0.05, 0.5][random.usize(..4)], random.fork());
        if let Some(drafter) = random_drafter(&mut random, &rig.settings) {
            rig.scheduler.speculate(drafter, random.bool().then(|| random.usize(1..=MAX_DRAFT)));
        }
        let crashes = random.u8(..8) == 0;
        let passing_faults = if crashes { 0 } else { random.usize(..6).saturating_sub(3) };
        let (has_encoder, has_searches) = (random.u8(..3) == 0, random.u8(..5) == 0);
        if has_encoder {
            rig.scheduler.encode_with(inputs::encoder(random.usize(1..4), random.usize(..3)));
        }
        Simulation {
            random,
            rig,
            expected: BTreeMap::new(),
            texts: Vec::new(),
            crashes,
            has_encoder,
            has_searches,
            passing_faults,
        }
    }

    fn arrive(&mut self) {
        let mut job = random_job(&mut self.random, &self.texts, self.rig.settings.context, self.crashes);
        job.adapter =
            (self.random.usize(..=self.rig.settings.adapter_slots) > 0).then(|| random_adapter(&mut self.random));
        if self.has_searches && self.random.bool() {
            (job.beams, job.max_tokens) = (Some(random_beams(&mut self.random)), job.max_tokens.min(20));
            job.stop_tokens[0].0 %= VOCABULARY;
        }
        if self.has_encoder && self.random.u8(..4) > 0 {
            inputs::add_inputs(&mut job, &mut self.random);
        }
        let patience = Duration::from_millis(self.random.u64(..200));
        job.deadline = (self.random.u8(..10) == 0).then(|| self.rig.clock.get() + patience);
        let choices = if self.random.u8(..5) == 0 { self.random.usize(2..5) } else { 1 };
        for (choice, id) in self.rig.fork(job.clone(), choices).into_iter().enumerate() {
            let transcript = alone(&job, choice, &self.rig.settings);
            let reply = transcript.generated.iter().map(|drawn| drawn.token);
            self.texts.push(job.prompt.iter().copied().chain(reply).filter(|&token| token != CRASH).collect());
            self.expected.insert(id, (job.clone(), transcript));
            job.sampling.seed = job.sampling.seed.wrapping_add(1);
        }
    }

    fn disturb(&mut self, turn: usize) {
        let Simulation { random, rig, .. } = self;
        match random.u8(..150) {
            0 | 1 if turn < CANCELLING_TURNS => {
                let cancelled = random.choice(rig.records.keys()).and_then(|&id| rig.scheduler.cancel(id));
                cancelled.into_iter().for_each(|update| rig.record(update));
            }
            2..5 if self.passing_faults > 0 => {
                self.passing_faults -= 1;
                rig.device.calls_left = random.usize(..6);
            }
            // As if its checksum had failed.
            5..12 => drop(rig.store.kept.remove(random.usize(..8))),
            _ => {}
        }
        rig.store.work(random.usize(..6), &mut rig.scheduler);
    }

    fn run(&mut self) {
        let (mut arrivals, rarity) = (10, self.random.u8(2..20));
        for turn in 0..50_000 {
            while arrivals > 0 && self.random.u8(..rarity) == 0 {
                arrivals -= 1;
                self.arrive();
            }
            self.disturb(turn);
            if self.rig.turn() || !self.rig.store.orders.is_empty() {
                assert!(self.rig.scheduler.load().running <= self.rig.settings.max_running);
            } else if let Some(burst) = &self.rig.scheduler.burst {
                self.rig.clock.set(burst.ends_at());
            } else {
                let Load { running, waiting, pages_in_use, .. } = self.rig.scheduler.load();
                assert_eq!((running, waiting), (0, 0), "a sequence is stuck");
                assert_eq!((pages_in_use, self.rig.scheduler.wake_at()), (0, None), "something leaked");
                if arrivals == 0 {
                    return;
                }
            }
        }
        panic!("it did not finish")
    }

    fn check(&self, coverage: &mut Coverage) {
        for (id, (job, expected)) in &self.expected {
            let Record { transcript, progress, cached_tokens, .. } = &self.rig.records[id];
            assert!(progress.is_sorted_by(|a, b| a < b) && *cached_tokens < job.prompt.len());
            match transcript.ending.unwrap() {
                ending @ (Ending::Cancelled | Ending::Timeout) => {
                    assert!(expected.scored.starts_with(&transcript.scored));
                    assert!(job.beams.is_some() || expected.generated.starts_with(&transcript.generated));
                    coverage.count(if ending == Ending::Timeout { "timeouts" } else { "cancellations" }, 1);
                }
                ending => {
                    assert_eq!(transcript, expected);
                    assert!(transcript.generated.is_empty() || progress.last() == Some(&job.prompt.len()));
                    coverage.count("culprits", (ending == Ending::Fault).into());
                }
            }
        }
        let load = self.rig.scheduler.load();
        if !self.rig.settings.prefix_caching {
            assert_eq!((load.pages_idle, self.rig.store.kept.len()), (0, 0), "private pages outlived their jobs");
        }
        let spans = self.rig.device.steps.iter().flat_map(|step| &step.spans);
        coverage.count("fed spans", spans.filter(|span| span.fed.is_some()).count() as u64);
        let mixes = |step: &&Step| step.spans.iter().any(|span| span.adapter != step.spans[0].adapter);
        coverage.count("steps of several adapters", self.rig.device.steps.iter().filter(mixes).count() as u64);
        coverage.count("accepted guesses", load.accepted_tokens);
        coverage.count("rejected guesses", load.draft_tokens - load.accepted_tokens);
        coverage.count("copied pages", self.rig.device.copies);
        coverage.count("inputs that shared a batch", load.encoded_inputs - load.encoder_batches);
        coverage.count("inputs from the cache", load.encoder_cache_hits);
        coverage.count("pauses", self.rig.pauses);
        coverage.count("faults", self.rig.faults as u64);
        coverage.count("preemptions", load.preemptions);
        coverage.count("pages hit", load.prefix_cache_hits / PAGE_TOKENS as u64);
        coverage.count("pages swapped in", load.swapped_in_tokens / PAGE_TOKENS as u64);
    }
}

/// Names the seed of a run that fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The simulation failed with seed {}.", self.0);
        }
    }
}

fn simulate(seeds: Range<u64>) {
    let mut coverage = Coverage::default();
    for seed in seeds.clone().map(Seed) {
        let mut simulation = Simulation::new(seed.0);
        simulation.run();
        simulation.check(&mut coverage);
    }
    println!("{coverage:?}");
    let often = |&times: &u64| times > (seeds.end - seeds.start) / 20;
    assert!(coverage.0.len() == 15 && coverage.0.values().all(often), "too little was exercised");
}

#[test]
fn any_load_gives_each_job_what_it_gets_alone() {
    simulate(0..2000);
}

#[test]
#[ignore = "takes minutes; see docs/testing.md"]
fn so_do_200_000_more() {
    simulate(2000..202_000);
}
