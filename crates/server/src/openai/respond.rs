//! The envelope around a choice, as one object or as server-sent events.
//!
//! Nothing here is spawned. The reply is owned by the handler's future or by the response's body, which the
//! connection drops when its client leaves. A stream ends with `[DONE]`, after an error too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use lockstep::{Finish, FinishReason, Reply};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::{Route, error};
use crate::{
    body::Body,
    failure::Failure,
    pieces::{Piece, Pieces},
    served::{Served, unix_seconds},
};

/// Writing out the log-probabilities of more tokens than this could hold up the other streams.
const MANY_TOKENS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Delivery {
    streamed: bool,
    usage_chunk: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Delivery {
    pub fn read(body: &Body<'_>) -> Result<Self, Failure> {
        let usage_chunk = body.get::<StreamOptions>("stream_options")?.and_then(|options| options.include_usage);
        Ok(Delivery { streamed: body.flag("stream")?, usage_chunk: usage_chunk.unwrap_or(false) })
    }
}

pub(super) struct Writer<R> {
    /// One for each choice.
    routes: Vec<R>,
    finishes: Vec<Option<Finish>>,
    served: Arc<Served>,
    delivery: Delivery,
    id: String,
    created: u64,
}

impl<R: Route> Writer<R> {
    pub fn new(routes: Vec<R>, served: Arc<Served>, delivery: Delivery) -> Self {
        let id = format!("{}-{:032x}", R::ID_PREFIX, fastrand::u128(..));
        Writer { finishes: vec![None; routes.len()], routes, served, delivery, id, created: unix_seconds() }
    }

    pub async fn respond(mut self, replies: Vec<Reply>) -> Result<Response, Failure> {
        if self.delivery.streamed {
            return Ok(self.stream(replies));
        }
        let mut wholes: Vec<_> = replies.iter().map(|_| Piece::default()).collect();
        let mut pieces = Pieces::merged(replies);
        while let Some((index, piece)) = pieces.try_next().await? {
            wholes[index].join(piece);
        }
        Ok(without_stalling(&wholes, || {
            let choices = wholes.iter().enumerate().map(|(index, whole)| self.choice(index, whole)).collect();
            Json(self.envelope(choices, self.usage())).into_response()
        }))
    }

    fn stream(mut self, replies: Vec<Reply>) -> Response {
        let chunks = Pieces::merged(replies).flat_map(move |item| {
            stream::iter(match item {
                Ok((index, piece)) => without_stalling([&piece], || self.chunks(index, &piece)),
                Err(failure) => vec![error::object(&failure).to_string()],
            })
        });
        let data = chunks.chain(stream::iter(["[DONE]".to_string()]));
        let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        // Without this, nginx holds a stream back until its buffer is full.
        ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
    }

    fn chunks(&mut self, index: usize, piece: &Piece) -> Vec<String> {
        let choice = self.choice(index, piece);
        let usage = self.usage().filter(|_| self.delivery.usage_chunk).map(|usage| self.envelope(vec![], Some(usage)));
        [self.envelope(vec![choice], None)].into_iter().chain(usage).map(|chunk| chunk.to_string()).collect()
    }

    fn choice(&mut self, index: usize, piece: &Piece) -> Value {
        let mut choice = self.routes[index].choice(piece, self.delivery.streamed, &self.served.engine);
        let reason = |finish: &Finish| match finish.reason {
            FinishReason::Length => "length",
            FinishReason::Timeout => "timeout",
            _ => "stop",
        };
        choice["index"] = index.into();
        choice["finish_reason"] = piece.finish.as_ref().map(reason).into();
        self.finishes[index] = piece.finish.clone();
        choice
    }

    fn envelope(&self, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let object = if self.delivery.streamed { R::CHUNK_OBJECT } else { R::OBJECT };
        let mut envelope = json!({"id": self.id, "object": object, "created": self.created, "model": self.served.name});
        envelope["choices"] = choices.into();
        if usage.is_some() || self.delivery.usage_chunk {
            envelope["usage"] = usage.into();
        }
        envelope
    }

    /// Known once every choice has finished. The prompt counts once.
    fn usage(&self) -> Option<Value> {
        let completion: usize =
            self.finishes.iter().map(|finish| Some(finish.as_ref()?.completion_tokens)).sum::<Option<_>>()?;
        let Finish { prompt_tokens, cached_tokens, .. } = self.finishes.first()?.as_ref()?;
        Some(json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion,
            "total_tokens": prompt_tokens + completion,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }))
    }
}

fn without_stalling<'a, T>(pieces: impl IntoIterator<Item = &'a Piece>, write: impl FnOnce() -> T) -> T {
    let tokens = pieces.into_iter().flat_map(|piece| piece.prompt.iter().chain(&piece.tokens));
    if tokens.filter(|token| token.logprob.is_some()).count() > MANY_TOKENS { block_in_place(write) } else { write() }
}
