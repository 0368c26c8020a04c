//! The messages and tools of a chat, which `/tokenize` takes too.

use lockstep::{Message, Request, Tool, ToolCall, ToolChoice};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    body::{Body, TextOr, items, needed},
    failure::Failure,
    options::{self, Given},
};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

#[derive(Deserialize)]
#[serde(expecting = "an object with a role")]
struct Turn {
    role: String,
    content: Option<TextOr<Part>>,
    name: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Entry>>,
    tool_call_id: Option<String>,
    function_call: Option<IgnoredAny>,
    audio: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Part {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
}

/// A tool, or a call to one.
#[derive(Deserialize)]
#[serde(expecting = "an object with a function")]
struct Entry {
    id: Option<String>,
    r#type: Option<String>,
    function: Option<Function>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name")]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    strict: Option<bool>,
    arguments: Option<Value>,
}

/// All of a chat that decides its prompt.
pub(crate) fn chat_request(body: &Body<'_>) -> Result<Request, Failure> {
    let messages = items(body.require("messages")?, "messages").map(|(turn, path)| message(turn, &path));
    let request = Request::chat(messages.collect::<Result<Vec<_>, _>>()?);
    let (choice, allowed) = tool_choice(body)?;
    let mut tools = Vec::<Tool>::new();
    for (entry, path) in items::<Entry>(body.get("tools")?.unwrap_or_default(), "tools") {
        let Function { name, description, parameters, strict, .. } = entry.function(&path)?;
        if allowed.as_ref().is_none_or(|allowed| allowed.contains(&name)) {
            tools.push(options::tool(name, description, parameters, strict));
        }
    }
    options::apply_to_chat(body, request.tools(tools).tool_choice(choice), body.get("reasoning_effort")?)
}

fn message(turn: Turn, path: &str) -> Result<Message, Failure> {
    if !ROLES.contains(&turn.role.as_str()) {
        let field = format!("{path}.role");
        return Err(Failure::invalid(
            &field,
            format!("{field} is {:?}, and must be one of {}", turn.role, ROLES.join(", ")),
        ));
    }
    let extras = [("function_call", turn.function_call.is_some()), ("audio", turn.audio.is_some())];
    if let Some((name, _)) = extras.into_iter().find(|&(_, given)| given) {
        return Err(Failure::unsupported(&format!("{path}.{name}"), "leave it out"));
    }
    let content = turn.content.unwrap_or_default().joined(&format!("{path}.content"), text)?;
    let calls = items(turn.tool_calls.unwrap_or_default(), &format!("{path}.tool_calls"))
        .map(|(entry, path)| call(entry, &path))
        .collect::<Result<Vec<_>, _>>()?;
    let message = match turn.tool_call_id {
        Some(id) if turn.role == "tool" => Message::tool(id, content),
        _ => Message::new(turn.role, content),
    };
    Ok(message
        .given(turn.name, Message::with_name)
        .given(turn.reasoning.or(turn.reasoning_content), Message::with_reasoning)
        .with_tool_calls(calls))
}

fn text(part: Part, path: &str) -> Result<String, Failure> {
    match part.r#type.as_str() {
        "text" => needed(part.text, path, "text"),
        "refusal" => needed(part.refusal, path, "refusal"),
        other => Err(Failure::unsupported(path, &format!("its type is {other:?}, and only text is read"))),
    }
}

fn call(mut entry: Entry, path: &str) -> Result<ToolCall, Failure> {
    let id = entry.id.take().unwrap_or_default();
    let Function { name, arguments, .. } = entry.function(path)?;
    let arguments = match arguments.unwrap_or_default() {
        Value::String(text) => text,
        object => object.to_string(),
    };
    Ok(ToolCall::new(id, name, arguments))
}

impl Entry {
    fn function(self, path: &str) -> Result<Function, Failure> {
        match self.r#type.as_deref() {
            None | Some("function") => needed(self.function, path, "function"),
            Some(other) => Err(Failure::unsupported(path, &format!("its type is {other:?}, and must be function"))),
        }
    }
}

/// With the names that `allowed_tools` narrows the tools to.
fn tool_choice(body: &Body<'_>) -> Result<(ToolChoice, Option<Vec<String>>), Failure> {
    let Some(choice) = body.get::<Value>("tool_choice")? else { return Ok((ToolChoice::Auto, None)) };
    let name = |entry: &Value| entry["function"]["name"].as_str().map(String::from);
    let allowed = choice["allowed_tools"]["tools"].as_array().map(|tools| tools.iter().filter_map(name).collect());
    let mode = options::tool_mode(if allowed.is_some() { &choice["allowed_tools"]["mode"] } else { &choice });
    let message = r#"tool_choice must be "auto", "none", "required", or {"type": "function", "function": {"name": …}}"#;
    Ok((
        mode.or(name(&choice).map(ToolChoice::Named)).ok_or_else(|| Failure::invalid("tool_choice", message))?,
        allowed,
    ))
}
