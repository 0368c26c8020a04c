//! Turns what the scheduler reports about a sequence into its reply's events.

use lockstep_core::{
    Drawn,
    scheduler::{Ending, Update},
};
use lockstep_text::{Decoder, Scanned, StopMatcher};

use crate::{Error, ErrorKind, Event, Finish, FinishReason, Token};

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

pub(crate) struct Stream {
    pub events: flume::Sender<Result<Event, Error>>,
    pub text: TextStream,
    pub prompt_tokens: usize,
    pub generated: usize,
}

impl Stream {
    /// Sends an update's events, and returns whether the reply goes on.
    pub fn advance(&mut self, update: Update) -> bool {
        update.scored.into_iter().for_each(|drawn| self.send(Ok(Event::PromptToken(token(drawn)))));
        if let Some(drawn) = update.generated {
            let id = drawn.token.0;
            self.generated += 1;
            self.send(Ok(Event::Token(token(drawn))));
            if update.ending != Some(Ending::StopToken) {
                let text = self.text.decoder.push(id);
                if self.show(&text) {
                    self.send_finish(FinishReason::Stop);
                    return false;
                }
            }
        }
        match update.ending {
            None => return true,
            Some(Ending::StopToken) => self.finish(FinishReason::Stop),
            Some(Ending::Length) => self.finish(FinishReason::Length),
            Some(Ending::NotFinite) => {
                let message = "the model produced an infinity or a NaN for this request; check its weights";
                self.fail(Error::new(ErrorKind::NotFinite, message));
            }
        }
        false
    }

    pub fn finish(&mut self, reason: FinishReason) {
        let stopped = self.flush();
        self.send_finish(if stopped { FinishReason::Stop } else { reason });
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

    fn send_finish(&self, reason: FinishReason) {
        let finish = Finish { reason, prompt_tokens: self.prompt_tokens, completion_tokens: self.generated };
        self.send(Ok(Event::Finished(finish)));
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
