//! The envelope around a choice, as one object or as server-sent events.
//!
//! Nothing here is spawned. The reply is owned by the handler's future or by the response's body, which the
//! connection drops when its client leaves. A stream ends with `[DONE]`, after an error too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{StreamExt, stream};
use lockstep::{Finish, FinishReason};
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
    route: R,
    served: Arc<Served>,
    delivery: Delivery,
    id: String,
    created: u64,
}

impl<R: Route> Writer<R> {
    pub fn new(route: R, served: Arc<Served>, delivery: Delivery) -> Self {
        let id = format!("{}-{:032x}", R::ID_PREFIX, fastrand::u128(..));
        Writer { route, served, delivery, id, created: unix_seconds() }
    }

    pub async fn respond(mut self, pieces: Pieces) -> Result<Response, Failure> {
        if self.delivery.streamed {
            return Ok(self.stream(pieces));
        }
        let whole = pieces.joined().await?;
        Ok(without_stalling(&whole, || {
            let choice = self.choice(&whole);
            Json(self.envelope(Some(choice), whole.finish.as_ref())).into_response()
        }))
    }

    fn stream(self, pieces: Pieces) -> Response {
        let chunks = stream::unfold((self, pieces), |(mut writer, mut pieces)| async move {
            let chunks = match pieces.next().await? {
                Ok(piece) => without_stalling(&piece, || writer.chunks(&piece)),
                Err(failure) => vec![error::object(&failure).to_string()],
            };
            Some((stream::iter(chunks), (writer, pieces)))
        });
        let data = chunks.flatten().chain(stream::iter(["[DONE]".to_string()]));
        let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        // Without this, nginx holds a stream back until its buffer is full.
        ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
    }

    fn chunks(&mut self, piece: &Piece) -> Vec<String> {
        let choice = self.choice(piece);
        let mut chunks = vec![self.envelope(Some(choice), None).to_string()];
        if self.delivery.usage_chunk && piece.finish.is_some() {
            chunks.push(self.envelope(None, piece.finish.as_ref()).to_string());
        }
        chunks
    }

    fn choice(&mut self, piece: &Piece) -> Value {
        let mut choice = self.route.choice(piece, self.delivery.streamed, &self.served.engine);
        let reason = |finish: &Finish| if finish.reason == FinishReason::Length { "length" } else { "stop" };
        choice["index"] = 0.into();
        choice["finish_reason"] = piece.finish.as_ref().map(reason).into();
        choice
    }

    fn envelope(&self, choice: Option<Value>, totals: Option<&Finish>) -> Value {
        let object = if self.delivery.streamed { R::CHUNK_OBJECT } else { R::OBJECT };
        let mut envelope = json!({"id": self.id, "object": object, "created": self.created, "model": self.served.name});
        envelope["choices"] = choice.into_iter().collect();
        if totals.is_some() || self.delivery.usage_chunk {
            envelope["usage"] = totals.map(usage).into();
        }
        envelope
    }
}

fn usage(&Finish { prompt_tokens, completion_tokens, .. }: &Finish) -> Value {
    let total_tokens = prompt_tokens + completion_tokens;
    json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total_tokens})
}

fn without_stalling<T>(piece: &Piece, write: impl FnOnce() -> T) -> T {
    let scored = piece.prompt.iter().chain(&piece.tokens).filter(|token| token.logprob.is_some());
    if scored.count() > MANY_TOKENS { block_in_place(write) } else { write() }
}
