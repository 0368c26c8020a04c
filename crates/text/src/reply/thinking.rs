//! Separates a leading thinking block from the answer. The whitespace that pads its tags belongs to neither,
//! and nor do the tags that some models put around the answer.

use std::mem::take;

use super::{Part, Parts, Start, release};
use crate::{ThinkingTags, chat::Frame};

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
    /// Perhaps in the tag that opens the answer.
    Framing,
    /// After that tag.
    Framed,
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

    /// A grammar has the answer follow the block directly, so any tag there is part of it.
    pub fn expect_bare_answer(&mut self) {
        self.tags.frame = Frame::Bare;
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
            State::Closed(_) | State::Framing | State::Framed => self.unframe(character, answer),
            State::Answer => answer.push(character),
        }
    }

    fn unframe(&mut self, character: char, answer: &mut String) {
        self.held.push(character);
        match (self.tags.frame, self.state) {
            (Frame::Tags(_, close), State::Framed) if self.held.ends_with(close) => {
                (self.state, self.held) = (State::Answer, String::new());
            }
            (Frame::Tags(_, close), State::Framed) => *answer += &release(&mut self.held, &[close]),
            (Frame::Tags(open, _), _) if self.held == open => (self.state, self.held) = (State::Framed, String::new()),
            (Frame::Tags(open, _), _) if open.starts_with(&self.held) => self.state = State::Framing,
            _ => {
                self.state = State::Answer;
                *answer += &take(&mut self.held);
            }
        }
    }

    pub fn finish(&mut self, parts: &mut Parts, answer: &mut String) {
        let held = take(&mut self.held);
        if self.is_inside() { parts.add(Part::Reasoning(held)) } else { *answer += &held }
    }
}
