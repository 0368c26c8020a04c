//! From a list of items to a chat. The thoughts, text and calls of one turn come as separate items, and are joined.

use std::mem::take;

use lockstep::{Message, ToolCall};
use serde::Deserialize;
use serde_json::json;

use super::tools::flat_name;
use crate::{
    body::{Body, TextOr, items, needed},
    content::{Said, filled},
    failure::Failure,
    media::Media,
};

#[derive(Deserialize)]
#[serde(expecting = "an object with a type or a role")]
struct Item {
    r#type: Option<String>,
    role: Option<String>,
    content: Option<TextOr<Part>>,
    summary: Option<TextOr<Part>>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    arguments: Option<String>,
    input: Option<String>,
    output: Option<TextOr<Part>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Part {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
    image_url: Option<String>,
}

#[derive(Default)]
struct Transcript {
    messages: Vec<Message>,
    /// Of the assistant's turn so far.
    reasoning: Vec<String>,
    texts: Vec<String>,
    calls: Vec<ToolCall>,
}

pub(super) fn messages(body: &Body<'_>, media: &Media) -> Result<Vec<Message>, Failure> {
    let mut transcript = Transcript::default();
    transcript
        .messages
        .extend(body.get::<String>("instructions")?.filter(|text| !text.is_empty()).map(Message::system));
    match body.require("input")? {
        TextOr::Text(text) => transcript.push(Message::user(text)),
        TextOr::List(list) => items(list, "input").try_for_each(|(item, path)| transcript.add(item, &path, media))?,
    }
    transcript.end_turn();
    Ok(transcript.messages)
}

impl Transcript {
    fn add(&mut self, item: Item, path: &str, media: &Media) -> Result<(), Failure> {
        let joined =
            |parts: Option<TextOr<Part>>, name: &str| parts.unwrap_or_default().joined(&format!("{path}.{name}"), text);
        let parts = |parts: Option<TextOr<Part>>, name: &str| {
            parts.unwrap_or_default().parts(&format!("{path}.{name}"), |part, path| said(part, path, media))
        };
        match item.r#type.as_deref().unwrap_or("message") {
            "message" => match needed(item.role, path, "role")?.as_str() {
                "assistant" => self.texts.push(joined(item.content, "content")?),
                role @ ("system" | "developer" | "user") => {
                    self.push(filled(Message::new(role, ""), parts(item.content, "content")?))
                }
                other => {
                    let field = format!("{path}.role");
                    return Err(Failure::invalid(
                        &field,
                        format!("{field} is {other:?}, and must be system, developer, user or assistant"),
                    ));
                }
            },
            "reasoning" => {
                let full = joined(item.content, "content")?;
                self.reasoning.push(if full.is_empty() { joined(item.summary, "summary")? } else { full });
            }
            kind @ ("function_call" | "custom_tool_call") => {
                let name = flat_name(item.namespace.as_deref(), &needed(item.name, path, "name")?);
                let arguments = if kind == "function_call" {
                    item.arguments
                } else {
                    Some(json!({"input": item.input}).to_string())
                };
                self.calls.push(ToolCall::new(
                    needed(item.call_id, path, "call_id")?,
                    name,
                    arguments.unwrap_or_default(),
                ));
            }
            "function_call_output" | "custom_tool_call_output" => self
                .push(filled(Message::tool(needed(item.call_id, path, "call_id")?, ""), parts(item.output, "output")?)),
            // Its results were only ever on OpenAI's servers.
            "web_search_call" => {}
            other => {
                return Err(Failure::unsupported(
                    path,
                    &format!("its type is {other:?}; send messages, calls and their outputs in full"),
                ));
            }
        }
        Ok(())
    }

    fn push(&mut self, message: Message) {
        self.end_turn();
        self.messages.push(message);
    }

    fn end_turn(&mut self) {
        let reasoning = take(&mut self.reasoning).join("\n");
        if !self.texts.is_empty() || !self.calls.is_empty() {
            let message = Message::assistant(take(&mut self.texts).join("\n"));
            self.messages.push(message.with_reasoning(reasoning).with_tool_calls(take(&mut self.calls)));
        }
    }
}

fn said(part: Part, path: &str, media: &Media) -> Result<Said, Failure> {
    match part.r#type.as_str() {
        "input_image" => {
            media.at_url(&needed(part.image_url, path, "image_url")?, &format!("{path}.image_url")).map(Said::Image)
        }
        _ => text(part, path).map(Said::Text),
    }
}

fn text(part: Part, path: &str) -> Result<String, Failure> {
    match part.r#type.as_str() {
        "input_text" | "output_text" | "reasoning_text" | "summary_text" | "text" => needed(part.text, path, "text"),
        "refusal" => needed(part.refusal, path, "refusal"),
        other => Err(Failure::unsupported(
            path,
            &format!("its type is {other:?}, and only text and a user's images are read"),
        )),
    }
}
