//! From a model's name to its weights and its tokenizer.

use std::{
    fs,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use lockstep_hub::{Hub, Progress, Stored, is_repo_id};
use lockstep_models::{Model, Parts, Precision, RANDOM_PREFIX};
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

/// Downloads the latest version of a model into the Hugging Face cache, and returns its folder or its GGUF file.
///
/// `id` is `owner/name` or `owner/name:QUANT`, and may end in `@revision`. Returning `Break` from `on_download` stops
/// the download, which the next call resumes.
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
    /// Whether it continues a text, as an embedding model or an encoder-decoder does not.
    pub continues_text: bool,
}

/// The models in the Hugging Face cache whose architecture Lockstep runs, whoever downloaded them.
pub fn cached_models() -> Result<Vec<CachedModel>, Error> {
    let runnable = |Stored { id, bytes, complete, folder, .. }| {
        Some(CachedModel { id, bytes, complete, continues_text: Model::vet(&folder).ok()? })
    };
    Ok(hub()?.stored().into_iter().filter_map(runnable).collect())
}

/// Says whether Lockstep runs the model in a folder or a GGUF file, as far as its config or its header shows.
pub fn check_model(path: impl AsRef<Path>) -> Result<(), Error> {
    Model::vet(path.as_ref()).map(drop).map_err(Error::model)
}

/// Deletes a model from the Hugging Face cache, which other programs share: every revision of a repository, or for
/// `owner/name:QUANT` those GGUF files alone.
pub fn delete_cached_model(id: &str) -> Result<(), Error> {
    hub()?.remove(id).map_err(|cause| Error::new(ErrorKind::Download, cause))
}

/// Where a model comes from.
pub(crate) enum Source<'a> {
    /// A folder or a GGUF file.
    Stored(PathBuf),
    Random(&'a str),
}

impl<'a> Source<'a> {
    pub fn find(model: &'a Path, on_download: &mut OnDownload<'_>) -> Result<Self, Error> {
        match model.to_str().filter(|name| name.starts_with(RANDOM_PREFIX)) {
            Some(name) => Ok(Source::Random(name)),
            None => locate(model, on_download).map(Source::Stored),
        }
    }

    pub fn model(&self, precision: Precision, parts: Parts) -> Result<Model, lockstep_models::Error> {
        match self {
            Source::Random(name) if parts.head => Err(lockstep_models::Error::NoHead { path: name.into() }),
            Source::Stored(path) => Model::open_parts(path, precision, parts),
            Source::Random(name) => Model::random(name, precision),
        }
    }

    pub fn text(&self, vocabulary: usize) -> Result<(Tokenizer, Option<ChatTemplate>), lockstep_text::Error> {
        match self {
            Source::Stored(path) => lockstep_text::open(path),
            Source::Random(_) => Ok((Tokenizer::of_bytes(vocabulary)?, None)),
        }
    }
}

/// A folder or a file as it is, or else a model from the cache, or else from the hub.
fn locate(model: &Path, on_download: &mut OnDownload<'_>) -> Result<PathBuf, Error> {
    if model.exists() {
        return if model.is_dir() {
            only_gguf(model).map(|file| file.unwrap_or(model.into()))
        } else {
            Ok(model.into())
        };
    }
    if model.extension().is_some_and(|extension| extension == "gguf") && !model.to_string_lossy().contains(':') {
        return Err(Error::model(format!("there is no file {}", model.display())));
    }
    let Some(id) = model.to_str().filter(|id| is_repo_id(id)) else {
        return Err(Error::model(format!(
            "{model:?} is not a folder, a file or a Hugging Face id such as owner/name or owner/name:Q4_K_M"
        )));
    };
    let hub = hub()?;
    hub.cached(id).map_or_else(|| download(&hub, id, on_download), Ok)
}

/// An adapter's folder as it is, or else from the cache, or else from the hub.
pub(crate) fn adapter(name: &Path) -> Result<PathBuf, Error> {
    match name.to_str().filter(|id| is_repo_id(id) && !name.exists()) {
        Some(id) => hub()?
            .adapter(id)
            .map_err(|cause| Error::new(ErrorKind::Download, format!("there is no folder {id}, and {cause}"))),
        None if name.is_dir() => Ok(name.into()),
        None => {
            Err(Error::model(format!("the adapter {name:?} is not a folder or a Hugging Face id such as owner/name")))
        }
    }
}

/// The GGUF model in a folder that has nothing else to load.
fn only_gguf(folder: &Path) -> Result<Option<PathBuf>, Error> {
    let files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let with =
        |extension: &str| files.iter().filter(|file| file.extension() == Some(extension.as_ref())).min().cloned();
    if with("safetensors").is_some() && folder.join("config.json").exists() {
        return Ok(None);
    }
    let models = lockstep_hub::gguf_models(folder);
    match &models[..] {
        [_, _, ..] => {
            Err(Error::model(format!("{} has {} GGUF models; give the file of one", folder.display(), models.len())))
        }
        // Opening one of an incomplete set of shards names the one that is missing.
        one => Ok(one.first().cloned().or_else(|| with("gguf"))),
    }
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
