//! The limits on a request's settings. None of these looks at a prompt, so they refuse quickly.

use std::collections::HashSet;

use lockstep_core::MAX_TOP_LOGPROBS;
use lockstep_text::Format;
use serde_json::Value;

use crate::{
    Error, ToolChoice,
    request::{ChatOptions, Options},
};

const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;
const MAX_CHOICES: usize = 128;
pub(crate) const MAX_REPLIES: usize = 2048;
const MAX_FORMAT_BYTES: usize = 256 << 10;
const MAX_TOOLS: usize = 512;
const MAX_TOOL_BYTES: usize = 1 << 20;
pub(super) const MAX_NAME_BYTES: usize = 128;
/// These are the request's own, or would let it bring a template.
const RESERVED_VARIABLES: [&str; 3] = ["messages", "tools", "chat_template"];

/// Returns how many replies `n` choices for each of `prompts` come to.
pub(crate) fn reply_count(prompts: usize, n: usize) -> Result<usize, Error> {
    if !(1..=MAX_CHOICES).contains(&n) {
        return Err(Error::invalid("n", format!("n is {n}, and must be from 1 to {MAX_CHOICES}")));
    }
    Some(prompts * n).filter(|replies| (1..=MAX_REPLIES).contains(replies)).ok_or_else(|| {
        let count = match n {
            1 => format!("there are {prompts} prompts"),
            _ => format!("{prompts} prompts with n = {n} make {} replies", prompts * n),
        };
        Error::invalid("prompt", format!("{count}, and there must be from 1 to {MAX_REPLIES}"))
    })
}

pub(super) fn check(options: &Options) -> Result<(), Error> {
    check_scheduling(options)?;
    check_endings(options)?;
    options.format.iter().try_for_each(|format| check_format(&format.0))?;
    options.sampling.check()
}

fn check_scheduling(options: &Options) -> Result<(), Error> {
    if options.cache_salt.len() > MAX_SALT_BYTES {
        let message = format!("cache_salt has {} bytes, and the limit is {MAX_SALT_BYTES}", options.cache_salt.len());
        return Err(Error::invalid("cache_salt", message));
    }
    if options.timeout.is_some_and(|timeout| timeout.is_zero()) {
        return Err(Error::invalid("timeout", "timeout is 0, and must be more"));
    }
    Ok(())
}

fn check_endings(options: &Options) -> Result<(), Error> {
    if let Some(max_tokens) = options.max_tokens.filter(|&max_tokens| max_tokens < options.min_tokens) {
        let message = format!("min_tokens is {}, which is more than max_tokens, {max_tokens}", options.min_tokens);
        return Err(Error::invalid("min_tokens", message));
    }
    if options.stop.len() > MAX_STOP_STRINGS
        || options.stop.iter().any(|stop| !(1..=MAX_STOP_BYTES).contains(&stop.len()))
    {
        let message = format!("stop takes at most {MAX_STOP_STRINGS} strings, of 1 to {MAX_STOP_BYTES} bytes each");
        return Err(Error::invalid("stop", message));
    }
    Ok(())
}

fn check_format(format: &Format) -> Result<(), Error> {
    let bytes = match format {
        Format::Json(schema) => schema.to_string().len(),
        Format::Regex(text) | Format::Grammar(text) => text.len(),
        Format::Choice(choices) => choices.iter().map(|choice| choice.len() + 1).sum(),
    };
    if bytes > MAX_FORMAT_BYTES {
        return Err(Error::invalid(
            "format",
            format!("the schema or grammar has {bytes} bytes, and the limit is {MAX_FORMAT_BYTES}"),
        ));
    }
    Ok(())
}

pub(super) fn check_chat(options: &ChatOptions) -> Result<(), Error> {
    if let Some(name) = RESERVED_VARIABLES.iter().find(|&&name| options.variables.contains_key(name)) {
        return Err(Error::invalid("template_variable", format!("the template variable {name} cannot be set")));
    }
    let names = tool_names(options)?;
    match &options.tool_choice {
        ToolChoice::Required if names.is_empty() => {
            Err(Error::invalid("tool_choice", "a tool call is required, but there are no tools"))
        }
        ToolChoice::Named(name) if !names.contains(name.as_str()) => {
            Err(Error::invalid("tool_choice", format!("the chosen tool, {name:?}, is not among the tools")))
        }
        _ => Ok(()),
    }
}

fn tool_names(ChatOptions { tools, .. }: &ChatOptions) -> Result<HashSet<&str>, Error> {
    let refuse = |message: String| Err(Error::invalid("tools", message));
    if tools.len() > MAX_TOOLS {
        return refuse(format!("there are {} tools, and the limit is {MAX_TOOLS}", tools.len()));
    }
    let (mut names, mut bytes) = (HashSet::new(), 0);
    for lockstep_text::Tool { name, description, parameters, .. } in tools.iter().map(|tool| &tool.0) {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return refuse(format!(
                "the tool name {name:?} must be 1 to {MAX_NAME_BYTES} letters, digits, or any of _-.:/"
            ));
        }
        if !names.insert(name.as_str()) {
            return refuse(format!("two tools are named {name:?}"));
        }
        if !matches!(parameters, Value::Object(schema) if schema.get("type").is_none_or(|kind| kind == "object")) {
            return refuse(format!("the parameters of the tool {name:?} must be a JSON Schema of type object"));
        }
        bytes += description.as_ref().map_or(0, String::len) + parameters.to_string().len();
    }
    if bytes > MAX_TOOL_BYTES {
        return refuse(format!("the tools have {bytes} bytes, and the limit is {MAX_TOOL_BYTES}"));
    }
    Ok(names)
}

pub(super) fn top_count(field: &'static str, count: Option<usize>) -> Result<Option<u8>, Error> {
    match count {
        Some(count) if count > MAX_TOP_LOGPROBS => {
            Err(Error::invalid(field, format!("{field} asks for {count} tokens, and the limit is {MAX_TOP_LOGPROBS}")))
        }
        _ => Ok(count.map(|count| count as u8)),
    }
}
