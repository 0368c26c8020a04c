//! The rules for the arguments of one of Gemma 4's calls.
//!
//! Types, lists of strings, unions and required keys are written in Gemma's own syntax. A value whose schema asks for
//! more is written as JSON, which the parser also reads, so that nothing goes unenforced.

use serde_json::{Value, json};

use super::{
    failure,
    lark::{Lark, literal},
    schema::{Excerpts, referred},
};
use crate::{Error, Tool, chat::tags::gemma::QUOTE};

/// These ask nothing of a value.
const NOTES: [&str; 9] =
    ["$comment", "$defs", "$schema", "default", "definitions", "deprecated", "description", "examples", "title"];
/// Deeper values are JSON.
const MOST_DEPTH: usize = 16;
/// A definition is written out wherever it is used, so references could multiply without this.
const MOST_VALUES: usize = 4000;
/// Longer bounds on a list are left to JSON.
const MOST_ITEMS: u64 = 1000;
const BARE_KEY: &str = r#"/[^\s:,{}\[\]<>"]+:/"#;
const NUMBER: &str = r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?/";

/// An object that fits `schema`, which is `tool`'s or a looser one.
pub(super) fn arguments(lark: &mut Lark, tool: &Tool, schema: &Value) -> Result<String, Error> {
    let mut writer = Writer { lark, tool, excerpts: Excerpts::of(tool), path: Vec::new(), values: 0 };
    match writer.native(schema)? {
        Some(body) => Ok(body),
        None => lark.json(schema, !tool.strict),
    }
}

struct Writer<'a> {
    lark: &'a mut Lark,
    tool: &'a Tool,
    excerpts: Excerpts<'a>,
    /// For each value that the current one is part of, the definition that it refers to.
    path: Vec<Option<String>>,
    values: usize,
}

impl Writer<'_> {
    /// The name of a rule for a value that fits `schema`.
    fn value(&mut self, schema: &Value) -> Result<String, Error> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(failure(format!("the parameters of {} have over {MOST_VALUES} parts", self.tool.name)));
        }
        let reference = schema["$ref"].as_str().map(String::from);
        let is_too_deep = self.path.len() >= MOST_DEPTH || (reference.is_some() && self.path.contains(&reference));
        self.path.push(reference);
        let native = if is_too_deep { None } else { self.native(schema)? };
        self.path.pop();
        match native {
            Some(body) => Ok(self.lark.rule("", &body)),
            None => self.lark.json(&self.excerpts.alone(schema)?, !self.tool.strict),
        }
    }

    /// `None` if Gemma's syntax cannot be held to all of `schema`, or is the same as JSON's.
    fn native(&mut self, schema: &Value) -> Result<Option<String>, Error> {
        let Some(keywords) = schema.as_object() else { return Ok((*schema == true).then(|| self.any())) };
        let has_only = |known: &[&str]| keywords.keys().all(|key| known.contains(&&**key) || NOTES.contains(&&**key));
        let list = |key: &str| schema[key].as_array().filter(|list| !list.is_empty());
        match schema["type"].as_str() {
            _ if has_only(&[]) => Ok(Some(self.any())),
            Some("string") if has_only(&["type"]) => Ok(Some(self.string())),
            Some("array") if has_only(&["type", "items", "minItems", "maxItems"]) => self.array(schema),
            Some("object") if has_only(&["type", "properties", "required", "additionalProperties"]) => {
                self.object(schema)
            }
            None if has_only(&["$ref"]) => referred(schema, &self.tool.parameters).map(|to| self.value(to)).transpose(),
            None if has_only(&["anyOf"]) => list("anyOf").map(|cases| self.union(cases)).transpose(),
            None if has_only(&["type"]) => {
                let cases = |types: &Vec<_>| types.iter().map(|name| json!({"type": name})).collect::<Vec<_>>();
                list("type").map(|types| self.union(&cases(types))).transpose()
            }
            _ if keywords.get("type").is_some_and(|name| name != "string") => Ok(None),
            _ if has_only(&["type", "enum"]) => Ok(list("enum").and_then(|texts| one_of(texts))),
            _ if has_only(&["type", "const"]) => Ok(one_of(std::slice::from_ref(&schema["const"]))),
            _ => Ok(None),
        }
    }

    fn union(&mut self, cases: &[Value]) -> Result<String, Error> {
        Ok(cases.iter().map(|case| self.value(case)).collect::<Result<Vec<_>, _>>()?.join(" | "))
    }

    fn string(&mut self) -> String {
        self.lark.shared("gemma_string", |lark| format!("{} {}", literal(QUOTE), lark.until(QUOTE)))
    }

    fn any(&mut self) -> String {
        let (string, object) = (self.string(), any_object("gemma_any"));
        let list = r#""[" (gemma_any ("," gemma_any)*)? "]""#;
        self.lark.shared("gemma_any", |_| format!(r#"{string} | {NUMBER} | /true|false|null/ | {list} | {object}"#))
    }

    fn array(&mut self, schema: &Value) -> Result<Option<String>, Error> {
        let bound = |key| schema.get(key).map(|bound| bound.as_u64().filter(|&bound| bound <= MOST_ITEMS));
        let Some(least) = bound("minItems").unwrap_or(Some(0)) else { return Ok(None) };
        let repeats = match bound("maxItems") {
            None => Some(format!("{},", least.saturating_sub(1))),
            Some(Some(1)) if least <= 1 => None,
            Some(Some(most)) if most >= least.max(2) => Some(format!("{},{}", least.saturating_sub(1), most - 1)),
            Some(_) => return Ok(None),
        };
        let item = self.value(schema.get("items").unwrap_or(&Value::Bool(true)))?;
        let more = repeats.map(|repeats| format!(r#"("," {item}){{{repeats}}}"#)).unwrap_or_default();
        Ok(Some(format!(r#""[" ({item} {more}){} "]""#, if least == 0 { "?" } else { "" })))
    }

    /// Keys come in alphabetical order, as the template shows them to the model.
    fn object(&mut self, schema: &Value) -> Result<Option<String>, Error> {
        let mut properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
        let required: Vec<_> = schema["required"].as_array().into_iter().flatten().collect();
        if !required.iter().all(|key| key.as_str().is_some_and(|key| schema["properties"].get(key).is_some())) {
            return Ok(None);
        }
        match schema.get("additionalProperties") {
            Some(Value::Bool(false)) => {}
            others if properties.is_empty() => {
                let value = self.value(others.unwrap_or(&Value::Bool(true)))?;
                return Ok(Some(any_object(&value)));
            }
            Some(_) => return Ok(None),
            None => {}
        }
        properties.sort_by_cached_key(|(key, _)| key.to_lowercase());
        // The members from here on: with none before them, and after a comma.
        let (mut first, mut later) = (String::new(), String::new());
        for (key, schema) in properties.into_iter().rev() {
            let is_bare = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.$@/".contains(c));
            let spelled = if is_bare { key.clone() } else { literal(key) };
            let member = format!("{} {}", literal(&format!("{spelled}:")), self.value(schema)?);
            let (head, tail) = match (required.iter().any(|known| *known == key), first.is_empty()) {
                (true, _) => (format!("{member} {later}"), format!(r#""," {member} {later}"#)),
                (false, true) => (format!("({member})?"), format!(r#"("," {member})?"#)),
                (false, false) => (format!("{member} {later} | {first}"), format!(r#"("," {member})? {later}"#)),
            };
            (first, later) = (self.lark.rule("", &head), self.lark.rule("", &tail));
        }
        Ok(Some(format!(r#""{{" {first} "}}""#)))
    }
}

fn any_object(value: &str) -> String {
    format!(r#""{{" ({BARE_KEY} {value} ("," {BARE_KEY} {value})*)? "}}""#)
}

/// `None` unless all are strings that can stand between the quotes.
fn one_of(texts: &[Value]) -> Option<String> {
    let closed = |text: &Value| text.as_str().filter(|text| !text.contains("<|")).map(|text| format!("{text}{QUOTE}"));
    let options = texts.iter().map(|text| closed(text).map(|text| literal(&text))).collect::<Option<Vec<_>>>()?;
    Some(format!("{} ({})", literal(QUOTE), options.join(" | ")))
}
