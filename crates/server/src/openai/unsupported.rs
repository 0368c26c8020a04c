//! Fields that would change the answer and are not built. Ignoring one would answer a different question, so each is
//! refused unless its value asks for nothing.

use serde_json::Value;

use crate::{body::Body, failure::Failure};

/// A field, and the values that ask for nothing, as compact JSON.
pub(super) type Field = (&'static str, &'static [&'static str]);

/// No value that asks for nothing is this long, however it is indented.
const MAX_IDLE_BYTES: usize = 256;

pub(super) const EVERYWHERE: &[Field] = &[
    ("best_of", &["1"]),
    ("suffix", &[r#""""#]),
    ("tools", &["[]"]),
    ("tool_choice", &[r#""none""#, r#""auto""#]),
    ("functions", &["[]"]),
    ("function_call", &[r#""none""#, r#""auto""#]),
    ("response_format", &[r#"{"type":"text"}"#]),
    ("modalities", &[r#"["text"]"#]),
    ("audio", &[]),
    ("web_search_options", &[]),
    // Other servers' additions.
    ("allowed_token_ids", &[]),
    ("bad_words", &["[]"]),
    ("grammar", &[r#""""#]),
    ("guided_choice", &[]),
    ("guided_grammar", &[]),
    ("guided_json", &[]),
    ("guided_regex", &[]),
    ("include_stop_str_in_output", &["false"]),
    ("json_schema", &[]),
    ("prompt_embeds", &[]),
    ("prompt_logprobs", &[]),
    ("skip_special_tokens", &["true"]),
    ("structured_outputs", &[]),
    ("truncate_prompt_tokens", &[]),
    ("use_beam_search", &["false"]),
];

pub(super) const IN_CHAT: &[Field] = &[
    ("add_generation_prompt", &["true"]),
    ("add_special_tokens", &["false"]),
    ("chat_template", &[]),
    ("chat_template_kwargs", &["{}"]),
    ("continue_final_message", &["false"]),
    ("documents", &["[]"]),
    ("echo", &["false"]),
];

pub(super) const IN_COMPLETIONS: &[Field] = &[("add_special_tokens", &["true"])];

pub(super) fn refuse(body: &Body<'_>, fields: &[Field]) -> Result<(), Failure> {
    match fields.iter().find(|(name, idle)| body.raw(name).is_some_and(|json| !is_one_of(json, idle))) {
        Some((name, [])) => Err(Failure::unsupported(name, "leave it out")),
        Some((name, idle)) => Err(Failure::unsupported(name, &format!("leave it out, or give {}", idle.join(" or ")))),
        None => Ok(()),
    }
}

fn is_one_of(json: &str, values: &[&str]) -> bool {
    json.len() <= MAX_IDLE_BYTES
        && serde_json::from_str::<Value>(json).is_ok_and(|value| values.contains(&value.to_string().as_str()))
}
