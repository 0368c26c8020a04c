//! The models that the routes share.

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock},
    time::{SystemTime, UNIX_EPOCH},
};

use lockstep::Engine;

use crate::{
    body::Body,
    failure::{Failure, Kind},
    intake::Intake,
    media::{Hosts, Media},
};

/// A model to serve, or the first of them with an adapter.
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
    pub(crate) fn is_adapter(&self) -> bool {
        self.engine.info().adapter.is_some()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(String::as_str)
    }
}

pub(crate) struct Served {
    /// Set once all are loaded and warm. A change replaces the list, so a request keeps what it found there.
    models: RwLock<Option<Arc<[Model]>>>,
    pub adapter_folder: Option<PathBuf>,
    media_hosts: Arc<Hosts>,
    pub intake: Intake,
    /// When the server started, in Unix seconds.
    pub created: u64,
}

impl Served {
    pub fn new(adapter_folder: Option<PathBuf>, media_hosts: Hosts) -> Self {
        Served {
            models: RwLock::default(),
            adapter_folder,
            media_hosts: media_hosts.into(),
            intake: Intake::new(),
            created: unix_seconds(),
        }
    }

    /// For one request to this engine.
    pub fn media(&self, engine: &Engine) -> Media {
        Media::new(&self.media_hosts, engine)
    }

    pub fn open(&self, models: Vec<Model>) {
        if models.iter().any(|model| model.engine.info().max_images > 0) {
            self.intake.expect_images();
        }
        *self.models.write().unwrap_or_else(PoisonError::into_inner) = Some(models.into());
    }

    pub fn models(&self) -> Result<Arc<[Model]>, Failure> {
        self.models.read().unwrap_or_else(PoisonError::into_inner).clone().ok_or_else(loading)
    }

    pub fn change(&self, change: impl FnOnce(&mut Vec<Model>) -> Result<(), Failure>) -> Result<(), Failure> {
        let mut models = self.models.write().unwrap_or_else(PoisonError::into_inner);
        let mut changed = models.as_deref().ok_or_else(loading)?.to_vec();
        change(&mut changed).map(|()| *models = Some(changed.into()))
    }

    /// A request that names no model means the first.
    pub fn find(&self, asked: &str) -> Result<Model, Failure> {
        let models = self.models()?;
        models.iter().find(|model| asked.is_empty() || model.names().any(|name| name == asked)).cloned().ok_or_else(
            || {
                let names: Vec<_> = models.iter().map(|model| format!("{:?}", model.name)).collect();
                let message = format!("the model {asked:?} is not served here; ask for {}", names.join(" or "));
                Failure::new(Kind::UnknownModel, message).at("model")
            },
        )
    }

    pub fn chosen_by(&self, body: &Body<'_>) -> Result<Model, Failure> {
        self.find(&body.get::<String>("model")?.unwrap_or_default())
    }
}

fn loading() -> Failure {
    Failure::new(Kind::Loading, "the server is still loading; try again shortly")
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}
