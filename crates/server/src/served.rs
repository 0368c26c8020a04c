//! The model that the routes share, and the threads on which requests are made ready for it.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use lockstep::Engine;
use tokio::{sync::Semaphore, task};

use crate::failure::{Failure, Kind};

/// Tokenizing takes many times a prompt's size in memory, so only this many requests are at it at once.
const MAX_PREPARING: usize = 8;

pub(crate) struct Served {
    pub engine: Engine,
    pub name: String,
    /// When it was loaded, in Unix seconds.
    pub created: u64,
    preparing: Arc<Semaphore>,
}

impl Served {
    pub fn new(engine: Engine, name: Option<String>) -> Self {
        let name = name.unwrap_or_else(|| engine.info().model.clone());
        Served { engine, name, created: unix_seconds(), preparing: Arc::new(Semaphore::new(MAX_PREPARING)) }
    }

    /// A request that names no model means this one.
    pub fn check_name(&self, asked: Option<&str>) -> Result<(), Failure> {
        let Some(asked) = asked.filter(|&asked| !asked.is_empty() && asked != self.name) else { return Ok(()) };
        let message = format!("the model {asked:?} is not served here; ask for {:?}", self.name);
        Err(Failure::new(Kind::UnknownModel, message).at("model"))
    }

    /// Runs parsing and tokenizing away from the threads that carry the streams. If the client leaves meanwhile, the
    /// result is dropped, which cancels any reply in it.
    pub async fn prepare<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self.preparing.clone().acquire_owned().await;
        let prepared = task::spawn_blocking(move || {
            let _turn = turn;
            work(self)
        });
        prepared.await.map_err(|_| Failure::new(Kind::Internal, "the server failed while reading this request"))?
    }
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}
