//! From Anthropic's messages to the engine's. `cache_control`, signatures and metadata are accepted and not read.

use lockstep::{Message, Request, ToolCall, ToolChoice};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    body::{Body, TextOr, items, needed},
    content::{Said, filled},
    failure::Failure,
    media::Media,
    options::{self, Given},
    unsupported,
};

#[derive(Deserialize)]
#[serde(expecting = "an object with a role and content")]
struct Turn {
    role: String,
    content: Option<TextOr<Block>>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object with a type")]
struct Block {
    r#type: Option<String>,
    text: Option<String>,
    thinking: Option<String>,
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
    tool_use_id: Option<String>,
    tool_name: Option<String>,
    content: Option<TextOr<Block>>,
    is_error: Option<bool>,
    source: Option<Source>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Source {
    r#type: String,
    data: Option<String>,
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name")]
struct Tool {
    r#type: Option<String>,
    name: Option<String>,
    description: Option<String>,
    input_schema: Option<Value>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Choice {
    r#type: String,
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Thinking {
    r#type: String,
    budget_tokens: Option<usize>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct OutputConfig {
    format: Option<Schema>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Schema {
    r#type: String,
    schema: Option<Value>,
}

pub(super) fn read(body: &Body<'_>, media: &Media) -> Result<Request, Failure> {
    unsupported::refuse(body, unsupported::IN_MESSAGES)?;
    let system = body.get::<TextOr<_>>("system")?.unwrap_or_default().joined("system", text)?;
    let mut messages = Vec::from_iter((!system.is_empty()).then(|| Message::system(system)));
    let (turns, mut continues) = (body.require::<Vec<Turn>>("messages")?, false);
    if turns.is_empty() {
        return Err(Failure::invalid("messages", "there are no messages; give at least one"));
    }
    for (role, blocks) in merged(turns)? {
        continues = add_turn(&role, blocks, media, &mut messages)?;
    }
    let request = with_thinking(body, with_tools(body, Request::chat(messages).continue_final_message(continues))?)?;
    let format =
        body.get::<OutputConfig>("output_config")?.and_then(|config| config.format).or(body.get("output_format")?);
    let format =
        format.map(|format| options::typed_format(&format.r#type, format.schema, "format")).transpose()?.flatten();
    options::apply(body, options::apply_to_chat(body, request, None)?, format)
}

/// Blocks, each with its path.
type Blocks = Vec<(Block, String)>;

/// Neighbouring turns with one role are one turn.
fn merged(turns: Vec<Turn>) -> Result<Vec<(String, Blocks)>, Failure> {
    let mut merged = Vec::<(String, Blocks)>::new();
    for (Turn { role, content }, path) in items(turns, "messages") {
        if !["user", "assistant", "system", "developer"].contains(&role.as_str()) {
            let field = format!("{path}.role");
            return Err(Failure::invalid(
                &field,
                format!("{field} is {role:?}, and must be user, assistant or system"),
            ));
        }
        let blocks = match content.unwrap_or_default() {
            TextOr::Text(text) => vec![Block { r#type: Some("text".into()), text: Some(text), ..Block::default() }],
            TextOr::List(blocks) => blocks,
        };
        let blocks = items(blocks, &format!("{path}.content")).collect();
        match merged.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend::<Blocks>(blocks),
            _ => merged.push((role, blocks)),
        }
    }
    Ok(merged)
}

/// Tool results become messages of their own, ahead of the rest. Returns whether the turn is one to be continued.
fn add_turn(role: &str, blocks: Blocks, media: &Media, messages: &mut Vec<Message>) -> Result<bool, Failure> {
    let (before, mut parts, mut reasoning, mut calls) = (messages.len(), Vec::new(), String::new(), Vec::new());
    for (block, path) in blocks {
        match block.r#type.as_deref() {
            Some("thinking") => reasoning += &needed(block.thinking, &path, "thinking")?,
            // These mean something only to Anthropic's servers.
            Some("redacted_thinking" | "server_tool_use" | "web_search_tool_result") => {}
            Some("tool_use") => {
                let (id, name) = (needed(block.id, &path, "id")?, needed(block.name, &path, "name")?);
                calls.push(ToolCall::new(id, name, block.input.unwrap_or_default().to_string()));
            }
            Some("tool_result") => {
                let result = block
                    .content
                    .unwrap_or_default()
                    .parts(&format!("{path}.content"), |block, path| said(block, path, media))?;
                let warning = if block.is_error == Some(true) { "Error: " } else { "" };
                messages.push(filled(Message::tool(needed(block.tool_use_id, &path, "tool_use_id")?, warning), result));
            }
            _ => parts.push(said(block, &path, media)?),
        }
    }
    let continues = role == "assistant" && calls.is_empty();
    if !parts.is_empty() || !calls.is_empty() || messages.len() == before {
        messages.push(filled(Message::new(role, ""), parts).with_reasoning(reasoning).with_tool_calls(calls));
    }
    Ok(continues)
}

fn said(block: Block, path: &str, media: &Media) -> Result<Said, Failure> {
    if block.r#type.as_deref() != Some("image") {
        return text(block, path).map(Said::Text);
    }
    let (source, path) = (needed(block.source, path, "source")?, &format!("{path}.source"));
    Ok(Said::Image(match source.r#type.as_str() {
        "base64" => media.in_base64(&needed(source.data, path, "data")?, path)?,
        "url" => media.at_url(&needed(source.url, path, "url")?, path)?,
        other => return Err(Failure::unsupported(path, &format!("its type is {other:?}, and must be base64 or url"))),
    }))
}

fn text(block: Block, path: &str) -> Result<String, Failure> {
    match needed(block.r#type, path, "type")?.as_str() {
        "text" => needed(block.text, path, "text"),
        "tool_reference" => needed(block.tool_name, path, "tool_name"),
        other => Err(Failure::unsupported(
            path,
            &format!("its type is {other:?}, and only text, tools and a user's images are read"),
        )),
    }
}

fn with_tools(body: &Body<'_>, request: Request) -> Result<Request, Failure> {
    let mut tools = Vec::new();
    for (tool, path) in items::<Tool>(body.get("tools")?.unwrap_or_default(), "tools") {
        // The others are run or defined by Anthropic's servers.
        if matches!(tool.r#type.as_deref(), None | Some("custom")) {
            tools.push(options::tool(
                needed(tool.name, &path, "name")?,
                tool.description,
                tool.input_schema,
                tool.strict,
            ));
        }
    }
    let Some(Choice { r#type, name, disable_parallel_tool_use }) = body.get("tool_choice")? else {
        return Ok(request.tools(tools));
    };
    let choice = match r#type.as_str() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(needed(name, "tool_choice", "name")?),
        other => {
            return Err(Failure::invalid(
                "tool_choice.type",
                format!("tool_choice.type is {other:?}, and must be auto, none, any or tool"),
            ));
        }
    };
    Ok(request.tools(tools).tool_choice(choice).parallel_tool_calls(disable_parallel_tool_use != Some(true)))
}

/// In this protocol thinking is off unless it is asked for. As a variable, `chat_template_kwargs` can still override it.
fn with_thinking(body: &Body<'_>, request: Request) -> Result<Request, Failure> {
    let thinking = body.get::<Thinking>("thinking")?.filter(|thinking| thinking.r#type != "disabled");
    let request = request.template_variable("enable_thinking", thinking.is_some());
    Ok(request.given(thinking.and_then(|thinking| thinking.budget_tokens), Request::thinking_budget))
}
