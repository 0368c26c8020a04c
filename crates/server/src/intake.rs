//! Reads bodies and works on them, within bounds on memory and away from the threads that carry the streams.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::body::HttpBody;
use futures_util::StreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task,
    time::timeout,
};

use crate::{
    body::Body,
    connection::STALL,
    failure::{Failure, Kind},
};

/// Room for a million token ids, or for twice as many tokens of text.
pub(crate) const MAX_BODY_BYTES: usize = 8 << 20;
/// The same for a server with a model that reads images.
pub(crate) const MAX_IMAGE_BODY_BYTES: usize = 32 << 20;
/// Of all the bodies that have not been turned into requests yet.
const MAX_HELD_BYTES: usize = 256 << 20;
/// Tokenizing takes many times a prompt's size in memory, so only this many requests are at it at once.
const MAX_WORKING: usize = 8;

pub(crate) struct Intake {
    limit: AtomicUsize,
    bytes: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Intake {
    pub fn new() -> Self {
        Intake {
            limit: MAX_BODY_BYTES.into(),
            bytes: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            turns: Arc::new(Semaphore::new(MAX_WORKING)),
        }
    }

    pub fn expect_images(&self) {
        self.limit.store(MAX_IMAGE_BODY_BYTES, Relaxed);
    }

    /// If the client leaves meanwhile, the result is dropped, which cancels any reply in it.
    pub async fn work<T: Send + 'static>(
        &self,
        body: axum::body::Body,
        work: impl FnOnce(&Body<'_>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (bytes, room) = self.read(body).await?;
        let turn = self.turns.clone().acquire_owned().await;
        let done = task::spawn_blocking(move || {
            let (_held, body) = ((room, turn), Body::parse(&bytes)?);
            work(&body).map_err(|failure| failure.in_terms_of(&body))
        });
        done.await.map_err(|_| Failure::new(Kind::Internal, "the server failed while reading this request"))?
    }

    async fn read(&self, body: axum::body::Body) -> Result<(Vec<u8>, OwnedSemaphorePermit), Failure> {
        let limit = self.limit.load(Relaxed);
        let too_large = || {
            Failure::new(Kind::BodyTooLarge, format!("the body is over the limit of {} MiB; shorten it", limit >> 20))
        };
        let stalled = |_| Failure::new(Kind::TimedOut, format!("no more of the body came for {} s", STALL.as_secs()));
        let take = |bytes: usize| {
            let full = |_| Failure::new(Kind::Overloaded, "too many large requests are arriving; try again shortly");
            self.bytes.clone().try_acquire_many_owned(bytes as u32).map_err(full)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), take(0)?);
        while let Some(chunk) = timeout(STALL, chunks.next()).await.map_err(stalled)? {
            let chunk =
                chunk.map_err(|cause| Failure::new(Kind::InvalidJson, format!("the body is cut short: {cause}")))?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            room.merge(take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, room))
    }
}
