//! From a model's name to its weights and its tokenizer.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use lockstep_hub::{Hub, Progress, Stored, is_repo_id};
use lockstep_models::{Model, RANDOM_PREFIX};
use lockstep_text::{ChatTemplate, Tokenizer};

use crate::{Error, ErrorKind};

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file being fetched.
    pub file: &'a str,
    /// Bytes that have arrived, over all missing files.
    pub done: u64,
    /// Bytes in all missing files. It grows when a list of shards arrives.
    pub total: u64,
}

pub(crate) type OnDownload<'a> = dyn FnMut(Download<'_>) -> ControlFlow<()> + Send + 'a;

/// Downloads the latest version of a model into the Hugging Face cache, and returns its folder.
///
/// `id` is `owner/name` or `owner/name@revision`. Returning `Break` from `on_download` stops the download, which the
/// next call resumes.
pub fn pull(id: &str, mut on_download: impl FnMut(Download<'_>) -> ControlFlow<()> + Send) -> Result<PathBuf, Error> {
    if id.starts_with(RANDOM_PREFIX) {
        return Err(Error::new(ErrorKind::Download, format!("a {RANDOM_PREFIX} model needs no download; just run it")));
    }
    download(&hub()?, id, &mut on_download)
}

/// A model in the Hugging Face cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedModel {
    /// What to load it by.
    pub id: String,
    /// What it takes on disk.
    pub bytes: u64,
    /// If not, [`pull`] finishes its download.
    pub complete: bool,
}

/// The models in the Hugging Face cache whose architecture Lockstep runs, whoever downloaded them.
pub fn cached_models() -> Result<Vec<CachedModel>, Error> {
    let runnable = hub()?.stored().into_iter().filter(|stored| Model::vet(&stored.folder).is_ok());
    Ok(runnable.map(|Stored { id, bytes, complete, .. }| CachedModel { id, bytes, complete }).collect())
}

/// Deletes every revision of a model from the Hugging Face cache, which other programs share.
pub fn delete_cached_model(id: &str) -> Result<(), Error> {
    hub()?.remove(id).map_err(|cause| Error::new(ErrorKind::Download, cause))
}

/// Where a model comes from.
pub(crate) enum Source<'a> {
    Folder(PathBuf),
    Random(&'a str),
}

impl<'a> Source<'a> {
    pub fn find(model: &'a Path, on_download: &mut OnDownload<'_>) -> Result<Self, Error> {
        match model.to_str().filter(|name| name.starts_with(RANDOM_PREFIX)) {
            Some(name) => Ok(Source::Random(name)),
            None => locate(model, on_download).map(Source::Folder),
        }
    }

    pub fn model(&self) -> Result<Model, lockstep_models::Error> {
        match self {
            Source::Folder(folder) => Model::open(folder),
            Source::Random(name) => Model::random(name),
        }
    }

    pub fn text(&self, vocabulary: usize) -> Result<(Tokenizer, Option<ChatTemplate>), lockstep_text::Error> {
        match self {
            Source::Folder(folder) => Ok((Tokenizer::from_dir(folder)?, ChatTemplate::from_dir(folder)?)),
            Source::Random(_) => Ok((Tokenizer::of_bytes(vocabulary)?, None)),
        }
    }
}

/// A folder as it is, or else a model from the cache, or else from the hub.
fn locate(model: &Path, on_download: &mut OnDownload<'_>) -> Result<PathBuf, Error> {
    if model.is_dir() {
        return Ok(model.into());
    }
    if model.exists() {
        return Err(Error::model(format!(
            "{} is a file; give a folder with config.json and safetensors weights",
            model.display()
        )));
    }
    let Some(id) = model.to_str().filter(|id| is_repo_id(id)) else {
        return Err(Error::model(format!("{model:?} is neither a folder nor a Hugging Face id such as owner/name")));
    };
    let hub = hub()?;
    hub.cached(id).map_or_else(|| download(&hub, id, on_download), Ok)
}

fn hub() -> Result<Hub, Error> {
    Hub::from_env().map_err(|cause| Error::new(ErrorKind::Download, cause))
}

fn download(hub: &Hub, id: &str, on_download: &mut OnDownload<'_>) -> Result<PathBuf, Error> {
    let mut refusal = None;
    let pulled = hub.pull(
        id,
        &mut |folder| Model::vet(folder).map_err(|cause| refusal = Some(cause)).is_ok(),
        &mut |Progress { file, done, total }| on_download(Download { file, done, total }),
    );
    pulled.map_err(|cause| match (refusal, &cause) {
        (Some(refusal), _) => Error::model(refusal),
        (None, lockstep_hub::Error::Cancelled) => Error::new(ErrorKind::Cancelled, cause),
        (None, lockstep_hub::Error::NotFound { .. }) => {
            Error::new(ErrorKind::Download, format!("there is no folder {id}, and {cause}"))
        }
        (None, _) => Error::new(ErrorKind::Download, cause),
    })
}
