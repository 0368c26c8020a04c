//! Sorts a reply into thinking, text and tool calls as it is made.
//!
//! Every parser here takes one character at a time, so no split of the text can change the result. What starts like a
//! call and never gets as far as a name comes out as text, unchanged.

mod calls;
mod channels;
mod gemma;
mod json;
mod thinking;
mod xml;

use std::sync::Arc;

use serde_json::Value;

use crate::{CallFormat, ThinkingTags, Tool};
use calls::Calls;
use channels::Channels;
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
    /// In its answer, where thinking tags are only text. With channels, that is past a header.
    Answer,
    /// In its answer, unless the first thing that it does is to open a thinking block.
    Either,
}

/// The parser of one reply.
#[derive(Clone, Debug)]
pub struct ReplyParser(Layout);

#[derive(Clone, Debug)]
enum Layout {
    /// A thinking block, and then an answer with calls in it.
    Tagged {
        thinking: Thinking,
        calls: Option<Calls>,
    },
    Channels(Channels),
}

impl ReplyParser {
    /// Calls are looked for only if a format and tools are given.
    pub fn new(start: Start, tags: ThinkingTags, tools: Option<(CallFormat, Arc<[Tool]>)>) -> Self {
        if tags.has_channels() {
            return ReplyParser(Layout::Channels(Channels::new(start, tools.is_some())));
        }
        let calls = tools.map(|(format, tools)| Calls::new(format, tools));
        ReplyParser(Layout::Tagged { thinking: Thinking::new(start, tags), calls })
    }

    /// An answer that has a format is either calls from its start, or text to its end.
    pub fn with_format(mut self, has_format: bool) -> Self {
        match &mut self.0 {
            _ if !has_format => {}
            Layout::Tagged { thinking, calls } => {
                thinking.expect_bare_answer();
                calls.iter_mut().for_each(Calls::only_at_start);
            }
            Layout::Channels(channels) => channels.expect_format(),
        }
        self
    }

    /// Whether the text so far ends in a thinking block.
    pub fn is_thinking(&self) -> bool {
        match &self.0 {
            Layout::Tagged { thinking, .. } => thinking.is_inside(),
            Layout::Channels(channels) => channels.is_thinking(),
        }
    }

    /// The parts that `text` settles.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        let (mut parts, mut answer) = (Parts::default(), String::new());
        match &mut self.0 {
            Layout::Tagged { thinking, calls } => {
                text.chars().for_each(|character| thinking.push(character, &mut parts, &mut answer));
                sort_answer(answer, calls, &mut parts);
            }
            Layout::Channels(channels) => text.chars().for_each(|character| channels.push(character, &mut parts)),
        }
        parts.0
    }

    /// Ends the reply and releases what was held. A call that was cut off keeps its unfinished arguments.
    pub fn finish(&mut self) -> Vec<Part> {
        let (mut parts, mut answer) = (Parts::default(), String::new());
        match &mut self.0 {
            Layout::Tagged { thinking, calls } => {
                thinking.finish(&mut parts, &mut answer);
                sort_answer(answer, calls, &mut parts);
                calls.iter_mut().for_each(|calls| calls.finish(&mut parts));
            }
            Layout::Channels(channels) => channels.finish(&mut parts),
        }
        parts.0
    }
}

fn sort_answer(text: String, calls: &mut Option<Calls>, parts: &mut Parts) {
    match calls {
        Some(calls) => text.chars().for_each(|character| calls.push(character, parts)),
        None => parts.add(Part::Text(text)),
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

/// As it stands between the quotes of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Templates write values as Python does, so models do too.
fn python_as_json(text: &str) -> &str {
    match text.trim() {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(|character: char| character.is_whitespace() || "<>\"".contains(character))
}
