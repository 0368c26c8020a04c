//! OpenAI's `/v1/responses`, with nothing stored: a client sends its whole history each time.

mod input;
mod item;
mod tools;

use axum::response::sse::Event;
use item::Item;
use lockstep::{Finish, FinishReason, Reply, Request};
use serde::Deserialize;
use serde_json::{Value, json};
use tools::Origins;

use crate::{
    body::Body,
    failure::Failure,
    media::Media,
    openai::{MAX_TOP_LOGPROBS, chat::scored},
    options::{self, Given},
    pieces::{Content, Piece},
    protocol::{Heading, Protocol, named_event},
    unsupported,
};

/// The fields that a response repeats from its request, each with the JSON for when it was left out.
const REPEATED: [(&str, &str); 10] = [
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("reasoning", "null"),
    ("temperature", "null"),
    ("text", r#"{"format": {"type": "text"}}"#),
    ("tool_choice", r#""auto""#),
    ("tools", "[]"),
    ("top_p", "null"),
];

pub(crate) struct Responses {
    heading: Heading,
    /// The response as far as it has come, with the items that are closed.
    response: Value,
    origins: Origins,
    open: Option<Item>,
    /// Of tokens that no text has come for yet.
    logprobs: Vec<Value>,
    events_sent: usize,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct Text {
    format: Option<TextFormat>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct TextFormat {
    r#type: String,
    schema: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct Reasoning {
    effort: Option<String>,
}

impl Protocol for Responses {
    fn submit(body: &Body<'_>, media: &Media, heading: Heading) -> Result<(Self, Vec<Reply>), Failure> {
        unsupported::refuse(body, unsupported::IN_RESPONSES)?;
        let (request, origins) = tools::apply(body, Request::chat(input::messages(body, media)?))?;
        let request =
            options::apply_to_chat(body, request, body.get::<Reasoning>("reasoning")?.unwrap_or_default().effort)?;
        let format = body.get::<Text>("text")?.unwrap_or_default().format;
        let format = format
            .map(|format| options::typed_format(&format.r#type, format.schema, "text.format"))
            .transpose()?
            .flatten();
        let included = body.get::<Vec<String>>("include")?.unwrap_or_default();
        let top = body.count("top_logprobs", MAX_TOP_LOGPROBS)?.unwrap_or(0);
        let logprobs = (top > 0 || included.iter().any(|name| name == "message.output_text.logprobs")).then_some(top);

        let mut response = json!({
            "id": format!("resp_{}", heading.id),
            "object": "response",
            "created_at": heading.created,
            "model": heading.model,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "store": false,
            "output": [],
            "usage": null,
        });
        for (name, absent) in REPEATED {
            response[name] = body.get(name)?.or_else(|| absent.parse::<Value>().ok()).into();
        }
        let reply = heading.engine.submit(options::apply(body, request, format)?.given(logprobs, Request::logprobs))?;
        Ok((Responses { heading, response, origins, open: None, logprobs: Vec::new(), events_sent: 0 }, vec![reply]))
    }

    fn whole(mut self, replies: Vec<Piece>) -> Value {
        replies.into_iter().for_each(|whole| drop(self.advance(whole)));
        self.response
    }

    fn events(&mut self, _: usize, piece: Piece) -> Vec<Event> {
        let opening = ["created", "in_progress"].into_iter().filter(|_| self.events_sent == 0);
        let mut events: Vec<_> = opening.map(|stage| self.lifecycle(stage)).collect();
        events.extend(self.advance(piece));
        events.into_iter().map(|event| self.numbered(event)).collect()
    }

    fn failed(&mut self, failure: &Failure) -> Event {
        let code = if failure.kind.status().is_server_error() { "server_error" } else { "invalid_prompt" };
        (self.response["status"], self.response["error"]) =
            ("failed".into(), json!({"code": code, "message": failure.message}));
        self.numbered(self.lifecycle("failed"))
    }
}

impl Responses {
    /// Takes a piece into the response, and returns the events that say so.
    fn advance(&mut self, piece: Piece) -> Vec<Value> {
        let mut events = Vec::new();
        let with_logprobs = piece.tokens.iter().filter(|token| token.logprob.is_some());
        self.logprobs.extend(with_logprobs.map(|token| scored(token, &self.heading.engine)));
        for content in piece.content {
            let more = content.text().to_owned();
            if let Some(fresh) = content.after(self.open.as_mut().map(|item| &mut item.content)) {
                self.close("completed", &mut events);
                let opening = self.open.insert(Item::new(fresh, &self.origins)).opening();
                self.place(opening, &mut events);
            }
            let Some(item) = &mut self.open else { continue };
            let logprobs =
                if matches!(item.content, Content::Text(_)) { std::mem::take(&mut self.logprobs) } else { Vec::new() };
            let delta = item.delta(&more, &logprobs);
            item.logprobs.extend(logprobs);
            self.place(delta, &mut events);
        }
        if let Some(finish) = piece.finish {
            self.open.iter_mut().for_each(|item| item.logprobs.append(&mut self.logprobs));
            let status = self.end(&finish);
            self.close(status, &mut events);
            events.push(self.lifecycle(status));
        }
        events
    }

    fn close(&mut self, status: &str, events: &mut Vec<Value>) {
        if let Some(item) = self.open.take() {
            self.place(item.closing(status), events);
            self.response["output"].as_array_mut().into_iter().for_each(|output| output.push(item.json(status)));
        }
    }

    /// Adds events about the open item.
    fn place(&self, more: impl IntoIterator<Item = Value>, events: &mut Vec<Value>) {
        let index = self.response["output"].as_array().map_or(0, Vec::len);
        more.into_iter().for_each(|event| events.push_mut(event)["output_index"] = index.into());
    }

    fn end(&mut self, finish: &Finish) -> &'static str {
        let reason = match finish.reason {
            FinishReason::Length => Some("max_output_tokens"),
            FinishReason::Timeout => Some("timeout"),
            _ => None,
        };
        let status = if reason.is_some() { "incomplete" } else { "completed" };
        self.response["status"] = status.into();
        self.response["incomplete_details"] = reason.map(|reason| json!({"reason": reason})).into();
        self.response["usage"] = json!({
            "input_tokens": finish.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finish.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finish.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": finish.reasoning_tokens},
            "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        });
        status
    }

    fn lifecycle(&self, stage: &str) -> Value {
        json!({"type": format!("response.{stage}"), "response": self.response})
    }

    fn numbered(&mut self, mut event: Value) -> Event {
        event["sequence_number"] = self.events_sent.into();
        self.events_sent += 1;
        named_event(&event)
    }
}
