//! Turns a request's JSON into template values, with keys in their order, and sizes the work that it may cause.

use minijinja::Value;
use serde_json::Value as Json;

/// One unit of fuel pays for an instruction or for 64 bytes of data.
const BASE_FUEL: u64 = 1_000_000;
/// Generous, because templates that build their output by repeated `+` do quadratic work.
const FUEL_PER_BYTE: u64 = 32;
const MAX_FUEL: u64 = 50_000_000;

pub(super) fn value(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number
            .as_i64()
            .map(Value::from)
            .or(number.as_u64().map(Value::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(value).collect(),
        Json::Object(fields) => Value::from_pairs(fields.iter().map(|(key, json)| (key.as_str(), value(json)))),
    }
}

/// A message as transformers hands it over: without null fields, and with reasoning under both its usual names.
pub(super) fn message(message: &Json, knows_developer: bool) -> Value {
    let Some(fields) = message.as_object() else { return value(message) };
    let reasoning = ["reasoning_content", "thinking", "reasoning"].into_iter().map(|name| &message[name]);
    let reasoning = reasoning.into_iter().find(|json| !json.is_null());
    let role = (message["role"] == "developer" && !knows_developer).then(|| ("role", "system".into()));
    // A repeated key keeps its first place and takes its last value.
    let pairs = (reasoning.map(|json| ("thinking", value(json))).into_iter())
        .chain(fields.iter().filter(|(_, json)| !json.is_null()).map(|(key, json)| (key.as_str(), value(json))))
        .chain(reasoning.map(|json| ("reasoning_content", value(json))))
        .chain(role);
    Value::from_pairs(pairs)
}

/// The budget for one render. It grows with the inputs, so a runaway template fails soon and a long chat does not.
pub(super) fn fuel<'a>(inputs: impl Iterator<Item = &'a Json>) -> u64 {
    let bytes = inputs.map(size).sum::<usize>() as u64;
    (BASE_FUEL + FUEL_PER_BYTE * bytes).min(MAX_FUEL)
}

fn size(json: &Json) -> usize {
    size_of::<Value>()
        + match json {
            Json::String(text) => text.len(),
            Json::Array(items) => items.iter().map(size).sum(),
            Json::Object(fields) => fields.iter().map(|(key, json)| key.len() + size(json)).sum(),
            _ => 0,
        }
}
