//! One job in progress: a count of planned tokens catching up with the known ones.
//!
//! A token counts as known once its draw is planned. Until that step settles it is only on the device, and a span that
//! ends with it is fed from there.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{
    Ending, Job, Sampling, Update,
    beams::Beam,
    encoding::Inputs,
    sampler::Sampler,
    state::{Cache, Holding, Key},
};
use crate::{
    Choice, Draw, Drawn, Mask, Outcome, PAGE_TOKENS, Pass, Position, SequenceId, Span, Step, TokenId, adapter::Adapter,
};

/// A snapshot is at least this far from a prompt's end. Chat templates close a prompt with a few tokens, such as an
/// opening of thought, that they leave out of the next turn's.
const SNAPSHOT_MARGIN: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Sequence {
    pub id: SequenceId,
    /// Tokens that are in its pages, or will be once the steps in flight have run.
    pub planned: usize,
    pub holding: Holding,
    /// The prompt, then the settled part of the reply.
    pub tokens: Vec<TokenId>,
    pub deadline: Option<Duration>,
    /// When it first held pages.
    pub started: Option<Duration>,
    /// Device faults that it has been part of since its last outcome.
    pub strikes: u8,
    /// Prompt tokens that came from the cache, and that it had not computed itself.
    pub cached_tokens: usize,
    /// What its next token may be.
    pub mask: Option<Mask>,
    /// What may follow each guess of its span in flight, if it needs masks. Only these many guesses can be accepted.
    pub draft_masks: Option<Vec<Option<Mask>>>,
    /// See [`Drafter::streak`](super::Drafter::streak).
    pub streak: usize,
    /// Accepted guesses that its next span must take through its running state. If that is refused by zeroing this,
    /// the sequence is a prompt until it has caught up.
    pub lag: usize,
    pub adapter: Option<Arc<Adapter>>,
    /// Where that is, while the sequence is running.
    pub slot: Option<u8>,
    pub inputs: Inputs,
    pub beam: Option<Beam>,
    prompt_length: usize,
    /// The first position whose draw is not yet planned.
    next_draw: usize,
    /// The first whose draw has not settled.
    next_outcome: usize,
    /// Where its latest draw stands among those of its step.
    latest_draw: u32,
    /// The furthest that `planned` has been.
    furthest: usize,
    /// Prompt tokens reported as done.
    prefilled: usize,
    /// The sequence ends when it has this many tokens.
    max_length: usize,
    sampler: Sampler,
    prompt_logprobs: Option<u8>,
    /// [`Job::replayed`].
    replayed: Arc<[Option<Mask>]>,
}

impl Sequence {
    /// `root` says who may share what the encoder makes for it.
    pub fn new(id: SequenceId, job: Job, context: usize, holding: Holding, root: Key) -> Self {
        let prompt_length = job.prompt.len();
        let first_draw = if job.prompt_logprobs.is_some() { 0 } else { job.own_prompt().len() - 1 };
        Sequence {
            id,
            sampler: Sampler::new(&job),
            inputs: Inputs::new(&job, root),
            beam: None,
            planned: 0,
            holding,
            deadline: job.deadline,
            started: None,
            strikes: 0,
            cached_tokens: 0,
            mask: job.mask,
            draft_masks: None,
            streak: 0,
            lag: 0,
            adapter: job.adapter,
            slot: None,
            prompt_length,
            next_draw: first_draw,
            next_outcome: first_draw,
            latest_draw: 0,
            furthest: 0,
            prefilled: 0,
            max_length: prompt_length.saturating_add(job.max_tokens).min(context),
            tokens: job.prompt,
            prompt_logprobs: job.prompt_logprobs,
            replayed: job.replayed,
        }
    }

    /// Another choice for a sequence that has not started. Its id and its seed are this one's plus `choice`.
    pub fn fork(&self, choice: u64) -> Self {
        let mut fork = Sequence { id: SequenceId(self.id.0 + choice), ..self.clone() };
        fork.sampler.offset_seed(choice);
        fork
    }

    /// A copy that holds the same pages.
    pub fn share(&mut self, cache: &mut Cache) -> Self {
        let mut copy = self.clone();
        cache.share(&mut self.holding, &mut copy.holding);
        copy
    }

    /// A beam has room for one more token at a time, so it is spent as soon as that draw is planned.
    pub fn become_beam(&mut self, id: SequenceId, beam: Beam) {
        (self.id, self.beam, self.max_length) = (id, Some(beam), self.tokens.len() + 1);
    }

    pub fn continue_beam(&mut self, id: SequenceId, token: TokenId) {
        self.tokens.push(token);
        self.sampler.record(token);
        self.beam.take().into_iter().for_each(|beam| self.become_beam(id, Beam { drawn: None, ..beam }));
    }

    pub fn is_resting(&self) -> bool {
        self.beam.as_ref().is_some_and(|beam| beam.drawn.is_some())
    }

    pub fn stops_at(&self, token: TokenId) -> bool {
        self.sampler.stops_at(token)
    }

    pub fn stop_count(&self) -> usize {
        self.sampler.stop_count()
    }

    pub fn logprobs(&self) -> Option<u8> {
        self.sampler.logprobs
    }

    /// The most tokens that its reply may have.
    pub fn max_tokens(&self) -> usize {
        self.max_length - self.prompt_length
    }

    pub fn prompt_length(&self) -> usize {
        self.prompt_length
    }

    pub fn sampling(&self) -> &Sampling {
        &self.sampler.settings
    }

    /// The draws that a stream has yet to plan.
    pub fn draws_left(&self) -> usize {
        (self.max_length - 1).saturating_sub(self.next_draw)
    }

    /// Tokens to compute before it must wait for a draw.
    pub fn goal(&self) -> usize {
        self.prompt_length.max(self.next_draw + usize::from(!self.is_spent()))
    }

    /// Whether all its draws are planned, so that it ends when they settle.
    pub fn is_spent(&self) -> bool {
        self.next_draw == self.prompt_length.max(self.max_length - 1)
    }

    /// Whether it is generating, a token a step.
    pub fn is_stream(&self) -> bool {
        self.planned + self.lag == self.next_draw && self.next_draw >= self.prompt_length && !self.is_spent()
    }

    /// Whether it has a prompt to compute, or a reply to compute again.
    pub fn is_prompt(&self) -> bool {
        !self.is_stream() && !self.is_spent()
    }

    /// Tokens left to compute, if what the device has now stays there.
    pub fn expected_length(&mut self, cache: &Cache) -> usize {
        self.goal() - cache.resident(&mut self.holding, &self.tokens, self.next_draw)
    }

    /// Skips what the cache has, and returns false if it must wait for that. No position whose logits are wanted is
    /// skipped.
    pub fn catch_up(&mut self, cache: &mut Cache) -> bool {
        cache.publish(&mut self.holding, &self.tokens, self.planned);
        let Some(position) = cache.catch_up(&mut self.holding, &self.tokens, self.planned..self.next_draw) else {
            return false;
        };
        self.cached_tokens += position.saturating_sub(self.furthest);
        (self.planned, self.furthest) = (position, self.furthest.max(position));
        true
    }

    /// The end of the best next span that has at most `tokens` tokens and `draws` draws. One that stops short of the
    /// goal ends with a page if it can. With `checkpoints` so does one near the prompt's end, for later jobs to resume
    /// from.
    pub fn reach(&self, tokens: usize, draws: usize, checkpoints: bool) -> usize {
        let boundary = |position: usize| Some(position / PAGE_TOKENS * PAGE_TOKENS).filter(|&at| at > self.planned);
        let end = self.goal().min(self.planned + tokens).min(self.next_draw + draws);
        let end = boundary(self.prompt_length.saturating_sub(SNAPSHOT_MARGIN))
            .filter(|_| checkpoints)
            .map_or(end, |snapshot| snapshot.min(end));
        boundary(end).filter(|_| end < self.goal()).unwrap_or(end)
    }

    /// Adds the span up to `end`, whose pages are reserved, to a step that has `draws_before`. The span's own draws are
    /// placeholders until [`fill_draws`](Self::fill_draws).
    pub fn plan<'a>(&mut self, step: &'a mut Step, end: usize, draws_before: usize, cache: &mut Cache) -> &'a Span {
        let (known, draws) = (end.min(self.tokens.len()), end.saturating_sub(self.next_draw));
        let span = step.spans.push_mut(Span {
            sequence: self.id,
            start: Position(self.planned as u32),
            tokens: SmallVec::new(),
            fed: (known < end).then_some(self.latest_draw),
            draft: 0,
            adapter: self.slot,
            pages: self.holding.pages(),
            draws: SmallVec::new(),
            given: self.inputs.take_rows(self.planned..end),
            turns: self.inputs.turns(self.planned..end),
            source: if step.pass == Pass::Source { 0 } else { self.inputs.source() as u32 },
        });
        span.tokens.extend(self.tokens[self.planned..known].iter().copied().chain(span.fed.map(|_| TokenId(0))));
        (0..draws).for_each(|_| span.draws.push(Choice::Greedy.into()));
        if draws > 0 {
            (self.next_draw, self.latest_draw) = (end, (draws_before + draws - 1) as u32);
        }
        (self.planned, self.furthest, self.lag) = (end, self.furthest.max(end), 0);
        cache.publish(&mut self.holding, &self.tokens, end);
        span
    }

    /// Every earlier span has settled, so the penalties are known.
    pub fn fill_draws(&self, span: &mut Span) {
        if !self.replayed.is_empty() {
            return self.fill_replayed_draws(span);
        }
        let known = span.draws.len() - span.draft as usize;
        for (position, draw) in (self.next_outcome + 1..).zip(&mut span.draws[..known]) {
            *draw = self.draw(position);
        }
        if span.draft > 0 {
            self.fill_guessed_draws(span);
        }
    }

    /// Each is the draw that would follow if the guesses before it were right.
    fn fill_guessed_draws(&self, span: &mut Span) {
        let (mut sampler, first) = (self.sampler.clone(), span.known_end() + 1);
        for index in 0..span.draft as usize {
            sampler.record(span.guesses()[index]);
            let mask = self.draft_masks.as_ref().and_then(|masks| masks.get(index)?.clone());
            span.draws[1 + index] = sampler.draw(first + index, mask);
        }
    }

    /// A drafter's draw for the guess after these. It has the noise of the real one.
    pub fn guessing_draw(&self, guesses: &[TokenId]) -> Draw {
        let mut sampler = self.sampler.clone();
        guesses.iter().for_each(|&token| sampler.record(token));
        Draw { logprobs: None, logits: false, ..sampler.draw(self.tokens.len() + guesses.len(), None) }
    }

    /// A span has many, so the penalties are followed through the reply as far as each.
    fn fill_replayed_draws(&self, span: &mut Span) {
        let (mut sampler, start) = (self.sampler.clone(), self.prompt_length + 1 - self.replayed.len());
        let mut recorded = start;
        for (position, draw) in (self.next_outcome + 1..).zip(&mut span.draws) {
            self.tokens[recorded..position].iter().for_each(|&token| sampler.record(token));
            (*draw, recorded) = (sampler.draw(position, self.replayed[position - start].clone()), position);
        }
    }

    /// The draw for the token at `position`.
    fn draw(&self, position: usize) -> Draw {
        if position < self.prompt_length {
            let choice = Choice::Given(self.tokens[position]);
            return Draw { logprobs: self.prompt_logprobs, logits: self.sampler.logits, ..choice.into() };
        }
        let draw = self.sampler.draw(position, self.mask.clone());
        let Some(beam) = &self.beam else { return draw };
        // A search adjusts log-probabilities, and not logits.
        let (logprobs, logits) = beam.reports(draw.logprobs, !draw.adjustments.is_empty());
        Draw { logprobs, logits, ..Choice::Greedy.into() }
    }

    pub fn release(&mut self, cache: &mut Cache) {
        cache.release(&mut self.holding, &self.tokens, self.planned);
        self.inputs.release();
        (self.planned, self.lag, self.slot) = (0, 0, None);
    }

    /// Its draws in flight will never settle.
    pub fn lose_draws(&mut self) {
        (self.next_draw, self.draft_masks) = (self.next_outcome, None);
    }

    /// An update that reports nothing but `ending`.
    pub fn update(&self, ending: Option<Ending>) -> Update {
        let Sequence { id: sequence, started, cached_tokens, .. } = *self;
        Update {
            sequence,
            started,
            cached_tokens,
            prefilled: None,
            scored: Vec::new(),
            generated: None,
            encoded: None,
            ending,
        }
    }

    /// Takes in the outcomes of `span`'s draws.
    pub fn settle(&mut self, span: &Span, outcomes: impl Iterator<Item = Outcome>, update: &mut Update) {
        if self.prefilled < span.end().min(self.prompt_length) {
            self.prefilled = span.end().min(self.prompt_length);
            update.prefilled = Some(self.prefilled);
        }
        for outcome in outcomes {
            (self.next_outcome, self.strikes) = (self.next_outcome + 1, 0);
            match outcome {
                _ if update.ending.is_some() => {}
                Err(_) => update.ending = Some(Ending::NotFinite),
                Ok(drawn) if self.next_outcome < self.prompt_length => update.scored.push(drawn),
                Ok(_) if self.tokens.len() == self.max_length => update.ending = Some(Ending::Length),
                Ok(drawn) if let Some(beam) = &mut self.beam => beam.drawn = Some(drawn),
                Ok(drawn) => {
                    update.ending = self.append(&drawn);
                    update.generated = Some(drawn);
                }
            }
        }
    }

    /// Counts a guess that has been accepted as if a span of its own had been planned. If `state_lags`, that span is
    /// still to come.
    pub fn accept_guess(&mut self, state_lags: bool) {
        *if state_lags { &mut self.lag } else { &mut self.planned } += 1;
        self.next_draw += 1;
        self.furthest = self.furthest.max(self.next_draw);
    }

    fn append(&mut self, drawn: &Drawn) -> Option<Ending> {
        self.tokens.push(drawn.token);
        self.sampler.record(drawn.token);
        self.mask = None;
        if self.sampler.stops_at(drawn.token) {
            Some(Ending::StopToken)
        } else {
            (self.tokens.len() == self.max_length).then_some(Ending::Length)
        }
    }
}
