//! Internal to Lockstep: downloads models into the Hugging Face cache. Use the `lockstep` crate instead.
//!
//! The cache is shared with `huggingface_hub`: each finds the other's files and respects the other's locks.
//! A file appears in a snapshot only after it has been verified, and a branch points at a snapshot only after
//! the snapshot is complete.

mod api;
mod cache;
mod complete;
mod digest;
mod download;
mod error;
mod files;
mod gguf;
mod http;
mod inventory;
mod lock;
mod names;
mod pull;
mod settings;
#[cfg(test)]
mod tests;
mod url;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use error::Error;
pub use inventory::Stored;
pub use settings::Settings;

use cache::RepoCache;
use http::Client;
use names::RepoId;

/// How far a pull has come, in bytes over all the files that it has to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress<'a> {
    /// The file being fetched.
    pub file: &'a str,
    /// Bytes on disk, including those kept from an interrupted pull. Falls only when damaged bytes are discarded.
    pub done: u64,
    /// Bytes to fetch. May be corrected once a sharded model's index has been read.
    pub total: u64,
}

/// Whether `text` is `name` or `owner/name`, optionally followed by `:QUANT` and then by `@revision`.
pub fn is_repo_id(text: &str) -> bool {
    RepoId::parse(text).is_ok()
}

/// The first file of each whole GGUF model in a folder, or one folder down.
pub fn gguf_models(folder: &Path) -> Vec<PathBuf> {
    gguf::Models::in_folder(folder).tagged().map(|(_, files)| folder.join(&files[0])).collect()
}

/// A model hub and the local cache of its files.
pub struct Hub {
    cache: PathBuf,
    offline: bool,
    client: Client,
}

impl Hub {
    /// The hub, cache and token that `huggingface_hub` would use in this process.
    pub fn from_env() -> Result<Hub, Error> {
        let settings = Settings::from_vars(&|name| std::env::var_os(name), std::env::home_dir())?;
        Hub::new(Settings { proxy_from_env: true, ..settings })
    }

    /// A hub described by `settings` alone.
    pub fn new(settings: Settings) -> Result<Hub, Error> {
        Ok(Hub { client: Client::new(&settings)?, cache: settings.cache, offline: settings.offline })
    }

    /// The snapshot folder, or with `:QUANT` the first GGUF file, if everything needed to run the model is in the cache.
    /// Never uses the network.
    pub fn cached(&self, id: &str) -> Option<PathBuf> {
        let id = RepoId::parse(id).ok()?;
        complete::snapshot(&RepoCache::new(&self.cache, &id), &id)
    }

    /// Resolves the revision to a commit, downloads what is missing and returns what [`Hub::cached`] then does.
    ///
    /// `vet` sees the folder once it holds `config.json`; if it returns false nothing more is fetched. It does not
    /// see GGUF files.
    /// `progress` cancels by returning `Break`, and the next pull resumes. In offline mode this is [`Hub::cached`].
    pub fn pull(
        &self,
        id: &str,
        vet: &mut dyn FnMut(&Path) -> bool,
        progress: &mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<PathBuf, Error> {
        let id = RepoId::parse(id)?;
        let cache = RepoCache::new(&self.cache, &id);
        if self.offline {
            return complete::snapshot(&cache, &id)
                .ok_or_else(|| Error::Offline { id: id.to_string(), cache: self.cache.clone() });
        }
        pull::run(&self.client, &cache, &id, vet, progress)
    }

    /// The folder of a PEFT adapter, from the cache or else downloaded.
    pub fn adapter(&self, id: &str) -> Result<PathBuf, Error> {
        let id = RepoId::parse(id)?;
        let cache = RepoCache::new(&self.cache, &id);
        match complete::adapter(&cache, &id) {
            Some(folder) => Ok(folder),
            None if self.offline => Err(Error::Offline { id: id.to_string(), cache: self.cache.clone() }),
            None => pull::adapter(&self.client, &cache, &id),
        }
    }

    /// [`Hub::cached`], else [`Hub::pull`]. Neither callback is called for a cached model.
    pub fn fetch(
        &self,
        id: &str,
        vet: &mut dyn FnMut(&Path) -> bool,
        progress: &mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<PathBuf, Error> {
        self.cached(id).map_or_else(|| self.pull(id, vet, progress), Ok)
    }
}
