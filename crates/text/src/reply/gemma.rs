//! The arguments of one of Gemma 4's calls, rewritten as JSON.
//!
//! They differ from JSON in that keys are bare, and strings stand between special quotes with nothing escaped. JSON's
//! own strings are read too, because a grammar falls back on them.

use std::mem::take;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Part, Parts, Progress, escaped, partial_tag, python_as_json};
use crate::chat::tags::gemma::{END_OF_CALL, QUOTE};

#[derive(Clone, Debug)]
pub(super) struct GemmaCall {
    state: State,
    /// A bare word, or the start of a string's closing quote.
    held: String,
    /// The brackets that are still to come, innermost last.
    closers: Vec<char>,
    in_key: bool,
    /// A comma waits for the next item, as JSON allows none after the last.
    owes_comma: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Bare,
    Quoted,
    JsonString { escaped: bool },
}

impl GemmaCall {
    /// Starts after the opening brace.
    pub fn new(name: &str, parts: &mut Parts) -> Self {
        parts.add(Part::Call(name.into()));
        parts.add(Part::Arguments("{".into()));
        GemmaCall { state: State::Bare, held: String::new(), closers: vec!['}'], in_key: true, owes_comma: false }
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) -> Progress {
        match self.state {
            State::Bare => self.bare(character, parts),
            State::Quoted => {
                self.held.push(character);
                let settled = escaped(self.held.drain(..partial_tag(&self.held, &[QUOTE])).as_str());
                parts.add(Part::Arguments(settled));
                if self.held == QUOTE {
                    (self.state, self.held) = (State::Bare, String::new());
                    parts.add(Part::Arguments("\"".into()));
                }
            }
            State::JsonString { escaped } => {
                parts.add(Part::Arguments(character.into()));
                self.state = match character {
                    '"' if !escaped => State::Bare,
                    _ => State::JsonString { escaped: !escaped && character == '\\' },
                };
            }
        }
        if self.closers.is_empty() { Progress::Ended } else { Progress::Taken }
    }

    /// Sends what is held of a string or a word.
    pub fn cut_off(&mut self, parts: &mut Parts) {
        match self.state {
            State::Bare => self.end_word(parts),
            _ => parts.add(Part::Arguments(escaped(&take(&mut self.held)))),
        }
    }

    fn bare(&mut self, character: char, parts: &mut Parts) {
        match (character, self.held.is_empty()) {
            (_, true) if character.is_whitespace() => {}
            ('"', true) => {
                self.state = State::JsonString { escaped: false };
                self.send("\"", parts);
            }
            ('{' | '[', true) if !self.in_key => {
                self.closers.push(if character == '{' { '}' } else { ']' });
                self.in_key = character == '{';
                self.send(character.encode_utf8(&mut [0; 4]), parts);
            }
            (':', _) if self.in_key => {
                self.end_word(parts);
                self.in_key = false;
                self.send(": ", parts);
            }
            (',', _) => {
                self.end_word(parts);
                (self.owes_comma, self.in_key) = (true, self.closers.last() == Some(&'}'));
            }
            _ if self.closers.last() == Some(&character) => self.close(parts),
            _ => {
                self.held.push(character);
                if self.held == QUOTE {
                    (self.state, self.held) = (State::Quoted, String::new());
                    self.send("\"", parts);
                } else if self.held.ends_with(END_OF_CALL) {
                    // The closing tag stands for the brackets that the model left out.
                    self.held.truncate(self.held.len() - END_OF_CALL.len());
                    (0..self.closers.len()).for_each(|_| self.close(parts));
                }
            }
        }
    }

    fn close(&mut self, parts: &mut Parts) {
        self.end_word(parts);
        (self.owes_comma, self.in_key) = (false, false);
        parts.add(Part::Arguments(self.closers.pop().into_iter().collect()));
    }

    /// A bare value that is no number or constant is taken for a string.
    fn end_word(&mut self, parts: &mut Parts) {
        let held = take(&mut self.held);
        let (word, json) = (held.trim_end(), python_as_json(&held));
        if !self.in_key && serde_json::from_str::<IgnoredAny>(json).is_ok() {
            self.send(json, parts);
        } else if !word.is_empty() {
            self.send(&Value::from(word).to_string(), parts);
        }
    }

    fn send(&mut self, json: &str, parts: &mut Parts) {
        let comma = if take(&mut self.owes_comma) { ", " } else { "" };
        parts.add(Part::Arguments(format!("{comma}{json}")));
    }
}
