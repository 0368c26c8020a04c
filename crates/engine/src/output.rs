//! From a reply's tokens to the text, thinking and tool calls that are safe to show.

use lockstep_core::TokenId;
use lockstep_text::{Decoder, Part, ReplyParser, StopMatcher};

use crate::{Event, ToolCall};

#[derive(Clone, Debug)]
pub(crate) struct Output {
    decoder: Decoder,
    parser: ReplyParser,
    stops: StopMatcher,
    /// No stop string counts within this many more tokens.
    quiet_tokens: usize,
    calls: Calls,
    ended: bool,
}

/// Names a reply's calls, and bounds their number.
#[derive(Clone, Debug, Default)]
pub(crate) struct Calls {
    /// A hash of the prompt and the seed, so that the same request gets the same ids and another turn does not.
    pub key: [u8; 32],
    /// Mistral's templates take only nine letters or digits.
    pub short_ids: bool,
    pub single: bool,
    pub made: usize,
}

impl Output {
    pub fn new(decoder: Decoder, parser: ReplyParser, stops: StopMatcher, min_tokens: usize, calls: Calls) -> Self {
        Output { decoder, parser, stops, quiet_tokens: min_tokens, calls, ended: false }
    }

    pub fn is_thinking(&self) -> bool {
        self.parser.is_thinking()
    }

    /// Whether a stop string has come, or a call too many.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn has_calls(&self) -> bool {
        self.calls.made > 0
    }

    pub fn stop_string(&self) -> Option<&str> {
        self.stops.stopped_by()
    }

    pub fn push(&mut self, token: TokenId, send: &impl Fn(Event)) {
        let parts = self.parser.push(&self.decoder.push(token.0));
        self.show(parts, send);
        self.quiet_tokens = self.quiet_tokens.saturating_sub(1);
    }

    /// Sends all that was held back.
    pub fn flush(&mut self, send: &impl Fn(Event)) {
        let mut parts = self.parser.push(&self.decoder.finish());
        parts.extend(self.parser.finish());
        self.show(parts, send);
        send_text(self.stops.finish(), send);
    }

    fn show(&mut self, parts: Vec<Part>, send: &impl Fn(Event)) {
        for part in parts {
            match part {
                _ if self.ended => return,
                Part::Reasoning(text) => send(Event::Reasoning(text)),
                Part::Text(text) if self.quiet_tokens > 0 => send_text(self.stops.pass(&text), send),
                Part::Text(text) => {
                    let scanned = self.stops.push(&text);
                    self.ended = scanned.stopped;
                    send_text(scanned.text, send);
                }
                Part::Call(_) if self.calls.single && self.has_calls() => self.ended = true,
                Part::Call(name) => {
                    send_text(self.stops.finish(), send);
                    send(Event::ToolCall(ToolCall::new(self.calls.next_id(), name, "")));
                }
                Part::Arguments(text) => send(Event::ToolArguments(text)),
            }
        }
    }
}

impl Calls {
    fn next_id(&mut self) -> String {
        self.made += 1;
        let digits = blake3::keyed_hash(&self.key, &(self.made as u64).to_le_bytes()).to_hex();
        if self.short_ids { digits[..9].into() } else { format!("call_{}", &digits[..24]) }
    }
}

fn send_text(text: String, send: &impl Fn(Event)) {
    if !text.is_empty() {
        send(Event::Text(text));
    }
}
