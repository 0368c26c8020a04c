//! OpenAI's protocols. Chat and completions share their options, envelope and errors, and differ only in a [`Route`].
//!
//! A request is checked in full before its status is sent, so only the engine's own failures come inside a stream.

mod chat;
mod completions;
mod error;
pub(crate) mod models;
mod options;
mod respond;
mod unsupported;

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{State, rejection::BytesRejection},
    response::Response,
};
pub(crate) use chat::Chat;
pub(crate) use completions::Completions;
use lockstep::{Engine, Reply};
use respond::{Delivery, Writer};
use serde_json::Value;

use crate::{
    body::{self, Body},
    failure::Failure,
    pieces::Piece,
    served::Served,
};

/// The most alternatives that a token's log-probabilities may list.
const MAX_TOP_LOGPROBS: usize = 20;

/// What one generating route reads and writes. A value is the state of one reply.
pub(crate) trait Route: Clone + Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// Translates the body and submits it for `n` choices. This blocks.
    fn submit(body: &Body<'_>, n: usize, engine: &Engine) -> Result<(Self, Vec<Reply>), Failure>;

    /// The route's own fields of a choice: of a chunk if `streamed`, and otherwise of the whole reply.
    fn choice(&mut self, piece: &Piece, streamed: bool, engine: &Engine) -> Value;
}

pub(crate) async fn generate<R: Route>(
    State(served): State<Arc<Served>>,
    bytes: Result<Bytes, BytesRejection>,
) -> Result<Response, Failure> {
    let bytes = body::received(bytes)?;
    let prepared = served.prepare(move |served| {
        let body = Body::parse(&bytes)?;
        served.check_name(body.get::<String>("model")?.as_deref())?;
        unsupported::refuse(&body, unsupported::EVERYWHERE)?;
        let delivery = Delivery::read(&body)?;
        let (route, replies) = R::submit(&body, body.count("n", usize::MAX)?.unwrap_or(1), &served.engine)?;
        Ok((Writer::new(vec![route; replies.len()], served, delivery), replies))
    });
    let (writer, replies) = prepared.await?;
    writer.respond(replies).await
}
