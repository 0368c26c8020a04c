//! Decides which tokens run in each step. It is a state machine that is given the time, and names no device or model.
//!
//! There are no prefill and decode phases: a step gives sequences spans of the tokens that they know and have not
//! computed. Arithmetic does not depend on the plan, so nothing decided here changes a token. It keeps these true:
//!
//! - Pages are taken as tokens arrive. When there are none, the youngest sequence gives its own to the cache, and
//!   comes back through the same lookup as a new one.
//! - Each pool holds a whole context, so the oldest running sequence always advances. While the oldest prompt is
//!   waiting for room, no younger one starts.
//! - Every running sequence has room for a token and a draw in every step.
//! - The cost of a step does not depend on how many sequences are waiting.

mod beams;
mod burst;
mod encoding;
mod job;
mod plan;
mod policy;
mod queue;
mod sampler;
mod sequence;
mod settings;
mod slots;
mod speculation;
mod state;
#[cfg(test)]
mod tests;
mod turn;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use beams::Searching;
pub use beams::{Beams, Stopping, Stops};
use burst::Burst;
use encoding::Encoding;
pub use encoding::{Content, Encoder, Input, Purpose};
pub use job::{Ending, Job, Refusal, Sampling, Update};
use policy::Pace;
pub use policy::Policy;
use queue::Queue;
pub(crate) use sampler::mix;
use sequence::Sequence;
pub use settings::Settings;
use slots::Slots;
use speculation::Speculation;
pub use speculation::{Ask, DraftModel, DraftPass, Drafter, MAX_DRAFT, Ngram};
use state::{Cache, Key};
pub use state::{Group, Retention, SwapKey, SwapOrder};
use turn::Round;

use crate::{Mask, Pass, SequenceId};

/// [`add`](Self::add) jobs, then [`begin`](Self::begin) and [`finish`](Self::finish) rounds.
/// Times are measured from any one moment.
#[derive(Debug)]
pub struct Scheduler {
    settings: Settings,
    cache: Cache,
    slots: Slots,
    speculation: Option<Speculation>,
    encoding: Option<Encoding>,
    searches: BTreeMap<SequenceId, Searching>,
    pace: Pace,
    /// Oldest first.
    running: Vec<Sequence>,
    waiting: Queue,
    /// Those whose masks are late, and resting beams that hold no pages.
    paused: BTreeMap<SequenceId, Sequence>,
    deadlines: BTreeSet<(Duration, SequenceId)>,
    /// Those that may be what makes the device fail. While there are any, the oldest of them runs alone.
    suspects: BTreeSet<SequenceId>,
    burst: Option<Burst>,
    in_flight: VecDeque<Round>,
    /// Of the latest round. The others get their turns first.
    last_pass: Pass,
    /// Of the latest round that was not the encoder's.
    last_step_took: Duration,
    settled_at: Duration,
    next_id: u64,
    counts: Load,
}

/// How busy a scheduler is, and has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Sequences that hold pages.
    pub running: usize,
    /// Sequences that hold none.
    pub waiting: usize,
    /// Pages held. With several pools it is the fullest one's share, as pages of the first.
    pub pages_in_use: usize,
    /// Pages that nobody holds, and that keep a prefix. They are counted likewise.
    pub pages_idle: usize,
    /// Times that a sequence has given up its pages to an older one.
    pub preemptions: u64,
    /// Prompt tokens looked up in the prefix cache.
    pub prefix_cache_queries: u64,
    /// Those that were found.
    pub prefix_cache_hits: u64,
    /// Tokens whose pages came back from swap.
    pub swapped_in_tokens: u64,
    /// Spans that have had guesses.
    pub drafts: u64,
    /// The guesses in them.
    pub draft_tokens: u64,
    /// Those that were accepted.
    pub accepted_tokens: u64,
    /// Inputs that the encoder has finished.
    pub encoded_inputs: u64,
    /// The batches that they were in.
    pub encoder_batches: u64,
    /// Inputs whose outputs came from its cache.
    pub encoder_cache_hits: u64,
}

impl Scheduler {
    /// # Panics
    /// If a limit is zero or a pool cannot hold the context, since some job could then never finish.
    pub fn new(mut settings: Settings) -> Self {
        let Settings { step_tokens, step_draws, context, .. } = settings;
        settings.max_running = settings.max_running.min(step_tokens).min(step_draws);
        assert!(settings.max_running > 0, "a step must have room for a token");
        let holds_context = |group: &Group| group.pages >= group.retention.peak(context, step_tokens);
        assert!(settings.groups.iter().all(holds_context), "each pool must hold a whole context");
        Scheduler {
            cache: Cache::new(&settings.groups, step_tokens, settings.swap),
            slots: Slots::new(settings.adapter_slots),
            speculation: None,
            encoding: None,
            searches: BTreeMap::new(),
            last_pass: Pass::Main,
            last_step_took: Duration::ZERO,
            pace: Pace::new(settings.policy),
            settings,
            running: Vec::new(),
            waiting: Queue::default(),
            paused: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            suspects: BTreeSet::new(),
            burst: None,
            in_flight: VecDeque::new(),
            settled_at: Duration::ZERO,
            next_id: 0,
            counts: Load::default(),
        }
    }

    /// Queues `choices` sequences for a job. They share its prompt's pages, and the seed of each is one more than that
    /// of the one before.
    pub fn add(&mut self, mut job: Job, choices: usize, now: Duration) -> Result<Vec<SequenceId>, Refusal> {
        job.check(self.settings.context)?;
        self.gather(job.prompt.len(), choices, now);
        let id = SequenceId(self.next_id);
        self.next_id += choices as u64;
        let adapted = |root: Key| job.adapter.as_ref().map_or(root, |adapter| root.adapted(adapter));
        let shared = adapted(Key::shared(&job.salt));
        let holding =
            self.cache.holding(if self.settings.prefix_caching { shared } else { adapted(Key::private(id)) }, &job);
        let beams = job.beams.take().filter(|_| job.max_tokens > 0);
        let first = Sequence::new(id, job, self.settings.context, holding, shared);
        if let Some(beams) = beams {
            return Ok(self.start_search(first, beams, choices));
        }
        let forks: Vec<_> = (1..choices as u64).map(|choice| first.fork(choice)).collect();
        let queue = |sequence: Sequence| {
            let id = sequence.id;
            self.deadlines.extend(sequence.deadline.map(|deadline| (deadline, id)));
            self.enqueue(sequence);
            id
        };
        Ok([first].into_iter().chain(forks).take(choices).map(queue).collect())
    }

    /// Says what a sequence's next token may be. Call it after the update with the token before, and before the next
    /// [`finish`](Self::finish): the forward pass does not need it, so it can be worked out while that runs.
    pub fn set_mask(&mut self, id: SequenceId, mask: Option<Mask>) {
        if let Some(sequence) = self.paused.remove(&id) {
            self.enqueue(sequence);
        }
        if let Some(sequence) = self.sequence_mut(id, &mut 0) {
            sequence.mask = mask;
        }
    }

    /// Call this in place of [`set_mask`](Self::set_mask) if the mask is not ready, and that once it is, but only after
    /// the next `finish`. The sequence gives up its draw and its pages, as in a preemption, so nobody waits for it.
    pub fn pause(&mut self, id: SequenceId) {
        let running = self.index_of(id).map(|index| self.running.remove(index));
        if let Some(mut sequence) = running.or_else(|| self.waiting.remove(id)) {
            sequence.lose_draws();
            sequence.release(&mut self.cache);
            self.suspects.remove(&id);
            self.paused.insert(id, sequence);
        }
    }

    /// Ends a sequence and frees its pages, unless it has ended already.
    pub fn cancel(&mut self, id: SequenceId) -> Option<Update> {
        self.end(id, Ending::Cancelled).or_else(|| self.cancel_choice(id))
    }

    /// Ends the sequences whose deadlines have come, wherever they are.
    pub fn expire(&mut self, now: Duration) -> Vec<Update> {
        let mut updates = Vec::new();
        while let Some(&(_, id)) = self.deadlines.first().filter(|&&(deadline, _)| deadline <= now) {
            updates.extend(self.abort(id, Ending::Timeout));
        }
        updates
    }

    /// When the passing of time alone gives the scheduler something to do.
    pub fn wake_at(&self) -> Option<Duration> {
        let deadline = self.deadlines.first().map(|&(deadline, _)| deadline);
        deadline.into_iter().chain(self.burst.as_ref().map(Burst::ends_at)).min()
    }

    /// What the swap store should do next. Pass these on before waiting for anything.
    pub fn take_swap_orders(&mut self) -> Vec<SwapOrder> {
        self.cache.take_swap_orders()
    }

    /// The store's answer to [`SwapOrder::Fetch`]: exactly what was kept, or nothing.
    pub fn fetched(&mut self, key: SwapKey, contents: Option<Vec<u8>>) {
        self.cache.fetched(key, contents);
    }

    /// The store no longer has `key`.
    pub fn dropped(&mut self, key: &SwapKey) {
        self.cache.dropped(key);
    }

    /// The current load.
    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len() + self.paused.len(),
            pages_in_use: self.cache.held_pages(),
            pages_idle: self.cache.idle_pages(),
            swapped_in_tokens: self.cache.swapped_in_tokens,
            ..self.counts
        }
    }

    /// Opens a burst if the scheduler is idle, and closes one that would fill a step.
    fn gather(&mut self, tokens: usize, sequences: usize, now: Duration) {
        let Settings { admission_window, step_tokens, max_running, .. } = self.settings;
        if !admission_window.is_zero() && self.running.len() + self.waiting.len() == 0 {
            self.burst = Some(Burst::new(admission_window, now));
        }
        self.burst.iter_mut().for_each(|burst| burst.add(tokens, now));
        self.burst.take_if(|burst| burst.tokens >= step_tokens || self.waiting.len() + sequences >= max_running);
    }

    fn enqueue(&mut self, mut sequence: Sequence) {
        if sequence.is_resting() {
            return drop(self.paused.insert(sequence.id, sequence));
        }
        let length = match self.settings.policy {
            Policy::Fifo => 0,
            Policy::Slai { .. } => sequence.expected_length(&self.cache),
        };
        self.waiting.insert(sequence, length);
    }

    fn index_of(&self, id: SequenceId) -> Option<usize> {
        self.running.binary_search_by_key(&id, |sequence| sequence.id).ok()
    }

    /// `hint` is where to look first, and is left just past the sequence. Spans are mostly in order of age.
    fn sequence_mut(&mut self, id: SequenceId, hint: &mut usize) -> Option<&mut Sequence> {
        let hinted = self.running.get(*hint).is_some_and(|sequence| sequence.id == id).then_some(*hint);
        let Some(index) = hinted.or_else(|| self.index_of(id)) else { return self.waiting.get_mut(id) };
        *hint = index + 1;
        Some(&mut self.running[index])
    }

    fn remove(&mut self, id: SequenceId) -> Option<Sequence> {
        let running = self.index_of(id).map(|index| self.running.remove(index));
        running.or_else(|| self.waiting.remove(id)).or_else(|| self.paused.remove(&id))
    }

    /// Frees the pages of a sequence that has been removed. Should a passing fault have `spoiled` them, the next request
    /// deserves new ones.
    fn retire(&mut self, sequence: &mut Sequence, spoiled: bool) {
        sequence.release(&mut self.cache);
        if !self.settings.prefix_caching || spoiled {
            self.cache.forget(&sequence.holding);
        }
    }

    fn end(&mut self, id: SequenceId, ending: Ending) -> Option<Update> {
        let mut sequence = self.remove(id)?;
        self.retire(&mut sequence, ending == Ending::NotFinite);
        sequence.deadline.map(|deadline| self.deadlines.remove(&(deadline, id)));
        self.suspects.remove(&id);
        self.speculation.iter_mut().for_each(|speculation| speculation.drafter.forget(id));
        Some(sequence.update(Some(ending)))
    }

    /// Ends a sequence, or the whole search that it stands for or is a beam of.
    fn abort(&mut self, id: SequenceId, ending: Ending) -> Vec<Update> {
        let search = self.sequence_mut(id, &mut 0).and_then(|sequence| Some(sequence.beam.as_ref()?.search));
        match search.or(self.searches.contains_key(&id).then_some(id)) {
            Some(search) => self.end_search(search, Some(ending)),
            None => self.end(id, ending).into_iter().collect(),
        }
    }
}
