//! Separates a leading thinking block from the answer. The whitespace that pads its tags belongs to neither.

use std::mem::take;

use super::{Part, Parts, Start, release};
use crate::ThinkingTags;

/// Before the opening tag, and after the closing one. Grammars allow as much.
const MOST_PADDING: usize = 2;

#[derive(Clone, Debug)]
pub(super) struct Thinking {
    tags: ThinkingTags,
    state: State,
    held: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Undecided,
    Opened,
    Inside,
    /// With how many newlines have followed.
    Closed(usize),
    Answer,
}

impl Thinking {
    pub fn new(start: Start, tags: ThinkingTags) -> Self {
        let state = match start {
            Start::Thinking => State::Opened,
            Start::Answer => State::Answer,
            Start::Either => State::Undecided,
        };
        Thinking { tags, state, held: String::new() }
    }

    pub fn is_inside(&self) -> bool {
        matches!(self.state, State::Opened | State::Inside)
    }

    pub fn push(&mut self, character: char, parts: &mut Parts, answer: &mut String) {
        match self.state {
            State::Undecided => {
                self.held.push(character);
                let word = self.held.trim_start_matches([' ', '\n']);
                if word == self.tags.open {
                    (self.state, self.held) = (State::Opened, String::new());
                } else if !self.tags.open.starts_with(word) || self.held.len() - word.len() > MOST_PADDING {
                    self.state = State::Answer;
                    *answer += &take(&mut self.held);
                }
            }
            State::Opened if character.is_whitespace() => {}
            State::Opened | State::Inside => {
                self.held.push(character);
                if self.held.ends_with(self.tags.close) {
                    (self.state, self.held) = (State::Closed(0), String::new());
                } else {
                    self.state = State::Inside;
                    parts.add(Part::Reasoning(release(&mut self.held, &[self.tags.close])));
                }
            }
            State::Closed(newlines @ ..MOST_PADDING) if character == '\n' => self.state = State::Closed(newlines + 1),
            State::Closed(_) | State::Answer => {
                self.state = State::Answer;
                answer.push(character);
            }
        }
    }

    pub fn finish(&mut self, parts: &mut Parts, answer: &mut String) {
        let held = take(&mut self.held);
        if self.is_inside() { parts.add(Part::Reasoning(held)) } else { *answer += &held }
    }
}
