//! The models on this computer, those on their way, and the one that is loaded.

pub mod catalog;
mod download;
mod elsewhere;

use std::{
    collections::BTreeMap,
    mem::replace,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub use download::{Download, Progress};
use elsewhere::Found;
use lockstep::{CachedModel, Device, DeviceInfo, Devices, Engine, ErrorKind};

use crate::task::{Task, Wake, lock, or_else_on_panic};

/// A graphics card is shared with the desktop, so the cache takes no more than a long chat needs.
const GPU_MEMORY_UTILIZATION: f64 = 0.8;

pub struct Models {
    /// What the user has chosen to chat with.
    pub chosen: Option<String>,
    pub status: Status,
    pub cached: Vec<CachedModel>,
    /// Those of other apps.
    pub elsewhere: Vec<Found>,
    pub downloads: BTreeMap<String, Download>,
    /// Until they have been listed, there are none.
    pub devices: Option<Devices>,
    device: Device,
    exact: bool,
    listing_devices: Option<Task<Devices>>,
    listing_cache: Option<Task<Result<Vec<CachedModel>, lockstep::Error>>>,
    listing_elsewhere: Option<Task<Vec<Found>>>,
    deleting: Vec<Task<Result<(), lockstep::Error>>>,
    /// Counts choices, so that a load whose turn comes too late is skipped.
    choices: Arc<AtomicU64>,
    may_download: bool,
    /// Held during a load, so that two models never compete for memory.
    loading: Arc<Mutex<()>>,
    wake: Wake,
}

/// Of the chosen model.
pub enum Status {
    Idle,
    Downloading,
    Loading(Task<Result<Engine, Failure>>),
    Ready(Engine),
    Failed(Failure),
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    fn of<T>(work: impl FnOnce() -> Result<T, lockstep::Error>) -> Result<T, Failure> {
        let typed = || work().map_err(|error| Failure { kind: error.kind(), message: error.to_string() });
        or_else_on_panic(typed, |message| Err(Failure { kind: ErrorKind::Model, message }))
    }
}

impl Models {
    pub fn new(device: Device, exact: bool, wake: Wake) -> Self {
        Models {
            chosen: None,
            status: Status::Idle,
            cached: Vec::new(),
            downloads: BTreeMap::new(),
            devices: None,
            device,
            exact,
            listing_devices: Some(Task::start(&wake, lockstep::devices)),
            listing_cache: Some(Task::start(&wake, chat_models)),
            elsewhere: Vec::new(),
            listing_elsewhere: Some(Task::start(&wake, elsewhere::find)),
            loading: Arc::default(),
            deleting: Vec::new(),
            choices: Arc::default(),
            may_download: true,
            wake,
        }
    }

    pub fn engine(&self) -> Option<&Engine> {
        if let Status::Ready(engine) = &self.status { Some(engine) } else { None }
    }

    #[cfg(test)]
    pub fn is_listing(&self) -> bool {
        self.listing_devices.is_some() || self.listing_cache.is_some() || self.listing_elsewhere.is_some()
    }

    /// Where a model would be loaded.
    pub fn device(&self) -> Option<&DeviceInfo> {
        self.devices.as_ref()?.usable.iter().find(|info| self.device == Device::Auto || info.device == self.device)
    }

    pub fn set_device(&mut self, device: Device, exact: bool) {
        (self.device, self.exact) = (device, exact);
        if let (Some(model), Status::Loading(_) | Status::Ready(_) | Status::Failed(_)) =
            (self.chosen.clone(), &self.status)
        {
            self.choose(&model);
        }
    }

    /// Loads an id, a folder or a file. An id that is not in the cache is downloaded first.
    pub fn choose(&mut self, model: &str) {
        let (model, device, exact, loading) =
            (self.chosen.insert(normalised(model)).clone(), self.device, self.exact, self.loading.clone());
        let (before, choices) = (replace(&mut self.status, Status::Downloading), self.choices.clone());
        let (choice, is_coming) = (choices.fetch_add(1, Relaxed) + 1, self.downloads.contains_key(&model));
        let load = Task::start(&self.wake, move || {
            let _turn = lock(&loading);
            free(before);
            if is_coming || choices.load(Relaxed) != choice || is_missing(&model) {
                return Err(Failure { kind: ErrorKind::Cancelled, message: String::new() });
            }
            let builder = Engine::builder(elsewhere::weights(model.as_ref()))
                .device(device)
                .exact(exact)
                .gpu_memory_utilization(GPU_MEMORY_UTILIZATION);
            // A download has its own task, which outlives this choice.
            Failure::of(|| builder.on_download(|_| std::ops::ControlFlow::Break(())).load())
        });
        self.may_download = true;
        if !is_coming {
            self.status = Status::Loading(load);
        }
    }

    /// The same, but nothing is downloaded.
    pub fn restore(&mut self, model: &str) {
        self.choose(model);
        self.may_download = false;
    }

    pub fn delete(&mut self, id: String) {
        let before = self.chosen.take_if(|chosen| *chosen == id).map(|_| replace(&mut self.status, Status::Idle));
        self.cached.retain(|model| model.id != id);
        self.deleting.push(Task::start(&self.wake, move || {
            before.into_iter().for_each(free);
            lockstep::delete_cached_model(&id)
        }));
    }

    pub fn refresh(&mut self) {
        self.listing_cache = Some(Task::start(&self.wake, chat_models));
        self.listing_elsewhere = Some(Task::start(&self.wake, elsewhere::find));
    }

    /// Takes in what the tasks have done, and returns the failures that are not the chosen model's.
    pub fn poll(&mut self) -> Vec<String> {
        let (mut failures, deletions) = (Vec::new(), self.deleting.len());
        self.deleting.retain(|task| {
            task.poll().map(|outcome| failures.extend(outcome.err().map(|error| error.to_string()))).is_none()
        });
        if self.deleting.len() < deletions {
            self.refresh();
        }
        if let Some(devices) = Task::take(&mut self.listing_devices) {
            self.devices = Some(devices);
        }
        if let Some(found) = Task::take(&mut self.listing_elsewhere) {
            self.elsewhere = found;
        }
        match Task::take(&mut self.listing_cache) {
            Some(Ok(cached)) => self.cached = cached,
            Some(Err(error)) => failures.push(error.to_string()),
            None => {}
        }
        let ended: Vec<_> =
            self.downloads.iter().filter_map(|(id, download)| Some((id.clone(), download.task.poll()?))).collect();
        for (id, outcome) in ended {
            self.downloads.remove(&id);
            self.refresh();
            let is_awaited = self.chosen.as_ref() == Some(&id) && matches!(self.status, Status::Downloading);
            match outcome {
                Ok(()) if is_awaited => self.choose(&id),
                Err(error) if is_awaited && error.kind == ErrorKind::Cancelled => self.status = Status::Idle,
                Err(error) if is_awaited => self.status = Status::Failed(error),
                Err(error) if error.kind != ErrorKind::Cancelled => failures.push(error.message),
                _ => {}
            }
        }
        self.poll_load();
        failures
    }

    fn poll_load(&mut self) {
        if self.engine().is_some_and(|engine| !engine.is_healthy()) {
            self.status =
                Status::Failed(Failure { kind: ErrorKind::Stopped, message: "its device has stopped working".into() });
        }
        let (Status::Loading(task), Some(id)) = (&self.status, &self.chosen) else { return };
        match task.poll() {
            Some(Ok(engine)) => self.status = Status::Ready(engine),
            Some(Err(error)) if error.kind == ErrorKind::Cancelled && !self.may_download => self.status = Status::Idle,
            Some(Err(error)) if error.kind == ErrorKind::Cancelled => {
                self.downloads.insert(id.clone(), Download::start(id.clone(), &self.wake));
                self.status = Status::Downloading;
            }
            Some(Err(error)) => self.status = Status::Failed(error),
            None => {}
        }
    }
}

/// Replies and the shared server may still hold the engine.
fn free(status: Status) {
    if let Status::Ready(engine) = status {
        engine.shut_down();
    }
}

fn chat_models() -> Result<Vec<CachedModel>, lockstep::Error> {
    Ok(lockstep::cached_models()?.into_iter().filter(|model| model.continues_text).collect())
}

/// Whether it is a plain id that the cache lacks. This never waits for the network.
fn is_missing(model: &str) -> bool {
    let lacks = |cached: Vec<CachedModel>| !cached.iter().any(|known| known.complete && known.id == model);
    let path = Path::new(model);
    !path.exists()
        && path.is_relative()
        && !elsewhere::is_gguf(path)
        && !model.contains(['@', ':'])
        && lockstep::cached_models().is_ok_and(lacks)
}

/// Whether a file or a folder is a model, or part of one.
pub fn is_model(path: &Path) -> bool {
    elsewhere::is_gguf(path) || Path::new(&normalised(&path.display().to_string())).join("config.json").is_file()
}

/// Takes a model's web address for its id, and one of a checkpoint's files for its folder.
fn normalised(given: &str) -> String {
    let given = given.trim().trim_matches('"');
    if let Some(path) = given.strip_prefix("https://huggingface.co/") {
        let parts = Vec::from_iter(path.split(['?', '#']).take(1).flat_map(|path| path.split('/')));
        let file = parts.last().filter(|file| parts.len() > 2 && elsewhere::is_gguf(file.as_ref()));
        let quant = file.map(|file| format!(":{}", catalog::display_name(file)));
        return parts[..parts.len().min(2)].join("/") + &quant.unwrap_or_default();
    }
    let at_home = given.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = at_home.as_deref().unwrap_or(Path::new(given));
    let is_part = path.is_file() && path.extension().is_some_and(|kind| kind == "json" || kind == "safetensors");
    match std::path::absolute(path) {
        Ok(whole) if path.exists() => whole.parent().filter(|_| is_part).unwrap_or(&whole).display().to_string(),
        _ => given.into(),
    }
}
