//! The messages and tools of a chat, which `/tokenize` takes too.

use lockstep::{Message, Request, Tool, ToolCall, ToolChoice};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    body::{Body, TextOr, items, needed},
    content::{Said, filled},
    failure::Failure,
    media::Media,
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
    image_url: Option<Link>,
    video_url: Option<Link>,
    /// The URL of each frame.
    video: Option<Vec<String>>,
    fps: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an object with a url")]
enum Link {
    Object { url: String },
    Bare(String),
}

impl Link {
    fn url(self) -> String {
        let (Link::Object { url } | Link::Bare(url)) = self;
        url
    }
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
pub(crate) fn chat_request(body: &Body<'_>, media: &Media) -> Result<Request, Failure> {
    let messages = items(body.require("messages")?, "messages").map(|(turn, path)| message(turn, &path, media));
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

fn message(turn: Turn, path: &str, media: &Media) -> Result<Message, Failure> {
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
    let content =
        turn.content.unwrap_or_default().parts(&format!("{path}.content"), |part, path| said(part, path, media))?;
    let calls = items(turn.tool_calls.unwrap_or_default(), &format!("{path}.tool_calls"))
        .map(|(entry, path)| call(entry, &path))
        .collect::<Result<Vec<_>, _>>()?;
    let message = match turn.tool_call_id {
        Some(id) if turn.role == "tool" => Message::tool(id, ""),
        _ => Message::new(turn.role, ""),
    };
    Ok(filled(message, content)
        .given(turn.name, Message::with_name)
        .given(turn.reasoning.or(turn.reasoning_content), Message::with_reasoning)
        .with_tool_calls(calls))
}

fn said(part: Part, path: &str, media: &Media) -> Result<Said, Failure> {
    match part.r#type.as_str() {
        "text" => needed(part.text, path, "text").map(Said::Text),
        "refusal" => needed(part.refusal, path, "refusal").map(Said::Text),
        "image_url" => media
            .at_url(&needed(part.image_url, path, "image_url")?.url(), &format!("{path}.image_url"))
            .map(Said::Image),
        "video" => {
            let path_of_frames = format!("{path}.video");
            let frames =
                items(needed(part.video, path, "video")?, &path_of_frames).map(|(url, path)| media.at_url(&url, &path));
            Ok(Said::Video(frames.collect::<Result<_, _>>()?, part.fps))
        }
        // This is how vLLM takes frames.
        "video_url" => {
            let (url, path) = (needed(part.video_url, path, "video_url")?.url(), format!("{path}.video_url"));
            let remedy = "no video file is decoded, so send its frames, as data:video/jpeg;base64,FRAME,FRAME,…";
            let frames =
                url.strip_prefix("data:video/jpeg;base64,").ok_or_else(|| Failure::unsupported(&path, remedy))?;
            Ok(Said::Video(
                frames.split(',').map(|frame| media.in_base64(frame, &path)).collect::<Result<_, _>>()?,
                part.fps,
            ))
        }
        other => Err(Failure::unsupported(
            path,
            &format!("its type is {other:?}, and only text, image_url and video are read"),
        )),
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
