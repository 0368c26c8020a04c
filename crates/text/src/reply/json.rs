//! A call written as a JSON object with a name and arguments, in either order.
//!
//! Arguments that follow the name are passed on as they come, byte for byte.

use std::{mem::take, sync::Arc};

use super::{Part, Parts, Progress, is_name};
use crate::Tool;

const NAME: &str = r#""name""#;
const ARGUMENTS: [&str; 2] = [r#""arguments""#, r#""parameters""#];

#[derive(Clone, Debug, Default)]
pub(super) struct JsonCall {
    /// If present, the only tools that it may name.
    known: Option<Arc<[Tool]>>,
    /// Brackets open within the current member.
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Of the current member, as written.
    key: String,
    /// What is held of its value, once the colon has come.
    value: Option<String>,
    named: bool,
    arguments: Arguments,
    /// There is no object around the arguments.
    bare: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Arguments {
    #[default]
    Absent,
    Held(String),
    Streaming,
    Sent,
}

impl JsonCall {
    /// Starts after the opening brace.
    pub fn new(known: Option<Arc<[Tool]>>) -> Self {
        JsonCall { known, ..JsonCall::default() }
    }

    /// Starts after the opening brace of the arguments, of a call that was named some other way.
    pub fn in_arguments(name: &str, parts: &mut Parts) -> Self {
        parts.add(Part::Call(name.into()));
        parts.add(Part::Arguments("{".into()));
        JsonCall { depth: 1, named: true, arguments: Arguments::Streaming, bare: true, ..JsonCall::default() }
    }

    pub fn is_named(&self) -> bool {
        self.named
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) -> Progress {
        match (self.in_string, character, self.depth) {
            (true, ..) => {
                self.in_string = self.escaped || character != '"';
                self.escaped = !self.escaped && character == '\\';
            }
            (_, '"', _) => self.in_string = true,
            // The model has gone on to its closing tag with brackets still open.
            (_, '<', _) | (_, ']', 0) => return self.end(parts, Progress::Refused),
            (_, '}', 0) => return self.end(parts, Progress::Ended),
            (_, ',', 0) => return self.end_member(parts),
            (_, ':', 0) if self.value.is_none() => {
                self.value = Some(String::new());
                return Progress::Taken;
            }
            (_, _, 0) if character.is_whitespace() => return Progress::Taken,
            (_, '{' | '[', _) => self.depth += 1,
            (_, '}' | ']', _) => self.depth -= 1,
            _ => {}
        }
        self.take(character, parts)
    }

    fn take(&mut self, character: char, parts: &mut Parts) -> Progress {
        let starts_arguments = character == '{' && self.value.as_deref() == Some("") && ARGUMENTS.contains(&&*self.key);
        if starts_arguments && self.named && self.arguments == Arguments::Absent {
            self.arguments = Arguments::Streaming;
        }
        if self.arguments != Arguments::Streaming {
            self.value.as_mut().unwrap_or(&mut self.key).push(character);
            return Progress::Taken;
        }
        parts.add(Part::Arguments(character.into()));
        if self.depth == 0 {
            self.arguments = Arguments::Sent;
        }
        if self.depth == 0 && self.bare { Progress::Ended } else { Progress::Taken }
    }

    fn end_member(&mut self, parts: &mut Parts) -> Progress {
        let (key, value) = (take(&mut self.key), self.value.take().unwrap_or_default());
        let string = serde_json::from_str::<String>(&value).ok();
        if key == NAME && !self.named {
            let known = |name: &String| self.known.iter().all(|tools| tools.iter().any(|tool| tool.name == *name));
            let Some(name) = string.filter(|name| is_name(name) && known(name)) else { return Progress::Refused };
            self.named = true;
            parts.add(Part::Call(name));
        } else if ARGUMENTS.contains(&&*key) && self.arguments == Arguments::Absent {
            // Some models quote the whole object.
            let arguments = string.unwrap_or(value);
            if !matches!(arguments.as_str(), "" | "null") {
                self.arguments = Arguments::Held(arguments);
            }
        } else if !self.named && self.known.is_some() && key != r#""type""# {
            return Progress::Refused;
        }
        if let Arguments::Held(arguments) = &mut self.arguments
            && self.named
        {
            parts.add(Part::Arguments(take(arguments)));
            self.arguments = Arguments::Sent;
        }
        Progress::Taken
    }

    fn end(&mut self, parts: &mut Parts, how: Progress) -> Progress {
        self.end_member(parts);
        if self.named && self.arguments == Arguments::Absent {
            parts.add(Part::Arguments("{}".into()));
        }
        how
    }
}
