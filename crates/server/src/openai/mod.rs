//! OpenAI's chat and completions. They share their envelope and their usage, and differ only in a [`Route`].

pub(crate) mod chat;
mod completions;
pub(crate) mod models;
mod transcript;

use axum::response::sse::Event;
pub(crate) use chat::Chat;
pub(crate) use completions::{Completions, Prompts};
use lockstep::{Engine, Finish, FinishReason, OutputFormat, Reply};
use serde::Deserialize;
use serde_json::{Value, json};
pub(crate) use transcript::chat_request;

use crate::{
    body::Body,
    failure::{Failure, Kind},
    media::Media,
    options,
    pieces::{Content, Piece},
    protocol::{Heading, Protocol},
};

/// The most alternatives that a token's log-probabilities may list.
pub(crate) const MAX_TOP_LOGPROBS: usize = 20;

/// What one route reads and writes. A value is the state of one choice.
pub(crate) trait Route: Sized + Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// Translates the body and submits it for `n` choices of each prompt. This blocks.
    fn submit(body: &Body<'_>, media: &Media, n: usize, engine: &Engine) -> Result<Vec<(Self, Reply)>, Failure>;

    /// The route's own fields of a choice: of a chunk if `streamed`, and otherwise of the whole reply.
    fn choice(&mut self, piece: &Piece, streamed: bool, engine: &Engine) -> Value;
}

pub(crate) struct Choices<R> {
    heading: Heading,
    choices: Vec<Choice<R>>,
    n: usize,
    unfinished: usize,
    options: StreamOptions,
    include_stop_string: bool,
}

struct Choice<R> {
    route: R,
    prompt_tokens: usize,
    completion_tokens: usize,
    finish: Option<Finish>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
    continuous_usage_stats: Option<bool>,
}

impl<R: Route> Protocol for Choices<R> {
    const LAST_EVENT: Option<&str> = Some("[DONE]");

    fn submit(body: &Body<'_>, media: &Media, heading: Heading) -> Result<(Self, Vec<Reply>), Failure> {
        let (options, n) = (body.get("stream_options")?.unwrap_or_default(), body.count("n", usize::MAX)?.unwrap_or(1));
        let include_stop_string = body.flag("include_stop_str_in_output")?;
        let start = |(route, reply): (R, Reply)| {
            (Choice { route, prompt_tokens: reply.prompt().len(), completion_tokens: 0, finish: None }, reply)
        };
        let (choices, replies): (Vec<_>, _) =
            R::submit(body, media, n, &heading.engine)?.into_iter().map(start).unzip();
        Ok((Choices { heading, unfinished: choices.len(), choices, n, options, include_stop_string }, replies))
    }

    fn whole(mut self, replies: Vec<Piece>) -> Value {
        let choices = replies.into_iter().enumerate().map(|(index, whole)| self.choice(index, whole, false)).collect();
        self.envelope(R::OBJECT, choices, Some(self.usage()))
    }

    fn events(&mut self, index: usize, piece: Piece) -> Vec<Event> {
        let chunk = self.choice(index, piece, true);
        let Choice { prompt_tokens, completion_tokens, .. } = self.choices[index];
        let has_usage = self.options.include_usage == Some(true);
        let so_far = match self.options.continuous_usage_stats {
            Some(true) => Some(counts(prompt_tokens, completion_tokens)),
            _ => has_usage.then_some(Value::Null),
        };
        let last =
            (has_usage && self.unfinished == 0).then(|| self.envelope(R::CHUNK_OBJECT, vec![], Some(self.usage())));
        let chunks = [self.envelope(R::CHUNK_OBJECT, vec![chunk], so_far)].into_iter().chain(last);
        chunks.map(|chunk| Event::default().data(chunk.to_string())).collect()
    }

    fn failed(&mut self, failure: &Failure) -> Event {
        Event::default().data(error(failure).to_string())
    }
}

impl<R: Route> Choices<R> {
    fn choice(&mut self, index: usize, mut piece: Piece, streamed: bool) -> Value {
        let stop_string = piece.finish.as_ref().and_then(|finish| finish.stop_string.clone());
        piece.content.extend(stop_string.clone().filter(|_| self.include_stop_string).map(Content::Text));
        let state = &mut self.choices[index];
        let mut choice = state.route.choice(&piece, streamed, &self.heading.engine);
        choice["index"] = index.into();
        choice["finish_reason"] = piece.finish.as_ref().map(|finish| finish_reason(finish.reason)).into();
        if piece.finish.is_some() {
            choice["stop_reason"] = stop_string.into();
            self.unfinished -= 1;
        }
        (state.completion_tokens, state.finish) = (state.completion_tokens + piece.tokens.len(), piece.finish);
        choice
    }

    fn envelope(&self, object: &str, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let Heading { id, created, model, engine } = &self.heading;
        let mut envelope =
            json!({"id": format!("{}-{id}", R::ID_PREFIX), "object": object, "created": created, "model": model});
        if let Some(fingerprint) = &engine.info().fingerprint {
            envelope["system_fingerprint"] = fingerprint.as_str().into();
        }
        envelope["choices"] = choices.into();
        if let Some(usage) = usage {
            envelope["usage"] = usage;
        }
        envelope
    }

    /// Once every choice has finished. Each prompt counts once.
    fn usage(&self) -> Value {
        let sum = |step, count: fn(&Finish) -> usize| {
            self.choices.iter().step_by(step).filter_map(|choice| choice.finish.as_ref()).map(count).sum::<usize>()
        };
        let mut usage = counts(sum(self.n, |finish| finish.prompt_tokens), sum(1, |finish| finish.completion_tokens));
        usage["prompt_tokens_details"] = json!({"cached_tokens": sum(self.n, |finish| finish.cached_tokens)});
        usage["completion_tokens_details"] = json!({"reasoning_tokens": sum(1, |finish| finish.reasoning_tokens)});
        usage
    }
}

fn counts(prompt: usize, completion: usize) -> Value {
    json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion})
}

pub(crate) fn finish_reason(reason: FinishReason) -> &'static str {
    match reason {
        FinishReason::Length => "length",
        FinishReason::Timeout => "timeout",
        FinishReason::ToolCalls => "tool_calls",
        _ => "stop",
    }
}

/// OpenAI's error object, which is also the form for failures that belong to no protocol.
pub(crate) fn error(failure: &Failure) -> Value {
    let sort = match failure.kind {
        Kind::Overloaded => "rate_limit_error",
        kind if kind.status().is_server_error() => "server_error",
        _ => "invalid_request_error",
    };
    json!({"error": {"message": failure.message, "type": sort, "param": failure.field, "code": failure.kind.code()}})
}

fn response_format(body: &Body<'_>) -> Result<Option<OutputFormat>, Failure> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a type")]
    struct ResponseFormat {
        r#type: String,
        json_schema: Option<Named>,
    }
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a schema")]
    struct Named {
        schema: Option<Value>,
    }
    let Some(ResponseFormat { r#type, json_schema }) = body.get("response_format")? else { return Ok(None) };
    options::typed_format(&r#type, json_schema.and_then(|named| named.schema), "response_format")
}
