//! Sorts a reply into thinking, text and tool calls as it is made.
//!
//! Every parser here takes one character at a time, so no split of the text can change the result. What starts like a
//! call and never gets as far as a name comes out as text, unchanged.

mod calls;
mod json;
mod thinking;
mod xml;

use std::sync::Arc;

use crate::{CallFormat, ThinkingTags, Tool};
use calls::Calls;
use thinking::Thinking;

/// More whitespace than this is not held back in case a tag follows it.
const MOST_HELD_SPACE: usize = 64;

/// A piece of a reply. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// More thinking.
    Reasoning(String),
    /// More of the answer.
    Text(String),
    /// A call begins, to the tool with this name.
    Call(String),
    /// More of that call's arguments, as JSON.
    Arguments(String),
}

/// Where a reply begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// In a thinking block that the prompt opened.
    Thinking,
    /// In its answer, where thinking tags are only text.
    Answer,
    /// In its answer, unless the first thing that it does is to open a thinking block.
    Either,
}

/// The parser of one reply.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    thinking: Thinking,
    calls: Option<Calls>,
}

impl ReplyParser {
    /// Calls are looked for only if a format and tools are given.
    pub fn new(start: Start, tags: ThinkingTags, tools: Option<(CallFormat, Arc<[Tool]>)>) -> Self {
        ReplyParser {
            thinking: Thinking::new(start, tags),
            calls: tools.map(|(format, tools)| Calls::new(format, tools)),
        }
    }

    /// An answer that has a format is either calls from its start, or text to its end.
    pub fn with_format(mut self, has_format: bool) -> Self {
        self.calls.iter_mut().filter(|_| has_format).for_each(Calls::only_at_start);
        self
    }

    /// Whether the text so far ends in a thinking block.
    pub fn is_thinking(&self) -> bool {
        self.thinking.is_inside()
    }

    /// The parts that `text` settles.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        let (mut parts, mut answer) = (Parts::default(), String::new());
        text.chars().for_each(|character| self.thinking.push(character, &mut parts, &mut answer));
        self.answer(&answer, &mut parts);
        parts.0
    }

    /// Ends the reply and releases what was held. A call that was cut off keeps its unfinished arguments.
    pub fn finish(&mut self) -> Vec<Part> {
        let (mut parts, mut answer) = (Parts::default(), String::new());
        self.thinking.finish(&mut parts, &mut answer);
        self.answer(&answer, &mut parts);
        self.calls.iter_mut().for_each(|calls| calls.finish(&mut parts));
        parts.0
    }

    fn answer(&mut self, text: &str, parts: &mut Parts) {
        match &mut self.calls {
            Some(calls) => text.chars().for_each(|character| calls.push(character, parts)),
            None => parts.add(Part::Text(text.into())),
        }
    }
}

#[derive(Default)]
struct Parts(Vec<Part>);

impl Parts {
    fn add(&mut self, part: Part) {
        match (self.0.last_mut(), part) {
            (_, Part::Reasoning(more) | Part::Text(more) | Part::Arguments(more)) if more.is_empty() => {}
            (Some(Part::Reasoning(text)), Part::Reasoning(more))
            | (Some(Part::Text(text)), Part::Text(more))
            | (Some(Part::Arguments(text)), Part::Arguments(more)) => *text += &more,
            (_, part) => self.0.push(part),
        }
    }
}

/// What a character did to the call that it was given to.
enum Progress {
    Taken,
    /// It was the call's last.
    Ended,
    /// It cannot be part of the call, which ended before it.
    Refused,
}

/// Where the longest end of `text` starts that could grow into one of `tags`.
fn partial_tag(text: &str, tags: &[&str]) -> usize {
    let longest = tags.iter().map(|tag| tag.len()).max().unwrap_or(0);
    let grows = |&at: &usize| tags.iter().any(|tag| tag.as_bytes().starts_with(&text.as_bytes()[at..]));
    (text.len().saturating_sub(longest)..text.len()).find(grows).unwrap_or(text.len())
}

/// Takes from `held` all but what could be one of `tags`, or the whitespace before one.
fn release(held: &mut String, tags: &[&str]) -> String {
    let tag = partial_tag(held, tags);
    let end = held[..tag].trim_end().len().max(held.ceil_char_boundary(tag.saturating_sub(MOST_HELD_SPACE)));
    held.drain(..end).collect()
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(|character: char| character.is_whitespace() || "<>\"".contains(character))
}
