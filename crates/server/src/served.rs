//! The models that the routes share.

use std::{
    sync::OnceLock,
    time::{SystemTime, UNIX_EPOCH},
};

use lockstep::Engine;

use crate::{
    body::Body,
    failure::{Failure, Kind},
    intake::Intake,
};

/// A model to serve.
#[derive(Clone, Debug)]
pub struct Model {
    /// What runs it.
    pub engine: Engine,
    /// What answers and metrics call it.
    pub name: String,
    /// What else requests may call it.
    pub aliases: Vec<String>,
}

impl Model {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(String::as_str)
    }
}

pub(crate) struct Served {
    /// Set once all are loaded and warm.
    pub models: OnceLock<Vec<Model>>,
    pub intake: Intake,
    /// When the server started, in Unix seconds.
    pub created: u64,
}

impl Served {
    pub fn new() -> Self {
        Served { models: OnceLock::new(), intake: Intake::new(), created: unix_seconds() }
    }

    pub fn models(&self) -> Result<&[Model], Failure> {
        let loading = || Failure::new(Kind::Loading, "the server is still loading; try again shortly");
        self.models.get().map(Vec::as_slice).ok_or_else(loading)
    }

    /// A request that names no model means the first.
    pub fn find(&self, asked: &str) -> Result<&Model, Failure> {
        let models = self.models()?;
        models.iter().find(|model| asked.is_empty() || model.names().any(|name| name == asked)).ok_or_else(|| {
            let names: Vec<_> = models.iter().map(|model| format!("{:?}", model.name)).collect();
            let message = format!("the model {asked:?} is not served here; ask for {}", names.join(" or "));
            Failure::new(Kind::UnknownModel, message).at("model")
        })
    }

    pub fn chosen_by(&self, body: &Body<'_>) -> Result<&Model, Failure> {
        self.find(&body.get::<String>("model")?.unwrap_or_default())
    }
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}
