//! The course of a generating request, which is the same in every protocol.
//!
//! A request is checked in full before its status is sent, so only the engine's own failures come inside a stream.
//! Nothing here is spawned: the reply is owned by the handler's future or by the response's body, which the connection
//! drops when its client leaves.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Json,
    extract::State,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use lockstep::{Engine, Reply};
use serde_json::Value;
use tokio::task::block_in_place;

use crate::{
    body::Body,
    failure::Failure,
    media::Media,
    pieces::{Piece, Pieces},
    record::Record,
    served::{Served, unix_seconds},
    unsupported,
};

/// Writing out the log-probabilities of more tokens than this could hold up the other streams.
const MANY_TOKENS: usize = 64;

/// What every answer says of itself.
pub(crate) struct Heading {
    pub engine: Engine,
    pub model: String,
    pub id: String,
    pub created: u64,
}

/// A value is the state of one answer.
pub(crate) trait Protocol: Sized + Send + 'static {
    /// The event that follows all others, after a failure too.
    const LAST_EVENT: Option<&str> = None;

    /// Translates the body and submits it. This blocks.
    fn submit(body: &Body<'_>, media: &Media, heading: Heading) -> Result<(Self, Vec<Reply>), Failure>;

    /// The answer that is not streamed, from each reply's pieces joined.
    fn whole(self, replies: Vec<Piece>) -> Value;

    /// What a piece of the reply with this index adds to a stream.
    fn events(&mut self, index: usize, piece: Piece) -> Vec<Event>;

    /// How a stream says that it has failed.
    fn failed(&mut self, failure: &Failure) -> Event;
}

/// An event that is named by its `type`.
pub(crate) fn named_event(data: &Value) -> Event {
    Event::default().event(data["type"].as_str().unwrap_or_default()).data(data.to_string())
}

pub(crate) async fn generate<P: Protocol>(
    State(served): State<Arc<Served>>,
    Extension(record): Extension<Arc<Record>>,
    body: axum::body::Body,
) -> Result<Response, Failure> {
    let (models, id) = (served.clone(), record.id.clone());
    let submitted = served.intake.work(body, move |body| {
        let (model, streamed) = (models.chosen_by(body)?, body.flag("stream")?);
        unsupported::refuse(body, unsupported::EVERYWHERE)?;
        let heading = Heading { engine: model.engine.clone(), model: model.name.clone(), id, created: unix_seconds() };
        Ok((P::submit(body, &models.media(&model.engine), heading)?, model.name.clone(), streamed))
    });
    let ((protocol, replies), model, streamed) = submitted.await?;
    // The choices of one prompt share it.
    let prompts = replies.chunk_by(|a, b| std::ptr::eq(a.prompt(), b.prompt()));
    record.submit(&model, prompts.map(|choices| choices[0].prompt().len()).sum(), replies.len());
    let count = replies.len();
    let pieces = Pieces::merged(replies).inspect(move |item| match item {
        Ok((_, piece)) => record.deliver(piece),
        Err(failure) => record.fail(failure),
    });
    if streamed { Ok(stream(protocol, pieces)) } else { whole(protocol, count, pieces).await }
}

async fn whole(
    protocol: impl Protocol,
    count: usize,
    mut pieces: impl Stream<Item = Result<(usize, Piece), Failure>> + Unpin,
) -> Result<Response, Failure> {
    let mut wholes: Vec<_> = (0..count).map(|_| Piece::default()).collect();
    while let Some((index, piece)) = pieces.try_next().await? {
        wholes[index].join(piece);
    }
    Ok(without_stalling(wholes.iter().map(scored_tokens).sum(), || Json(protocol.whole(wholes)).into_response()))
}

fn stream<P: Protocol>(
    mut protocol: P,
    pieces: impl Stream<Item = Result<(usize, Piece), Failure>> + Send + 'static,
) -> Response {
    let events = pieces.flat_map(move |item| {
        stream::iter(match item {
            Ok((index, piece)) => without_stalling(scored_tokens(&piece), || protocol.events(index, piece)),
            Err(failure) => vec![protocol.failed(&failure)],
        })
    });
    let events = events.chain(stream::iter(P::LAST_EVENT.map(|data| Event::default().data(data))));
    // Comments keep proxies from closing a stream that is queued. Without the header, nginx would hold it back.
    ([("x-accel-buffering", "no")], Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()))
        .into_response()
}

fn scored_tokens(piece: &Piece) -> usize {
    piece.prompt.iter().chain(&piece.tokens).filter(|token| token.logprob.is_some()).count()
}

fn without_stalling<T>(scored_tokens: usize, write: impl FnOnce() -> T) -> T {
    if scored_tokens > MANY_TOKENS { block_in_place(write) } else { write() }
}
