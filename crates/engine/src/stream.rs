//! Turns what the scheduler reports about a sequence into its reply's events.

use std::time::Duration;

use lockstep_core::{
    DeviceError, Drawn,
    scheduler::{Ending, Update},
};
use lockstep_text::{Decoder, Scanned, StopMatcher};

use crate::{Error, ErrorKind, Event, Finish, FinishReason, Prefill, Stats, Token};

/// From tokens to the text that is safe to show.
pub(crate) struct TextStream {
    decoder: Decoder,
    stops: StopMatcher,
    min_tokens: usize,
}

impl TextStream {
    pub fn new(decoder: Decoder, stops: StopMatcher, min_tokens: usize) -> Self {
        TextStream { decoder, stops, min_tokens }
    }

    fn scan(&mut self, text: &str, generated: usize) -> Scanned {
        if generated > self.min_tokens {
            self.stops.push(text)
        } else {
            Scanned { text: self.stops.pass(text), stopped: false }
        }
    }
}

/// The circumstances of an update.
pub(crate) struct Moment<'a> {
    pub now: Duration,
    pub stats: &'a mut Stats,
    pub fault: Option<&'a DeviceError>,
}

pub(crate) struct Stream {
    events: flume::Sender<Result<Event, Error>>,
    text: TextStream,
    prompt_tokens: usize,
    cached_tokens: usize,
    generated: usize,
    arrival: Duration,
    started: bool,
    latest_token: Option<Duration>,
}

impl Stream {
    pub fn new(
        events: flume::Sender<Result<Event, Error>>,
        text: TextStream,
        prompt_tokens: usize,
        arrival: Duration,
    ) -> Self {
        Stream {
            events,
            text,
            prompt_tokens,
            cached_tokens: 0,
            generated: 0,
            arrival,
            started: false,
            latest_token: None,
        }
    }

    /// Sends an update's events, and returns whether the reply goes on.
    pub fn advance(&mut self, update: Update, moment: &mut Moment<'_>) -> bool {
        self.measure(&update, moment);
        self.cached_tokens = update.cached_tokens;
        if let Some(done) = update.prefilled {
            self.send(Ok(Event::Prefill(Prefill { done, total: self.prompt_tokens })));
        }
        update.scored.into_iter().for_each(|drawn| self.send(Ok(Event::PromptToken(token(drawn)))));
        if let Some(drawn) = update.generated {
            let id = drawn.token.0;
            self.generated += 1;
            self.send(Ok(Event::Token(token(drawn))));
            if update.ending != Some(Ending::StopToken) {
                let text = self.text.decoder.push(id);
                if self.show(&text) {
                    self.send_finish(FinishReason::Stop, moment);
                    return false;
                }
            }
        }
        update.ending.map(|ending| self.end(ending, moment)).is_none()
    }

    fn measure(&mut self, update: &Update, Moment { now, stats, .. }: &mut Moment<'_>) {
        if let Some(start) = update.started.filter(|_| !self.started) {
            self.started = true;
            stats.queue_time.observe(start.saturating_sub(self.arrival));
        }
        if update.prefilled == Some(self.prompt_tokens) {
            stats.prompt_tokens += self.prompt_tokens as u64;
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
        let stopped = self.flush();
        self.send_finish(if stopped { FinishReason::Stop } else { reason }, moment);
    }

    pub fn fail(&mut self, error: Error) {
        self.flush();
        self.send(Err(error));
    }

    /// Sends all the text held back, and returns whether it completed a stop string.
    fn flush(&mut self) -> bool {
        let rest = self.text.decoder.finish();
        let stopped = self.show(&rest);
        if !stopped {
            let held = self.text.stops.finish();
            self.send_text(held);
        }
        stopped
    }

    /// Sends what of `text` is safe to show, and returns whether it completed a stop string.
    fn show(&mut self, text: &str) -> bool {
        let Scanned { text, stopped } = self.text.scan(text, self.generated);
        self.send_text(text);
        stopped
    }

    fn send_text(&self, text: String) {
        if !text.is_empty() {
            self.send(Ok(Event::Text(text)));
        }
    }

    fn send_finish(&self, reason: FinishReason, moment: &mut Moment<'_>) {
        let Stream { prompt_tokens, cached_tokens, generated: completion_tokens, .. } = *self;
        moment.stats.count_finish(reason, moment.now.saturating_sub(self.arrival));
        self.send(Ok(Event::Finished(Finish { reason, prompt_tokens, cached_tokens, completion_tokens })));
    }

    fn send(&self, event: Result<Event, Error>) {
        // This fails only if the reply was dropped, and then its cancellation is on the way.
        self.events.send(event).ok();
    }
}

fn token(Drawn { token, logprobs, logits }: Drawn) -> Token {
    let top = logprobs.iter().flat_map(|logprobs| &logprobs.top).map(|&(token, logprob)| (token.0, logprob));
    Token { id: token.0, top_logprobs: top.collect(), logprob: logprobs.map(|logprobs| logprobs.chosen), logits }
}
