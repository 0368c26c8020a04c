//! Fills one step, in two passes.
//!
//! The first goes by age through the streams and the oldest prompt, which is the lead. These insist: short of pages,
//! they preempt the youngest sequence, which is never one that is planned already. The second offers what is left to
//! the other prompts and to the queue, in the policy's order, and preempts nobody.
//!
//! A prompt stops short of an input that the encoder has yet to finish. A step of [`Pass::Source`] has only sources.

use std::time::Duration;

use super::{Policy, Scheduler, policy::Budget, sequence::Sequence};
use crate::{PAGE_TOKENS, Pass, SequenceId, Step};

/// Under `slai`, shorter prompts leave the lead at least one part in this many of the budget.
const LEAD_PARTS: usize = 4;

/// A step as it is being planned.
pub(super) struct Outline {
    pub step: Step,
    pub work: f64,
    /// Whether any span is of a prompt.
    pub has_prompt: bool,
    draws: usize,
    budget: Budget,
    /// Whether the queue may be drawn on. It closes when the sequence whose turn it is has to wait.
    open: bool,
    now: Duration,
}

impl Scheduler {
    pub(super) fn plan(&mut self, pass: Pass, now: Duration) -> Outline {
        let budget = Budget { tokens: self.settings.step_tokens, draws: self.settings.step_draws, work: f64::INFINITY };
        let step = Step { spans: Vec::with_capacity(self.running.len()), pass, part: None };
        let mut outline = Outline { step, work: 0.0, has_prompt: false, draws: 0, budget, open: true, now };
        if let Some(&suspect) = self.suspects.first() {
            self.plan_alone(suspect, &mut outline);
            return outline;
        }
        let lead = self.running.iter().find(|sequence| sequence.is_prompt()).map(|lead| lead.id);
        if let Some(senior) = self.waiting.oldest().filter(|&oldest| lead.is_none_or(|lead| oldest < lead)) {
            outline.open = self.admit(senior, now) || (self.park_resting() && self.admit(senior, now));
        }
        self.set_aside_for_streams(&mut outline.budget);
        let prompts = self.plan_by_age(&mut outline);
        self.plan_by_policy(prompts, &mut outline);
        // A beam that is short of pages cannot preempt an older one, which would rest until it had drawn.
        if outline.step.spans.is_empty() && !outline.open && self.park_resting() {
            return self.plan(pass, now);
        }
        outline
    }

    fn plan_alone(&mut self, id: SequenceId, outline: &mut Outline) {
        while self.running.last().is_some_and(|other| other.id != id) {
            self.park_youngest();
        }
        if (!self.running.is_empty() || self.admit(id, outline.now)) && self.catch_up(0) {
            self.span_end(0, outline.budget.tokens, outline).map(|end| self.insist(0, end, outline));
        }
    }

    /// Of a running sequence's next span, with at most `tokens`. There is none while it waits for another pass.
    fn span_end(&self, index: usize, tokens: usize, outline: &Outline) -> Option<usize> {
        let sequence = &self.running[index];
        let frontier = sequence.inputs.frontier(sequence.planned, outline.step.pass);
        let end = sequence.reach(tokens, outline.budget.draws, self.cache.has_checkpoints());
        (frontier > sequence.planned).then_some(end.min(frontier))
    }

    pub(super) fn has_source_to_store(&self) -> bool {
        let is_ready =
            |sequence: &Sequence| sequence.inputs.frontier(sequence.planned, Pass::Source) > sequence.planned;
        self.encoding.is_some() && self.running.iter().any(is_ready)
    }

    fn set_aside_for_streams(&mut self, budget: &mut Budget) {
        let mut spare = budget.tokens - self.running.len();
        for stream in self.running.iter_mut().filter(|sequence| sequence.is_stream()) {
            if stream.lag > spare {
                stream.lag = 0;
                continue;
            }
            spare -= stream.lag;
            budget.tokens -= 1 + stream.lag;
            budget.draws -= 1;
            budget.work = budget.work.min(self.pace.affordable()) - self.pace.work(stream.planned, 1 + stream.lag);
        }
    }

    /// Returns the prompts other than the lead.
    fn plan_by_age(&mut self, outline: &mut Outline) -> Vec<SequenceId> {
        let (mut index, mut lead, mut others) = (0, None, Vec::new());
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.is_stream() && outline.step.pass == Pass::Main {
                let end = sequence.planned + sequence.lag + 1;
                self.cache.publish(&mut sequence.holding, &sequence.tokens, sequence.planned);
                self.insist(index, end, outline);
            } else if sequence.is_prompt() && *lead.get_or_insert(index) != index {
                others.push(sequence.id);
            } else if sequence.is_prompt() && self.catch_up(index) {
                let tokens = self.lead_share(index, outline);
                if self.span_end(index, tokens, outline).is_some_and(|end| self.insist(index, end, outline)) {
                    self.charge(outline);
                }
            }
            index += 1;
        }
        others
    }

    /// However late steps are running, the lead gets to the end of its page.
    fn lead_share(&mut self, index: usize, outline: &Outline) -> usize {
        let (position, length) = (self.running[index].planned, remaining(&self.running[index]));
        let tokens = self.pace.tokens(position, &outline.budget);
        let share = match self.settings.policy {
            Policy::Fifo => tokens,
            Policy::Slai { .. } => tokens.saturating_sub(self.demand(length, outline)).max(tokens / LEAD_PARTS),
        };
        share.max(PAGE_TOKENS - position % PAGE_TOKENS).min(outline.budget.tokens)
    }

    /// The tokens that prompts shorter than `length` could use in this step.
    fn demand(&mut self, length: usize, outline: &Outline) -> usize {
        let shortest = self.waiting.by_length().next().filter(|&(shortest, _)| outline.open && shortest < length);
        let admitting = shortest.is_some_and(|(_, id)| self.can_admit(id));
        let slots = if admitting { self.settings.max_running - self.running.len() } else { 0 };
        let queued = self.waiting.by_length().take(slots).map(|(length, _)| length);
        let running = self.running.iter().filter(|sequence| sequence.is_prompt()).map(remaining);
        queued.chain(running).filter(|&other| other < length).sum()
    }

    fn plan_by_policy(&mut self, running: Vec<SequenceId>, outline: &mut Outline) {
        let by_length = matches!(self.settings.policy, Policy::Slai { .. });
        let rank =
            |id| (if by_length { self.index_of(id).map_or(0, |at| remaining(&self.running[at])) } else { 0 }, id);
        let mut running: Vec<_> = running.into_iter().map(rank).collect();
        running.sort_unstable_by(|a, b| b.cmp(a));
        while self.pace.tokens(0, &outline.budget) > 0 {
            let queued =
                if by_length { self.waiting.by_length().next() } else { self.waiting.oldest().map(|id| (0, id)) };
            let Some(next @ (_, id)) = queued.filter(|_| outline.open).into_iter().chain(running.last().copied()).min()
            else {
                return;
            };
            if running.pop_if(|last| *last == next).is_none() {
                outline.open = self.admit(id, outline.now);
            }
            if self.index_of(id).is_some_and(|index| !self.offer(index, outline)) {
                return;
            }
        }
    }

    /// Gives a prompt what is left, and returns whether others should be offered any. A few tokens that would end
    /// inside a page are not worth a span.
    fn offer(&mut self, index: usize, outline: &mut Outline) -> bool {
        if !self.catch_up(index) {
            return true;
        }
        let sequence = &self.running[index];
        let tokens = self.pace.tokens(sequence.planned, &outline.budget);
        let Some(end) = self.span_end(index, tokens, outline) else { return true };
        let worthwhile = end == sequence.goal() || (end > sequence.planned && end.is_multiple_of(PAGE_TOKENS));
        let planned = worthwhile && self.extend(index, end, outline);
        if planned {
            self.charge(outline);
        }
        planned
    }

    /// Plans a span at the cost of younger sequences. Returns false if this one was the youngest left.
    fn insist(&mut self, index: usize, end: usize, outline: &mut Outline) -> bool {
        while index < self.running.len() {
            if self.extend(index, end, outline) {
                return true;
            }
            self.counts.preemptions += u64::from(self.running.last().is_some_and(|victim| !victim.is_spent()));
            self.park_youngest();
            outline.open = false;
        }
        false
    }

    /// Plans a span, if there are pages for it.
    fn extend(&mut self, index: usize, end: usize, outline: &mut Outline) -> bool {
        let sequence = &mut self.running[index];
        if !self.cache.reserve(&mut sequence.holding, &(sequence.planned..end)) {
            return false;
        }
        outline.has_prompt |= sequence.is_prompt();
        outline.work += self.pace.work(sequence.planned, end - sequence.planned);
        outline.draws += sequence.plan(&mut outline.step, end, outline.draws, &mut self.cache).draws.len();
        true
    }

    /// Takes the latest span out of the prompts' budget.
    fn charge(&self, Outline { step, budget, .. }: &mut Outline) {
        if let Some(span) = step.spans.last() {
            budget.tokens -= span.tokens.len();
            budget.draws -= span.draws.len();
            budget.work -= self.pace.work(span.start.index(), span.tokens.len());
        }
    }

    fn catch_up(&mut self, index: usize) -> bool {
        let sequence = &mut self.running[index];
        let before = sequence.cached_tokens;
        let ready = sequence.catch_up(&mut self.cache);
        if self.settings.prefix_caching {
            self.counts.prefix_cache_hits += (sequence.cached_tokens - before) as u64;
        }
        self.counts.encoder_cache_hits += self.encoding.as_mut().map_or(0, |encoding| encoding.supply(sequence));
        ready
    }

    /// The slots of the adapters that are in use.
    fn busy_slots(&self) -> impl Iterator<Item = u8> + Clone {
        let batch = self.encoding.iter().flat_map(|encoding| &encoding.batch).flat_map(|batch| &batch.spans);
        self.running.iter().filter_map(|sequence| sequence.slot).chain(batch.filter_map(|span| span.adapter))
    }

    /// Starting a sequence that would not fit only throws its work away.
    fn can_admit(&mut self, id: SequenceId) -> bool {
        let others = self.running.iter().map(|other| (&other.holding, other.goal()));
        let adapter = self.waiting.get_mut(id).and_then(|sequence| sequence.adapter.clone());
        self.running.len() < self.settings.max_running
            && adapter.is_none_or(|adapter| self.slots.find(&adapter, self.busy_slots()).is_some())
            && self.waiting.get_mut(id).is_some_and(|sequence| {
                let goal = sequence.goal();
                // It can share only what needs no draw, which for a prompt that is scored may be nothing.
                let shareable = sequence.reach(goal, 0, false);
                !sequence.is_spent()
                    && self.cache.has_room(&mut sequence.holding, &sequence.tokens[..shareable], goal, others)
            })
    }

    fn admit(&mut self, id: SequenceId, now: Duration) -> bool {
        let Some(mut sequence) = self.can_admit(id).then(|| self.waiting.remove(id)).flatten() else { return false };
        if sequence.started.is_none() && self.settings.prefix_caching {
            self.counts.prefix_cache_queries += sequence.prompt_length() as u64;
        }
        sequence.started.get_or_insert(now);
        if let Some(adapter) = &sequence.adapter {
            sequence.slot = self.slots.find(adapter, self.busy_slots());
            sequence.slot.into_iter().for_each(|slot| self.slots.claim(slot, adapter));
        }
        let index = self.running.partition_point(|other| other.id < id);
        self.running.insert(index, sequence);
        // Its prefix is held at once, before anybody makes room by evicting it.
        self.catch_up(index);
        true
    }

    pub(super) fn park_youngest(&mut self) {
        if let Some(mut sequence) = self.running.pop() {
            sequence.release(&mut self.cache);
            self.enqueue(sequence);
        }
    }
}

fn remaining(sequence: &Sequence) -> usize {
    sequence.goal() - sequence.planned
}
