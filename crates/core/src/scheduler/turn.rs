//! Drives an executor, one round at a time, and recovers when it fails.
//!
//! With overlap, a round's forward pass is started while the round before is still running. Its draws are started
//! only after that one has settled, so penalties see the latest token while the device never waits for the host.
//! Guesses need the latest token on the host, and decide where the next span starts, so a round with any runs alone.
//! So does one with beams, and one of the encoder.

use std::time::Duration;

use super::{Ending, Scheduler, SwapKey, Update, slots::Slots, state::Transfers};
use crate::{DeviceError, Executor, Outcome, PageId, Pass, Step};

/// After this many faults with no outcome between them, a sequence runs alone. One more, and it is to blame.
const STRIKES_TO_SUSPECT: u8 = 2;

/// Work in flight: copies to and from swap, and then a step. Either may be empty.
#[derive(Debug)]
pub(super) struct Round {
    pub step: Step,
    saves: Vec<SwapKey>,
    work: f64,
    has_prompt: bool,
    started: Duration,
}

impl Scheduler {
    /// Starts a round unless one is in flight, and returns whether one is now. If not, there is nothing to do until
    /// the next job, answer from swap or [`wake_at`](Self::wake_at).
    ///
    /// After an error here or in [`finish`](Self::finish), call [`lose_device`](Self::lose_device) and go on with a
    /// new executor.
    pub fn begin(&mut self, executor: &mut dyn Executor, clock: &dyn Fn() -> Duration) -> Result<bool, DeviceError> {
        if self.in_flight.is_empty() {
            self.start(executor, clock, true)?;
        }
        Ok(!self.in_flight.is_empty())
    }

    /// Sees the oldest round in flight through, and says what became of its sequences.
    pub fn finish(
        &mut self,
        executor: &mut dyn Executor,
        clock: &dyn Fn() -> Duration,
    ) -> Result<Vec<Update>, DeviceError> {
        let Some(mut round) = self.in_flight.pop_front() else { return Ok(Vec::new()) };
        self.fill_draws(&mut round.step);
        match self.complete(&round, executor, clock) {
            Ok(outcomes) => Ok(self.settle(round, outcomes, clock())),
            Err(cause) => {
                self.in_flight.push_front(round);
                Err(cause)
            }
        }
    }

    /// Sends every sequence back to the queue, to be computed again, and ends any that is to blame.
    pub fn lose_device(&mut self) -> Vec<Update> {
        let spans = self.in_flight.drain(..).flat_map(|round| round.step.spans);
        let mut involved: Vec<_> = spans.map(|span| span.sequence).collect();
        involved.sort_unstable();
        involved.dedup();
        let mut updates = Vec::new();
        for id in involved {
            let Some(sequence) = self.sequence_mut(id, &mut 0) else { continue };
            sequence.lose_draws();
            sequence.strikes += 1;
            if sequence.strikes > STRIKES_TO_SUSPECT {
                updates.extend(self.abort(id, Ending::Fault));
            } else if sequence.strikes == STRIKES_TO_SUSPECT {
                self.suspects.insert(id);
            }
        }
        self.running.iter_mut().for_each(|sequence| sequence.release(&mut self.cache));
        self.cache.lose_device();
        self.encoding.iter_mut().for_each(|encoding| encoding.batch = None);
        self.slots = Slots::new(self.settings.adapter_slots);
        self.speculation.iter_mut().for_each(|speculation| speculation.drafter.lose_device());
        while !self.running.is_empty() {
            self.park_youngest();
        }
        updates
    }

    /// A step, its work, and whether it has more than streams. The passes take turns, and planning one may admit a
    /// sequence that needs another.
    fn plan_next(&mut self, is_idle: bool, now: Duration) -> (Step, f64, bool) {
        if is_idle {
            self.drop_unwanted_batch();
        }
        let passes = match self.last_pass {
            Pass::Encode => &[Pass::Source, Pass::Main, Pass::Encode, Pass::Source][..],
            Pass::Source => &[Pass::Main, Pass::Encode, Pass::Source],
            _ => &[Pass::Encode, Pass::Source, Pass::Main, Pass::Encode, Pass::Source],
        };
        for &pass in passes {
            let planned = match pass {
                Pass::Encode => is_idle.then(|| self.plan_encoding()).flatten().map(|step| (step, 0.0, true)),
                Pass::Source if !self.has_source_to_store() => None,
                _ => Some(self.plan(pass, now)).map(|outline| (outline.step, outline.work, outline.has_prompt)),
            };
            if let Some(planned) = planned.filter(|(step, ..)| !step.spans.is_empty()) {
                self.last_pass = pass;
                return planned;
            }
        }
        Default::default()
    }

    fn start(
        &mut self,
        executor: &mut dyn Executor,
        clock: &dyn Fn() -> Duration,
        is_idle: bool,
    ) -> Result<(), DeviceError> {
        let now = clock();
        self.burst.take_if(|burst| burst.ends_at() <= now);
        if self.burst.is_some() {
            return Ok(());
        }
        let (step, work, has_prompt) = self.plan_next(is_idle, now);
        let may_draft = is_idle
            && self.searches.is_empty()
            && self.speculation.is_some()
            && !has_prompt
            && self.suspects.is_empty();
        let lengths = if may_draft { self.reserve_drafts(&step) } else { Vec::new() };
        let Transfers { saves, copies, restores } = self.cache.take_transfers();
        if step.spans.is_empty() && saves.is_empty() && restores.is_empty() {
            return Ok(());
        }
        let (pages, saves): (Vec<PageId>, _) = saves.into_iter().unzip();
        let mut round = Round { step, saves, work, has_prompt, started: now };
        let launch = || {
            if !pages.is_empty() {
                executor.save(&pages)?;
            }
            if !copies.is_empty() {
                executor.copy(&copies)?;
            }
            if !restores.is_empty() {
                executor.restore(restores)?;
            }
            self.slots.loads.drain(..).try_for_each(|(slot, adapter)| executor.adapt(slot, &adapter))?;
            if lengths.iter().any(|&length| length > 0) {
                round.work += self.add_drafts(&mut round.step, &lengths, executor, clock)?;
                round.started = clock();
            }
            if round.step.spans.is_empty() { Ok(()) } else { executor.forward(&round.step) }
        };
        let launched = launch();
        self.in_flight.push_back(round);
        launched
    }

    /// A sequence that has ended meanwhile keeps its placeholders.
    fn fill_draws(&mut self, step: &mut Step) {
        let mut hint = 0;
        for span in step.spans.iter_mut().filter(|_| step.pass != Pass::Encode) {
            if let Some(sequence) = self.sequence_mut(span.sequence, &mut hint) {
                sequence.fill_draws(span);
            }
        }
    }

    fn complete(
        &mut self,
        round: &Round,
        executor: &mut dyn Executor,
        clock: &dyn Fn() -> Duration,
    ) -> Result<Vec<Outcome>, DeviceError> {
        let has_step = !round.step.spans.is_empty();
        let has_guesses = round.step.spans.iter().any(|span| span.draft > 0);
        if has_step {
            executor.sample(&round.step)?;
        }
        let runs_alone = has_guesses || round.step.pass == Pass::Encode || !self.searches.is_empty();
        if self.settings.overlap
            && self.suspects.is_empty()
            && !runs_alone
            && !self.wants_encoder()
            && !self.would_draft()
        {
            self.start(executor, clock, false)?;
        }
        let outcomes = if has_step { executor.wait()? } else { Vec::new() };
        if !round.saves.is_empty() {
            round.saves.iter().zip(executor.saved()?).for_each(|(&key, contents)| self.cache.saved(key, contents));
        }
        Ok(outcomes)
    }

    fn settle(&mut self, round: Round, outcomes: Vec<Outcome>, now: Duration) -> Vec<Update> {
        let took = now.saturating_sub(round.started.max(self.settled_at));
        self.pace.observe(round.work, took);
        self.settled_at = now;
        if round.step.pass == Pass::Encode {
            return self.settle_encoding(&round.step, outcomes, took);
        }
        self.last_step_took = took;
        if let Some(speculation) = self.speculation.as_mut().filter(|_| !round.has_prompt && !outcomes.is_empty()) {
            speculation.advisor.stepped(round.step.token_count(), took);
        }
        let (mut outcomes, mut hint) = (outcomes.into_iter(), 0);
        let mut updates = Vec::with_capacity(round.step.spans.len());
        for span in &round.step.spans {
            let mut own = outcomes.by_ref().take(span.draws.len());
            let Some(sequence) = self.sequence_mut(span.sequence, &mut hint) else {
                own.for_each(drop);
                continue;
            };
            let update = updates.push_mut(sequence.update(None));
            sequence.settle(span, own.by_ref().take(span.draws.len() - span.draft as usize), update);
            let search = sequence.beam.as_ref().map(|beam| beam.search);
            if sequence.strikes == 0 {
                self.suspects.remove(&span.sequence);
            }
            if let Some((search, update)) = search.and_then(|search| Some((search, updates.pop()?))) {
                updates.extend(self.settle_beam(search, update));
                continue;
            }
            if span.draft > 0 {
                self.accept(span, &mut own, &mut updates);
                own.for_each(drop);
            }
            if let Some(ending) = updates.last().and_then(|update| update.ending) {
                self.end(span.sequence, ending);
            }
        }
        updates
    }
}
