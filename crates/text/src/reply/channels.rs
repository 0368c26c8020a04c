//! Harmony's reply, which is a series of messages. Each has a header that makes it a thought, text or a call.
//!
//! Headers are never shown, even one that is cut off.

use std::mem::take;

use super::{Part, Parts, Progress, Start, is_name, json::JsonCall, release};
use crate::chat::tags::harmony::{CHANNEL, END, MARKERS, MESSAGE};

/// A header starts with a marker or a recipient. Anything else is a model that has left out its header.
const HEADER_STARTS: [&str; 2] = ["<|", RECIPIENT];
const RECIPIENT: &str = "to=";
/// Several times what the longest name needs.
const MOST_HEADER_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub(super) struct Channels {
    state: State,
    held: String,
    finds_calls: bool,
    has_format: bool,
    /// Whether an earlier message had thoughts, and whether one had text.
    has_thought: bool,
    has_spoken: bool,
}

#[derive(Clone, Debug)]
enum State {
    Header,
    /// It is `fresh` until some of it has been sent.
    Body {
        kind: Kind,
        fresh: bool,
    },
    /// Before the arguments of a call to this tool.
    Addressed(String),
    Json(JsonCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Thought,
    Text,
    /// Of a call, and not a JSON object.
    Arguments,
}

impl Channels {
    pub fn new(start: Start, finds_calls: bool) -> Self {
        let state = match start {
            Start::Thinking => State::Body { kind: Kind::Thought, fresh: true },
            Start::Answer => State::Body { kind: Kind::Text, fresh: true },
            Start::Either => State::Header,
        };
        Channels { state, held: String::new(), finds_calls, has_format: false, has_thought: false, has_spoken: false }
    }

    /// Text that has begun then runs to the end of the reply, since a format may allow the tag that ends a message.
    pub fn expect_format(&mut self) {
        self.has_format = true;
    }

    pub fn is_thinking(&self) -> bool {
        matches!(self.state, State::Body { kind: Kind::Thought, .. })
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) {
        match &mut self.state {
            State::Header => self.header(character, parts),
            State::Body { kind: Kind::Text, fresh: false } if self.has_format => {
                self.held.push(character);
                parts.add(Part::Text(take(&mut self.held)));
            }
            State::Body { .. } => {
                self.held.push(character);
                if let Some(rest) = self.held.strip_suffix(END) {
                    self.send(rest.trim_end().to_owned(), parts);
                    self.end_message(parts);
                } else {
                    let settled = release(&mut self.held, &[END]);
                    self.send(settled, parts);
                }
            }
            State::Addressed(_) if character.is_whitespace() => {}
            State::Addressed(name) if character == '{' => self.state = State::Json(JsonCall::in_arguments(name, parts)),
            State::Addressed(name) => {
                parts.add(Part::Call(take(name)));
                self.state = State::Body { kind: Kind::Arguments, fresh: true };
                self.push(character, parts);
            }
            State::Json(call) => match call.push(character, parts) {
                Progress::Taken => {}
                Progress::Ended => self.state = State::Header,
                Progress::Refused => {
                    self.state = State::Header;
                    self.push(character, parts);
                }
            },
        }
    }

    pub fn finish(&mut self, parts: &mut Parts) {
        if let State::Addressed(name) = &mut self.state {
            parts.add(Part::Call(take(name)));
            parts.add(Part::Arguments("{}".into()));
        }
        let held = take(&mut self.held);
        self.send(held, parts);
    }

    fn header(&mut self, character: char, parts: &mut Parts) {
        self.held.push(character);
        let header = self.held.trim_start();
        if header.ends_with(MESSAGE) {
            self.state = opened_by(&take(&mut self.held), self.finds_calls);
        } else if self.held.len() > MOST_HEADER_BYTES
            || !HEADER_STARTS.iter().any(|start| header.starts_with(start) || start.starts_with(header))
        {
            self.state = State::Body { kind: Kind::Text, fresh: true };
            take(&mut self.held).chars().for_each(|character| self.push(character, parts));
        }
    }

    /// Sends more of a body. A new line parts it from an earlier message of its kind.
    fn send(&mut self, text: String, parts: &mut Parts) {
        let State::Body { kind, fresh } = &mut self.state else { return };
        if text.is_empty() {
            return;
        }
        let mut parted = |has_earlier: &mut bool| {
            let follows = std::mem::replace(has_earlier, true);
            if take(fresh) && follows { format!("\n{text}") } else { text.clone() }
        };
        parts.add(match kind {
            Kind::Thought => Part::Reasoning(parted(&mut self.has_thought)),
            Kind::Text => Part::Text(parted(&mut self.has_spoken)),
            Kind::Arguments => Part::Arguments(parted(&mut false)),
        });
    }

    fn end_message(&mut self, parts: &mut Parts) {
        if let State::Body { kind: Kind::Arguments, fresh: true } = self.state {
            parts.add(Part::Arguments("{}".into()));
        }
        (self.state, self.held) = (State::Header, String::new());
    }
}

/// The recipient may come before the channel or after it, and models call tools from any channel.
fn opened_by(header: &str, finds_calls: bool) -> State {
    let spaced = MARKERS.iter().fold(header.to_owned(), |text, marker| text.replace(marker, &format!(" {marker} ")));
    let recipient = spaced.split_whitespace().find_map(|word| word.strip_prefix(RECIPIENT));
    let name = recipient.filter(|&to| to != "assistant").map(|to| to.strip_prefix("functions.").unwrap_or(to));
    let channel = spaced.split_whitespace().skip_while(|&word| word != CHANNEL).nth(1);
    match name.filter(|name| finds_calls && is_name(name)) {
        Some(name) => State::Addressed(name.into()),
        None => State::Body { kind: if channel == Some("analysis") { Kind::Thought } else { Kind::Text }, fresh: true },
    }
}
