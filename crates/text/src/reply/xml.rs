//! A call in Qwen's XML form, rewritten as JSON. Its values have no quotes, so the tool's schema says which are strings.

use std::{mem::take, sync::Arc};

use serde_json::Value;

use super::{Part, Parts, Progress, escaped, is_name, partial_tag, python_as_json};
use crate::Tool;

const PARAMETER: &str = "<parameter=";
const END_OF_VALUE: [&str; 2] = ["\n</parameter>", "</parameter>"];
const END_OF_CALL: &str = "</function>";
/// References and unions are followed this deep.
const MOST_HOPS: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct XmlCall {
    tools: Arc<[Tool]>,
    tool: Option<usize>,
    state: State,
    held: String,
    has_members: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Name,
    Between,
    Key,
    /// A value with these possible types, or any if there are none. It is `fresh` until its first character.
    Value {
        types: Vec<String>,
        fresh: bool,
    },
}

impl XmlCall {
    /// Starts after `<function=`.
    pub fn new(tools: Arc<[Tool]>) -> Self {
        XmlCall { tools, tool: None, state: State::Name, held: String::new(), has_members: false }
    }

    pub fn is_named(&self) -> bool {
        self.state != State::Name
    }

    pub fn push(&mut self, character: char, parts: &mut Parts) -> Progress {
        match &mut self.state {
            State::Name if character == '>' && !self.held.is_empty() => {
                self.tool = self.tools.iter().position(|tool| tool.name == self.held);
                self.state = State::Between;
                parts.add(Part::Call(take(&mut self.held)));
            }
            State::Name if !is_name(character.encode_utf8(&mut [0; 4])) => return Progress::Refused,
            State::Key if character == '>' => self.open_value(parts),
            State::Name | State::Key => self.held.push(character),
            State::Between if self.held.is_empty() && character.is_whitespace() => {}
            State::Between => return self.between(character, parts),
            State::Value { fresh, .. } => {
                if !(take(fresh) && character == '\n') {
                    self.held.push(character);
                    self.value(parts);
                }
            }
        }
        Progress::Taken
    }

    /// Sends what is held of a value.
    pub fn cut_off(&mut self, parts: &mut Parts) {
        if let State::Value { types, .. } = &self.state {
            let held = take(&mut self.held);
            parts.add(Part::Arguments(if *types == ["string"] { escaped(&held) } else { held }));
        }
    }

    fn between(&mut self, character: char, parts: &mut Parts) -> Progress {
        self.held.push(character);
        let progress = match self.held.as_str() {
            PARAMETER => {
                (self.state, self.held) = (State::Key, String::new());
                return Progress::Taken;
            }
            // A closing tag stands for the one that the model left out.
            END_OF_CALL | "</tool_call>" => Progress::Ended,
            held if [PARAMETER, END_OF_CALL, "</tool_call>"].iter().any(|tag| tag.starts_with(held)) => {
                return Progress::Taken;
            }
            _ => Progress::Refused,
        };
        parts.add(Part::Arguments(if self.has_members { "}" } else { "{}" }.into()));
        progress
    }

    fn open_value(&mut self, parts: &mut Parts) {
        let (key, mut types) = (take(&mut self.held), Vec::new());
        if let Some(Tool { parameters, .. }) = self.tool.map(|index| &self.tools[index]) {
            collect_types(&parameters["properties"][&key], parameters, MOST_HOPS, &mut types);
        }
        let (before, quote) = (if self.has_members { ", " } else { "{" }, if types == ["string"] { "\"" } else { "" });
        parts.add(Part::Arguments(format!("{before}{}: {quote}", Value::from(key))));
        (self.state, self.has_members) = (State::Value { types, fresh: true }, true);
    }

    /// A string is passed on as it comes. Anything else is judged once it is whole.
    fn value(&mut self, parts: &mut Parts) {
        let State::Value { types, .. } = &self.state else { return };
        let whole = END_OF_VALUE.iter().find_map(|tag| self.held.strip_suffix(tag));
        match (whole, *types == ["string"]) {
            (Some(rest), is_string) => {
                parts.add(Part::Arguments(if is_string { escaped(rest) + "\"" } else { typed(rest, types) }));
                (self.state, self.held) = (State::Between, String::new());
            }
            (None, true) => {
                let end = partial_tag(&self.held, &END_OF_VALUE);
                parts.add(Part::Arguments(escaped(self.held.drain(..end).as_str())));
            }
            (None, false) => {}
        }
    }
}

fn typed(text: &str, types: &[String]) -> String {
    let json = python_as_json(text);
    let allows = |name: &str| types.iter().any(|known| known == name);
    let fits = |value: Value| match value {
        _ if !allows("string") => true,
        Value::Null => allows("null"),
        Value::Bool(_) => allows("boolean"),
        Value::Number(number) => allows("number") || (allows("integer") && !number.is_f64()),
        Value::String(_) => false,
        Value::Array(_) => allows("array"),
        Value::Object(_) => allows("object"),
    };
    if serde_json::from_str(json).is_ok_and(fits) { json.into() } else { Value::from(text).to_string() }
}

fn collect_types(schema: &Value, root: &Value, hops: usize, types: &mut Vec<String>) {
    let items = |key: &str| schema[key].as_array().into_iter().flatten();
    let named = items("type").chain([&schema["type"]]).filter_map(Value::as_str);
    let listed = items("enum").chain([&schema["const"]]).any(Value::is_string).then_some("string");
    for name in named.chain(listed) {
        if !types.iter().any(|known| known == name) && types.len() < 8 {
            types.push(name.into());
        }
    }
    let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    for other in
        items("anyOf").chain(items("oneOf")).chain(items("allOf")).take(16).chain(referred).filter(|_| hops > 0)
    {
        collect_types(other, root, hops - 1, types);
    }
}
