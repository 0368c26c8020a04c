//! `/v1/chat/completions`. The role goes out with the first piece of the reply, never before it.

use lockstep::{Engine, Reply, Token};
use serde_json::{Value, json};

use super::{MAX_TOP_LOGPROBS, Route, chat_request, response_format};
use crate::{
    body::Body,
    failure::Failure,
    media::Media,
    options,
    pieces::{Content, Piece},
    unsupported,
};

#[derive(Clone)]
pub(crate) struct Chat {
    logprobs: bool,
    include_reasoning: bool,
    role_sent: bool,
    calls: usize,
}

impl Route for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn submit(body: &Body<'_>, media: &Media, n: usize, engine: &Engine) -> Result<Vec<(Self, Reply)>, Failure> {
        unsupported::refuse(body, unsupported::IN_CHAT)?;
        let request = options::apply(body, chat_request(body, media)?, response_format(body)?)?;
        let logprobs = body.flag("logprobs")?;
        let request = match body.count("top_logprobs", MAX_TOP_LOGPROBS)?.unwrap_or(0) {
            top if logprobs => request.logprobs(top),
            0 => request,
            _ => return Err(Failure::invalid("top_logprobs", "top_logprobs needs logprobs to be true")),
        };
        let chat = Chat {
            logprobs,
            include_reasoning: body.get("include_reasoning")?.unwrap_or(true),
            role_sent: false,
            calls: 0,
        };
        Ok(engine.submit_choices(request, n)?.into_iter().map(|reply| (chat.clone(), reply)).collect())
    }

    fn choice(&mut self, piece: &Piece, streamed: bool, engine: &Engine) -> Value {
        let mut choice = json!({});
        choice[if streamed { "delta" } else { "message" }] = self.message(piece, streamed);
        choice["logprobs"] = Value::Null;
        if self.logprobs {
            choice["logprobs"]["content"] = piece.tokens.iter().map(|token| scored(token, engine)).collect();
        }
        choice
    }
}

impl Chat {
    fn message(&mut self, piece: &Piece, streamed: bool) -> Value {
        let (mut message, mut calls, text) = (json!({}), Vec::new(), piece.text());
        if !std::mem::replace(&mut self.role_sent, true) {
            // Content is null only beside something else.
            message = json!({"role": "assistant", "content": piece.content.is_empty().then_some("")});
        }
        if !text.is_empty() {
            message["content"] = text.into();
        }
        for content in &piece.content {
            match content {
                Content::Reasoning(text) if self.include_reasoning => {
                    ["reasoning", "reasoning_content"].into_iter().for_each(|name| message[name] = text.as_str().into())
                }
                Content::Call(call) => {
                    let entry = calls.push_mut(json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}));
                    if streamed {
                        entry["index"] = self.calls.into();
                    }
                    self.calls += 1;
                }
                Content::Arguments(text) => {
                    calls.push(json!({"index": self.calls - 1, "function": {"arguments": text}}))
                }
                Content::Reasoning(_) | Content::Text(_) => {}
            }
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }
}

pub(crate) fn scored(token: &Token, engine: &Engine) -> Value {
    let entry = |id, logprob: Option<f32>| {
        let bytes = engine.token_bytes(id);
        json!({"token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes})
    };
    let mut chosen = entry(token.id, token.logprob);
    chosen["top_logprobs"] = token.top_logprobs.iter().map(|&(id, logprob)| entry(id, Some(logprob))).collect();
    chosen
}
