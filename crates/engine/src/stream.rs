//! Turns what the scheduler reports about a sequence into its reply's events.

use std::time::Duration;

use lockstep_core::{
    DeviceError, Drawn, Mask, TokenId,
    scheduler::{Ending, Update},
};
use lockstep_models::Pooling;

use crate::{
    Error, ErrorKind, Event, Finish, FinishReason, Prefill, Stats, Token, guide::Guide, output::Output, queue::Place,
};

/// The circumstances of an update.
pub(crate) struct Moment<'a> {
    pub now: Duration,
    pub stats: &'a mut Stats,
    pub fault: Option<&'a DeviceError>,
}

/// A prompt as its caller knows it, and as the scheduler does.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub tokens: usize,
    /// A source is followed by padding, and by the tokens that its decoder begins with.
    pub positions: usize,
    /// Present if it is to be embedded.
    pub pooling: Option<Pooling>,
}

pub(crate) struct Stream {
    events: flume::Sender<Result<Event, Error>>,
    output: Output,
    guide: Guide,
    /// Given up before the last event, so that a caller who has seen that finds room for another request.
    place: Option<Place>,
    prompt: Extent,
    cached_tokens: usize,
    generated: usize,
    reasoning_tokens: usize,
    arrival: Duration,
    started: bool,
    latest_token: Option<Duration>,
}

impl Stream {
    pub fn new(
        events: flume::Sender<Result<Event, Error>>,
        (output, guide): (Output, Guide),
        place: Place,
        prompt: Extent,
        arrival: Duration,
    ) -> Self {
        Stream {
            events,
            output,
            guide,
            place: Some(place),
            prompt,
            cached_tokens: 0,
            generated: 0,
            reasoning_tokens: 0,
            arrival,
            started: false,
            latest_token: None,
        }
    }

    /// Sends an update's events, and returns whether the reply goes on.
    pub fn advance(&mut self, update: Update, moment: &mut Moment<'_>) -> bool {
        self.measure(&update, moment);
        let Extent { tokens: total, positions, pooling } = self.prompt;
        self.cached_tokens = update.cached_tokens.min(total);
        if let Some(done) = update.prefilled.map(|done| if done == positions { total } else { done.min(total - 1) }) {
            self.send(Ok(Event::Prefill(Prefill { done, total })));
        }
        update.scored.into_iter().for_each(|drawn| self.send(Ok(Event::PromptToken(token(drawn)))));
        let mut ending = update.ending;
        if let Some((rows, pooling)) = update.encoded.zip(pooling) {
            self.send(Ok(Event::Embedding(pooling.apply(&rows))));
            ending = Some(Ending::StopToken);
        }
        if let Some(drawn) = update.generated {
            let id = drawn.token;
            self.generated += 1;
            self.send(Ok(Event::Token(token(drawn))));
            match if ending == Some(Ending::StopToken) { Ok(true) } else { self.read(id) } {
                Ok(true) => ending = Some(Ending::StopToken),
                Ok(false) => {}
                Err(error) => {
                    self.fail(error);
                    return false;
                }
            }
        }
        ending.map(|ending| self.end(ending, moment)).is_none()
    }

    /// The guide, and whether the reply is thinking, if the next token needs a mask. None comes until it is returned.
    pub fn lend_guide(&mut self) -> Option<(Guide, bool)> {
        let thinking = self.output.is_thinking();
        self.guide.has_mask(thinking).then(|| (std::mem::take(&mut self.guide), thinking))
    }

    pub fn return_guide(&mut self, guide: Guide) {
        self.guide = guide;
    }

    /// If this reply may need masks, works out those that would follow each of these guesses, as far as they could be right.
    pub fn foresee(&self, guesses: Vec<TokenId>) -> Option<impl Iterator<Item = Option<Mask>> + use<>> {
        let (mut output, mut guide) = self.guide.is_active().then(|| (self.output.clone(), self.guide.fork()))?;
        let mut allowed: Option<Mask> = None;
        let next = move |guess| {
            let was_thinking = output.is_thinking();
            output.push(guess, &drop);
            let goes_on =
                allowed.take().is_none_or(|mask| mask.allows(guess)) && !guide.accept(guess, was_thinking).ok()?;
            allowed = goes_on.then(|| guide.mask(output.is_thinking()))?.ok()?;
            Some(allowed.clone())
        };
        Some(guesses.into_iter().map_while(next))
    }

    /// Returns whether the token completes the reply.
    fn read(&mut self, token: TokenId) -> Result<bool, Error> {
        let was_thinking = self.output.is_thinking();
        self.output.push(token, &sender(&self.events));
        self.reasoning_tokens += usize::from(was_thinking || self.output.is_thinking());
        Ok(self.guide.accept(token, was_thinking)? || self.output.has_ended())
    }

    fn measure(&mut self, update: &Update, Moment { now, stats, .. }: &mut Moment<'_>) {
        if let Some(start) = update.started.filter(|_| !self.started) {
            self.started = true;
            stats.queue_time.observe(start.saturating_sub(self.arrival));
        }
        if update.prefilled == Some(self.prompt.positions) || update.encoded.is_some() {
            stats.prompt_tokens += self.prompt.tokens as u64;
        }
        if update.generated.is_some() {
            stats.generated_tokens += 1;
            match self.latest_token.replace(*now) {
                Some(before) => stats.time_between_tokens.observe(now.saturating_sub(before)),
                None => stats.time_to_first_token.observe(now.saturating_sub(self.arrival)),
            }
        }
    }

    fn end(&mut self, ending: Ending, moment: &mut Moment<'_>) {
        let reason = match ending {
            Ending::StopToken => FinishReason::Stop,
            Ending::Length => FinishReason::Length,
            Ending::Timeout => FinishReason::Timeout,
            Ending::Cancelled => FinishReason::Cancelled,
            Ending::NotFinite => {
                let message = "the model produced an infinity or a NaN for this request; check its weights";
                return self.fail(Error::new(ErrorKind::NotFinite, message));
            }
            Ending::Fault => {
                let cause = moment.fault.map_or_else(String::new, |fault| format!(" ({fault})"));
                let message = format!("this request brought the device down each time that it was tried{cause}");
                return self.fail(Error::new(ErrorKind::Device, message));
            }
        };
        self.flush();
        let reason = match if self.output.has_ended() { FinishReason::Stop } else { reason } {
            FinishReason::Stop if self.output.has_calls() => FinishReason::ToolCalls,
            reason => reason,
        };
        let Stream {
            prompt: Extent { tokens: prompt_tokens, .. },
            cached_tokens,
            generated: completion_tokens,
            reasoning_tokens,
            ..
        } = *self;
        let stop_string = self.output.stop_string().map(String::from);
        moment.stats.count_finish(reason, moment.now.saturating_sub(self.arrival));
        self.send(Ok(Event::Finished(Finish {
            reason,
            prompt_tokens,
            cached_tokens,
            completion_tokens,
            reasoning_tokens,
            stop_string,
        })));
    }

    pub fn fail(&mut self, error: Error) {
        self.flush();
        self.send(Err(error));
    }

    fn flush(&mut self) {
        self.output.flush(&sender(&self.events));
        self.place = None;
    }

    fn send(&self, event: Result<Event, Error>) {
        // This fails only if the reply was dropped, and then its cancellation is on the way.
        self.events.send(event).ok();
    }
}

fn sender(events: &flume::Sender<Result<Event, Error>>) -> impl Fn(Event) {
    |event| drop(events.send(Ok(event)))
}

fn token(Drawn { token, logprobs, logits }: Drawn) -> Token {
    let top = logprobs.iter().flat_map(|logprobs| &logprobs.top).map(|&(token, logprob)| (token.0, logprob));
    Token { id: token.0, top_logprobs: top.collect(), logprob: logprobs.map(|logprobs| logprobs.chosen), logits }
}
