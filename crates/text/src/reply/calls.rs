//! Finds tool calls in an answer, and drops the tags, brackets and whitespace around them.

use std::{mem::take, sync::Arc};

use super::{Part, Parts, Progress, gemma::GemmaCall, is_name, json::JsonCall, release, xml::XmlCall};
use crate::{CallFormat, Tool, chat::tags::deepseek};

const FUNCTION: &str = "<function=";
/// Room for the longest name and the syntax around it.
const MOST_HEAD_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct Calls {
    format: CallFormat,
    tools: Arc<[Tool]>,
    state: State,
    /// What comes out as text unless a call follows.
    held: String,
    /// Whether a call may start without another opener.
    open: bool,
    /// Whether only syntax has come since a call.
    trailing: bool,
    /// Whether a call may follow text.
    anywhere: bool,
}

#[derive(Clone, Debug)]
enum State {
    Text,
    /// Before, between or after calls, with the start of a tag.
    Syntax(String),
    /// What stands between an opener and the arguments, in a format that has the name there.
    Head(String),
    Json(JsonCall),
    Xml(XmlCall),
    Gemma(GemmaCall),
}

impl Calls {
    pub fn new(format: CallFormat, tools: Arc<[Tool]>) -> Self {
        let open = format == CallFormat::Llama3;
        let state = if open { State::Syntax(String::new()) } else { State::Text };
        Calls { format, tools, state, held: String::new(), open, trailing: false, anywhere: true }
    }

    pub fn only_at_start(&mut self) {
        (self.state, self.anywhere) = (State::Syntax(String::new()), false);
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) {
        self.held.push(character);
        let (progress, named) = match &mut self.state {
            State::Text => return self.text(parts),
            State::Syntax(word) => {
                let word = format!("{word}{character}");
                (self.syntax(word), false)
            }
            State::Head(head) if character == '{' => {
                let head = take(head);
                self.open_arguments(&head, parts)
            }
            State::Head(head) => {
                head.push(character);
                let may_name = head.len() <= MOST_HEAD_BYTES && (self.format.is_deepseek() || is_name(head.trim_end()));
                (if may_name { Progress::Taken } else { Progress::Refused }, false)
            }
            State::Gemma(call) => (call.push(character, parts), true),
            State::Json(call) => (call.push(character, parts), call.is_named()),
            State::Xml(call) => (call.push(character, parts), call.is_named()),
        };
        if named {
            (self.held, self.trailing) = (String::new(), true);
        }
        match progress {
            Progress::Taken => {}
            Progress::Ended if named => self.state = State::Syntax(String::new()),
            Progress::Refused if named => {
                self.state = State::Syntax(String::new());
                self.push(character, parts);
            }
            Progress::Ended | Progress::Refused => {
                (self.state, self.trailing) = (State::Text, false);
                self.text(parts);
            }
        }
    }

    pub fn finish(&mut self, parts: &mut Parts) {
        match &mut self.state {
            State::Xml(call) => call.cut_off(parts),
            State::Gemma(call) => call.cut_off(parts),
            _ => {}
        }
        parts.add(Part::Text(take(&mut self.held)));
    }

    fn text(&mut self, parts: &mut Parts) {
        if !self.anywhere {
            return parts.add(Part::Text(take(&mut self.held)));
        }
        let openers = self.format.openers();
        parts.add(Part::Text(release(&mut self.held, openers)));
        if openers.iter().any(|opener| self.held.ends_with(opener)) {
            (self.state, self.open) = (State::Syntax(String::new()), true);
        }
    }

    fn syntax(&mut self, word: String) -> Progress {
        let (openers, closers, open) = (self.format.openers(), self.format.closers(), self.open);
        let has_head = self.format.is_mistral() || self.format.is_deepseek() || self.format == CallFormat::Gemma;
        self.state = State::Syntax(String::new());
        match word.as_str() {
            "{" if open => {
                // Llama 3 marks a call with nothing but its shape, so only a known name makes one.
                let known = (self.format == CallFormat::Llama3).then(|| self.tools.clone());
                self.state = State::Json(JsonCall::new(known));
            }
            FUNCTION if open && self.format == CallFormat::QwenXml => {
                self.state = State::Xml(XmlCall::new(self.tools.clone()))
            }
            _ if openers.contains(&word.as_str()) => (self.open, self.trailing) = (true, false),
            "[" if open && self.format != CallFormat::Llama3 => self.skip(),
            "," | ";" if open && self.trailing => self.skip(),
            _ if self.trailing && (word == "]" || closers.contains(&word.as_str())) => {
                self.open = false;
                self.skip();
            }
            _ if word.trim().is_empty() => self.skip(),
            _ if openers.iter().chain(closers).chain(&[FUNCTION]).any(|tag| tag.starts_with(&word) && *tag != word) => {
                self.state = State::Syntax(word)
            }
            _ if open && !self.trailing && has_head && is_name(&word) => self.state = State::Head(word),
            _ => return Progress::Refused,
        }
        Progress::Taken
    }

    fn skip(&mut self) {
        if self.trailing {
            self.held.clear();
        }
    }

    fn open_arguments(&mut self, head: &str, parts: &mut Parts) -> (Progress, bool) {
        let Some(name) = name_in(head, self.format).map(str::trim).filter(|name| is_name(name)) else {
            return (Progress::Refused, false);
        };
        self.open = false;
        self.state = match self.format {
            CallFormat::Gemma => State::Gemma(GemmaCall::new(name, parts)),
            _ => State::Json(JsonCall::in_arguments(name, parts)),
        };
        (Progress::Taken, true)
    }
}

fn name_in(head: &str, format: CallFormat) -> Option<&str> {
    match format {
        CallFormat::Gemma => head.strip_prefix("call:"),
        CallFormat::DeepSeekFenced | CallFormat::DeepSeek => match head.trim_end().split_once(deepseek::SEPARATOR)? {
            (name, "") => Some(name),
            (_, fenced) => fenced.split("```").next(),
        },
        _ => head.split('[').next(),
    }
}
