//! Decides which tokens run in each step. It is a state machine with no I/O, and names no device or model.
//!
//! There are no prefill and decode phases. Each step gives every sequence, oldest first, a span of the tokens that
//! it knows and has not computed, until the budget runs out. It keeps these true:
//!
//! - Pages are taken as tokens arrive. When there are none, the youngest sequence gives up its own, and later
//!   recomputes. Arithmetic does not depend on the plan, so that changes none of its tokens.
//! - The pool holds a whole context, so the oldest sequence always advances.
//! - Every running sequence is older than every waiting one, and both lists are in order of arrival.

mod job;
mod pages;
mod sampler;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use job::{Ending, Job, Refusal, Sampling, Update};
use pages::PagePool;
use sequence::Sequence;

use crate::{Limits, Outcome, PAGE_TOKENS, SequenceId, Step};

/// The loop is [`plan`](Self::plan), run the step on a device, [`settle`](Self::settle).
#[derive(Debug)]
pub struct Scheduler {
    limits: Limits,
    max_running: usize,
    pool: PagePool,
    running: Vec<Sequence>,
    waiting: VecDeque<Sequence>,
    next_id: u64,
    preemptions: u64,
}

/// How busy a scheduler is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Sequences that hold pages.
    pub running: usize,
    /// Sequences that hold none.
    pub waiting: usize,
    /// Pages held.
    pub pages_in_use: usize,
    /// Times that a sequence has given up its pages.
    pub preemptions: u64,
}

impl Scheduler {
    /// # Panics
    /// If a limit is zero or the pool is smaller than the context, since some job could then never finish.
    pub fn new(limits: Limits, max_running: usize) -> Self {
        assert!(limits.step_tokens.min(limits.step_draws).min(max_running) > 0, "a step must have room for a token");
        assert!(limits.cache_tokens() >= limits.context, "the pool must hold a whole context");
        let pool = PagePool::new(limits.pages);
        Scheduler { limits, max_running, pool, running: vec![], waiting: VecDeque::new(), next_id: 0, preemptions: 0 }
    }

    /// Queues a job.
    pub fn add(&mut self, job: Job) -> Result<SequenceId, Refusal> {
        job.check(self.limits.context)?;
        let id = SequenceId(self.next_id);
        self.next_id += 1;
        self.waiting.push_back(Sequence::new(id, job, self.limits.context));
        Ok(id)
    }

    /// Forgets a sequence and frees its pages. One that has already ended is ignored.
    pub fn cancel(&mut self, id: SequenceId) {
        if let Ok(index) = self.running.binary_search_by_key(&id, |sequence| sequence.id) {
            self.pool.release(&mut self.running.remove(index).pages);
        } else if let Ok(index) = self.waiting.binary_search_by_key(&id, |sequence| sequence.id) {
            self.waiting.remove(index);
        }
    }

    /// The next step, or `None` if there are no sequences. Settle it before planning another.
    pub fn plan(&mut self) -> Option<Step> {
        let Limits { step_tokens: mut tokens, step_draws: mut draws, .. } = self.limits;
        let mut step = Step::default();
        while tokens > 0 && draws > 0 {
            let index = step.spans.len();
            if index == self.running.len() && !self.admit() {
                break;
            }
            let end = self.running[index].reach(tokens, draws);
            if !self.reserve(index, end) {
                break;
            }
            let span = self.running[index].span(end);
            tokens -= span.tokens.len();
            draws -= span.draws.len();
            step.spans.push(span);
        }
        (!step.spans.is_empty()).then_some(step)
    }

    /// Takes in a step's outcomes, and says what became of each sequence. Those cancelled meanwhile are skipped.
    pub fn settle(&mut self, step: &Step, outcomes: Vec<Outcome>) -> Vec<Update> {
        let mut outcomes = outcomes.into_iter();
        let mut updates = Vec::with_capacity(step.spans.len());
        for span in &step.spans {
            let own = outcomes.by_ref().take(span.draws.len()).collect();
            if let Ok(index) = self.running.binary_search_by_key(&span.sequence, |sequence| sequence.id) {
                let update = self.running[index].settle(span, own);
                if update.ending.is_some() {
                    self.cancel(span.sequence);
                }
                updates.push(update);
            }
        }
        updates
    }

    /// The sequences that hold pages.
    pub fn running(&self) -> Vec<SequenceId> {
        self.running.iter().map(|sequence| sequence.id).collect()
    }

    /// The current load.
    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            waiting: self.waiting.len(),
            pages_in_use: self.limits.pages - self.pool.free(),
            preemptions: self.preemptions,
        }
    }

    /// Starts the oldest waiting sequence, if all that it knows would fit. Starting one that would not only throws
    /// its work away.
    fn admit(&mut self) -> bool {
        let room = if self.running.len() < self.max_running { self.pool.free() * PAGE_TOKENS } else { 0 };
        self.waiting.pop_front_if(|next| next.known() <= room).map(|next| self.running.push(next)).is_some()
    }

    /// Finds pages for a running sequence up to `end`, at the cost of younger ones, none of which is planned yet.
    /// Returns false if the sequence was itself the youngest left.
    fn reserve(&mut self, index: usize, end: usize) -> bool {
        while let Some(sequence) = self.running.get_mut(index) {
            if self.pool.grow(&mut sequence.pages, end.div_ceil(PAGE_TOKENS)) {
                return true;
            }
            self.preempt_youngest();
        }
        false
    }

    fn preempt_youngest(&mut self) {
        if let Some(mut victim) = self.running.pop() {
            self.pool.release(&mut victim.pages);
            victim.computed = 0;
            self.waiting.push_front(victim);
            self.preemptions += 1;
        }
    }
}
