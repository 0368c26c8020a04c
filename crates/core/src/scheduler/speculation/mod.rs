//! Speculation: a stream's span is lengthened with guesses at its next tokens, and each of those gets a draw.
//!
//! A guess is accepted only if the draw before it chose that very token. Each draw is the one that a plain step would
//! have made, so no reply changes, whatever a [`Drafter`] does. Guesses are added to a step that is planned already,
//! and only if it has nothing but streams. They take what room is left, and preempt nobody.
//!
//! Keys and values of rejected guesses are simply written again. A running state cannot be taken back, so it is kept
//! only as far as the tokens that were known, and the next span runs the accepted ones through it again.

mod advisor;
mod model;
mod ngram;
mod pass;

use std::{fmt::Debug, time::Duration};

use advisor::{Advisor, Prospect};
pub use model::DraftModel;
pub use ngram::Ngram;
pub use pass::DraftPass;

use super::{Scheduler, Update, sequence::Sequence};
use crate::{Choice, DeviceError, Executor, Mask, Outcome, PAGE_TOKENS, SequenceId, Span, Step, TokenId};

/// The most guesses in one span.
pub const MAX_DRAFT: usize = 32;

/// A source of guesses. It may make them a token at a time or all at once.
pub trait Drafter: Debug + Send {
    /// What each further guess for every stream is expected to cost, as a share of a plain step.
    fn cost(&self) -> f64;

    /// For how many tokens in a row it would have been right about a stream, or nothing if it has no guess. `accepted`
    /// is how many of its last guesses were.
    fn streak(&mut self, _id: SequenceId, _tokens: &[TokenId], accepted: usize) -> Option<usize> {
        Some(accepted)
    }

    /// At most as many guesses as each asks for, all within the model's vocabulary. Nothing is in flight on `target`.
    fn propose(&mut self, asks: &[Ask<'_>], target: &mut dyn Executor) -> Result<Vec<Vec<TokenId>>, DeviceError>;

    /// The sequence has ended.
    fn forget(&mut self, _id: SequenceId) {}

    /// A device has failed, and it may have been the drafter's.
    fn lose_device(&mut self) {}
}

/// One stream that guesses are wanted for.
#[derive(Debug)]
pub struct Ask<'a> {
    sequence: &'a Sequence,
    /// What it has in the step so far. Its sequence has pages for the guesses too.
    span: &'a Span,
    count: usize,
}

impl Ask<'_> {
    /// The prompt and the reply so far.
    pub fn tokens(&self) -> &[TokenId] {
        &self.sequence.tokens
    }

    /// How many guesses.
    pub fn count(&self) -> usize {
        self.count
    }
}

#[derive(Debug)]
pub(super) struct Speculation {
    pub drafter: Box<dyn Drafter>,
    pub advisor: Advisor,
}

impl Scheduler {
    /// From now on, streams get guesses from `drafter`: `length` each where there is room, or else as many as pay.
    pub fn speculate(&mut self, drafter: Box<dyn Drafter>, length: Option<usize>) {
        let advisor = Advisor::new(length, drafter.cost(), self.cache.has_checkpoints());
        self.speculation = Some(Speculation { drafter, advisor });
    }

    /// The guesses in the round that [`begin`](Self::begin) has started, but for those that a mask rules out at once.
    pub fn drafts(&self) -> impl Iterator<Item = (SequenceId, &[TokenId])> {
        let spans = self.in_flight.iter().flat_map(|round| &round.step.spans).filter(|span| span.draft > 0);
        let may_be_right = |span: &&Span| {
            let mask = self.index_of(span.sequence).map(|index| &self.running[index].mask);
            mask.is_some_and(|mask| mask.as_ref().is_none_or(|mask| mask.allows(span.guesses()[0])))
        };
        spans.filter(may_be_right).map(|span| (span.sequence, span.guesses()))
    }

    /// For a sequence that needs masks, says what may follow each of its first guesses. No draw after those counts.
    /// Call it before the next [`finish`](Self::finish).
    pub fn set_draft_masks(&mut self, id: SequenceId, masks: Vec<Option<Mask>>) {
        if let Some(sequence) = self.sequence_mut(id, &mut 0) {
            sequence.draft_masks = Some(masks);
        }
    }

    /// Whether the next step would have guesses, if it waited for the tokens that are in flight.
    pub(super) fn would_draft(&mut self) -> bool {
        if self.speculation.is_none() || self.running.iter().any(Sequence::is_prompt) {
            return false;
        }
        let streams: Vec<_> = (0..self.running.len()).filter(|&index| self.running[index].is_stream()).collect();
        self.lengths(&streams, streams.len()).iter().any(|&length| length > 0)
    }

    /// How many guesses each of these running sequences should get, in a step that has `tokens` so far.
    fn lengths(&mut self, streams: &[usize], tokens: usize) -> Vec<usize> {
        let Some(Speculation { drafter, advisor }) = &mut self.speculation else { return Vec::new() };
        let mut work = 0.0;
        let prospect = |&index: &usize| {
            let sequence = &mut self.running[index];
            work += self.pace.work(sequence.planned, 1);
            let streak = drafter.streak(sequence.id, &sequence.tokens, sequence.streak);
            sequence.streak = streak.unwrap_or(0);
            // A running state is kept only where a span ends, so the next one must not pass the end of a page.
            let in_page =
                if self.cache.has_checkpoints() { PAGE_TOKENS - 1 - sequence.planned % PAGE_TOKENS } else { MAX_DRAFT };
            Prospect { streak: sequence.streak, most: streak.map_or(0, |_| sequence.draws_left().min(in_page)) }
        };
        let prospects: Vec<_> = streams.iter().map(prospect).collect();
        let in_time = (self.pace.affordable() / work * streams.len() as f64) as usize;
        let room = (self.settings.step_tokens.min(in_time).saturating_sub(tokens))
            .min(self.settings.step_draws - streams.len());
        advisor.lengths(&prospects, room)
    }

    /// Finds pages for guesses in a step of streams, and returns how many each span then has room for.
    pub(super) fn reserve_drafts(&mut self, step: &Step) -> Vec<usize> {
        let streams: Vec<_> = step.spans.iter().filter_map(|span| self.index_of(span.sequence)).collect();
        let mut lengths = self.lengths(&streams, step.token_count());
        for ((length, span), index) in lengths.iter_mut().zip(&step.spans).zip(streams) {
            if *length > 0 && !self.cache.reserve_ahead(&mut self.running[index].holding, span.end(), *length) {
                *length = 0;
            }
        }
        lengths
    }

    /// Adds the guesses that there is room for. Returns their work.
    pub(super) fn add_drafts(
        &mut self,
        step: &mut Step,
        lengths: &[usize],
        executor: &mut dyn Executor,
        clock: &dyn Fn() -> Duration,
    ) -> Result<f64, DeviceError> {
        let wanted = || (0..).zip(lengths).filter(|(_, count)| **count > 0);
        let sequence_of = |span: &Span| {
            let index = self.running.binary_search_by_key(&span.sequence, |sequence| sequence.id);
            &self.running[index.expect("a planned sequence is running")]
        };
        let ask =
            |(at, &count): (usize, _)| Ask { sequence: sequence_of(&step.spans[at]), span: &step.spans[at], count };
        let asks: Vec<_> = wanted().map(ask).collect();
        let Some(Speculation { drafter, advisor }) = self.speculation.as_mut().filter(|_| !asks.is_empty()) else {
            return Ok(0.0);
        };
        let started = clock();
        let drafts = drafter.propose(&asks, executor)?;
        let depth = drafts.iter().map(Vec::len).max().unwrap_or(0);
        advisor.drafted(step.spans.len(), depth, clock().saturating_sub(started));

        let mut work = 0.0;
        for ((at, _), draft) in wanted().zip(drafts) {
            let span = &mut step.spans[at];
            work += self.pace.work(span.end(), draft.len());
            self.counts.drafts += u64::from(!draft.is_empty());
            self.counts.draft_tokens += draft.len() as u64;
            span.draws.extend(draft.iter().map(|_| Choice::Greedy.into()));
            span.draft = draft.len() as u32;
            span.tokens.extend(draft);
            span.turns = sequence_of(span).inputs.turns(span.start.index()..span.end());
            span.pages = sequence_of(span).holding.pages_to(span.end());
        }
        Ok(work)
    }

    /// The last of `updates` has the span's first draw, and `outcomes` the rest. Each counts for as long as the token
    /// drawn before it is the guess that it was made after.
    pub(super) fn accept(&mut self, span: &Span, outcomes: impl Iterator<Item = Outcome>, updates: &mut Vec<Update>) {
        let (index, state_lags) = (self.index_of(span.sequence), self.cache.has_checkpoints());
        let (Some(index), Some(Speculation { advisor, .. })) = (index, &mut self.speculation) else { return };
        let sequence = &mut self.running[index];
        let most = sequence.draft_masks.take().map_or(usize::MAX, |masks| masks.len());
        for (count, (guess, outcome)) in span.guesses().iter().zip(outcomes).enumerate() {
            let Some(Update { generated: Some(drawn), ending, .. }) = updates.last() else { break };
            let is_right = drawn.token == *guess;
            advisor.judged(sequence.streak, is_right);
            sequence.streak = if is_right { sequence.streak + 1 } else { 0 };
            if !is_right || ending.is_some() || count == most {
                break;
            }
            self.counts.accepted_tokens += 1;
            sequence.accept_guess(state_lags);
            let update = updates.push_mut(sequence.update(None));
            sequence.settle(span, [outcome].into_iter(), update);
        }
    }
}
