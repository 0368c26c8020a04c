//! Anthropic's `/v1/messages`. A reply is a list of blocks, and a stream opens, fills and closes each in turn.

mod request;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::header::CONTENT_LENGTH,
    response::{Response, sse::Event},
};
use lockstep::{Finish, FinishReason, Reply};
use serde_json::{Map, Value, json};

use crate::{
    body::Body,
    failure::{Failure, Kind},
    media::Media,
    pieces::{Content, Piece},
    protocol::{Heading, Protocol, named_event},
    served::Served,
};

/// Anthropic's clients send this header with every request.
pub(crate) const VERSION: &str = "anthropic-version";

pub(crate) struct Messages {
    heading: Heading,
    prompt_tokens: usize,
    started: bool,
    /// The block being streamed, and how many came before it.
    open: Option<Content>,
    closed: usize,
}

impl Protocol for Messages {
    fn submit(body: &Body<'_>, media: &Media, heading: Heading) -> Result<(Self, Vec<Reply>), Failure> {
        let reply = heading.engine.submit(request::read(body, media)?)?;
        Ok((
            Messages { heading, prompt_tokens: reply.prompt().len(), started: false, open: None, closed: 0 },
            vec![reply],
        ))
    }

    fn whole(self, mut replies: Vec<Piece>) -> Value {
        let Piece { content, finish, .. } = replies.remove(0);
        let mut message = self.message(content.iter().map(block).collect());
        if let Some(finish) = finish {
            message["stop_reason"] = self.stop_reason(&finish).into();
            (message["usage"], message["stop_sequence"]) = (usage(&finish), finish.stop_string.into());
        }
        message
    }

    fn events(&mut self, _: usize, piece: Piece) -> Vec<Event> {
        let mut events = Vec::new();
        if !std::mem::replace(&mut self.started, true) {
            events.push(json!({"type": "message_start", "message": self.message(Vec::new())}));
        }
        piece.content.into_iter().for_each(|content| self.add(content, &mut events));
        if let Some(finish) = piece.finish {
            self.close(&mut events);
            let delta = json!({"stop_reason": self.stop_reason(&finish), "stop_sequence": finish.stop_string});
            events.extend([
                json!({"type": "message_delta", "delta": delta, "usage": usage(&finish)}),
                json!({"type": "message_stop"}),
            ]);
        }
        events.iter().map(named_event).collect()
    }

    fn failed(&mut self, failure: &Failure) -> Event {
        named_event(&error(failure))
    }
}

impl Messages {
    fn message(&self, content: Vec<Value>) -> Value {
        json!({
            "id": format!("msg_{}", self.heading.id),
            "type": "message",
            "role": "assistant",
            "model": self.heading.model,
            "content": content,
            "stop_reason": null,
            "stop_sequence": null,
            "usage": {"input_tokens": self.prompt_tokens, "output_tokens": 0},
        })
    }

    fn stop_reason(&self, finish: &Finish) -> &'static str {
        let is_full = finish.prompt_tokens + finish.completion_tokens >= self.heading.engine.info().max_model_len;
        match finish.reason {
            // Asking again with a larger `max_tokens` would not help.
            FinishReason::Length if is_full => "model_context_window_exceeded",
            FinishReason::Length => "max_tokens",
            // It tells a client to send the reply back as it is, to have it continued.
            FinishReason::Timeout => "pause_turn",
            FinishReason::ToolCalls => "tool_use",
            _ if finish.stop_string.is_some() => "stop_sequence",
            _ => "end_turn",
        }
    }

    fn add(&mut self, content: Content, events: &mut Vec<Value>) {
        let (empty, delta) = match content {
            Content::Reasoning(text) => {
                (Content::Reasoning(String::new()), Some(json!({"type": "thinking_delta", "thinking": text})))
            }
            Content::Text(text) => (Content::Text(String::new()), Some(json!({"type": "text_delta", "text": text}))),
            Content::Arguments(text) => {
                (Content::Arguments(String::new()), Some(json!({"type": "input_json_delta", "partial_json": text})))
            }
            call => (call, None),
        };
        if let Some(fresh) = empty.after(self.open.as_mut()) {
            self.close(events);
            events.push(json!({"type": "content_block_start", "index": self.closed, "content_block": block(&fresh)}));
            self.open = Some(fresh);
        }
        events.extend(delta.map(|delta| json!({"type": "content_block_delta", "index": self.closed, "delta": delta})));
    }

    fn close(&mut self, events: &mut Vec<Value>) {
        if self.open.take().is_some() {
            events.push(json!({"type": "content_block_stop", "index": self.closed}));
            self.closed += 1;
        }
    }
}

/// An input must be an object, so arguments that were cut off or are not JSON come out as an empty one.
fn block(content: &Content) -> Value {
    match content {
        Content::Reasoning(text) => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Content::Text(text) | Content::Arguments(text) => json!({"type": "text", "text": text}),
        Content::Call(call) => {
            let input: Map<_, _> = serde_json::from_str(&call.arguments).unwrap_or_default();
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }
    }
}

/// Here the three counts of input add up to the prompt.
fn usage(finish: &Finish) -> Value {
    json!({
        "input_tokens": finish.prompt_tokens - finish.cached_tokens,
        "cache_read_input_tokens": finish.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": finish.completion_tokens,
    })
}

pub(crate) async fn count_tokens(
    State(served): State<Arc<Served>>,
    body: axum::body::Body,
) -> Result<Json<Value>, Failure> {
    let models = served.clone();
    let count = served.intake.work(body, move |body| {
        let engine = models.chosen_by(body)?.engine;
        Ok(engine.prompt_tokens(request::read(body, &models.media(&engine))?)?.len())
    });
    Ok(Json(json!({"input_tokens": count.await?})))
}

/// Whether a request should be refused in Anthropic's words.
pub(crate) fn is_asking(request: &Request) -> bool {
    request.uri().path().starts_with("/v1/messages") || request.headers().contains_key(VERSION)
}

pub(crate) fn reword(response: &mut Response, failure: &Failure) {
    response.headers_mut().remove(CONTENT_LENGTH);
    *response.body_mut() = error(failure).to_string().into();
}

fn error(failure: &Failure) -> Value {
    let sort = match failure.kind.status().as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        408 => "timeout_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    // Agents look for these words to know that they should shorten their history.
    let cue = if failure.kind == Kind::ContextLengthExceeded { "prompt is too long: " } else { "" };
    // This form has no place of its own for the field.
    let field = failure.field.as_ref().filter(|field| cue.is_empty() && !failure.message.contains(*field));
    let message = format!("{cue}{}{}", field.map_or_else(String::new, |field| format!("{field}: ")), failure.message);
    json!({"type": "error", "error": {"type": sort, "message": message}})
}
