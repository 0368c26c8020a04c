//! Fields that would change the answer and are not built. Ignoring one would answer a different question, so each is
//! refused unless its value asks for nothing.

use serde_json::Value;

use crate::{body::Body, failure::Failure};

/// A field, and the values that ask for nothing, as compact JSON.
pub(crate) type Field = (&'static str, &'static [&'static str]);

/// No value that asks for nothing is this long, however it is indented.
const MAX_IDLE_BYTES: usize = 256;

pub(crate) const EVERYWHERE: &[Field] = &[
    ("audio", &[]),
    ("best_of", &["1"]),
    ("function_call", &[r#""none""#, r#""auto""#]),
    ("functions", &["[]"]),
    ("modalities", &[r#"["text"]"#]),
    ("suffix", &[r#""""#]),
    ("web_search_options", &[]),
    // Other servers' additions.
    ("allowed_token_ids", &[]),
    ("bad_words", &["[]"]),
    ("chat_template", &[]),
    ("grammar", &[r#""""#]),
    ("json_schema", &[]),
    ("mm_processor_kwargs", &["{}"]),
    ("prompt_embeds", &[]),
    ("prompt_logprobs", &[]),
    ("return_token_ids", &["false"]),
    ("structural_tag", &[]),
    ("truncate_prompt_tokens", &[]),
    ("use_beam_search", &["false"]),
];

pub(crate) const IN_CHAT: &[Field] = &[("echo", &["false"])];

pub(crate) const IN_COMPLETIONS: &[Field] = &[("tools", &["[]"]), ("tool_choice", &[r#""none""#, r#""auto""#])];

/// Nothing is stored, so nothing can be referred to.
pub(crate) const IN_RESPONSES: &[Field] = &[
    ("background", &["false"]),
    ("conversation", &[]),
    ("n", &["1"]),
    ("previous_response_id", &[]),
    ("prompt", &[]),
    ("truncation", &[r#""disabled""#]),
];

pub(crate) const IN_MESSAGES: &[Field] = &[("mcp_servers", &["[]"]), ("n", &["1"])];

pub(crate) fn refuse(body: &Body<'_>, fields: &[Field]) -> Result<(), Failure> {
    match fields.iter().find(|(name, idle)| body.raw(name).is_some_and(|json| !is_one_of(json, idle))) {
        Some((name @ "use_beam_search", _)) => Err(Failure::unsupported(name, "give num_beams in its place")),
        Some((name, [])) => Err(Failure::unsupported(name, "leave it out")),
        Some((name, idle)) => Err(Failure::unsupported(name, &format!("leave it out, or give {}", idle.join(" or ")))),
        None => Ok(()),
    }
}

fn is_one_of(json: &str, values: &[&str]) -> bool {
    json.len() <= MAX_IDLE_BYTES
        && serde_json::from_str::<Value>(json).is_ok_and(|value| values.contains(&value.to_string().as_str()))
}
