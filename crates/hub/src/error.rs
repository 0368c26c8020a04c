//! What can go wrong. Each message is one line with a cause and a remedy, and none holds the token.

use std::io;
use std::path::{Path, PathBuf};

/// Why a model could not be fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    /// A repository cannot be deleted while it is being downloaded.
    #[error("{id} is being downloaded; stop that first")]
    InUse {
        /// The repository.
        id: String,
    },
    #[error("{id:?} is not a model id; write it as owner/name or owner/name:QUANT, with @revision after it if need be")]
    MalformedId { id: String },
    #[error("{name} is not usable; {remedy}")]
    Setting { name: &'static str, remedy: &'static str },
    #[error("the hub has no model {id}; check the spelling, and set HF_TOKEN if the model is private")]
    NotFound { id: String },
    #[error("{repo} has no revision {revision}; name a branch, a tag or a full commit hash after the @")]
    NoRevision { repo: String, revision: String },
    #[error("{id} is gated; ask for access on its page on the hub, then set HF_TOKEN to a token of that account")]
    Gated { id: String },
    #[error("the hub refused the access token for {id}; check the model's name, and set HF_TOKEN to a valid token")]
    TokenRefused { id: String },
    #[error("{id} is not completely cached in {cache:?} and offline mode is on; unset HF_HUB_OFFLINE to download it")]
    Offline { id: String, cache: PathBuf },
    #[error("downloading from {host} failed ({cause}); check the network and HF_ENDPOINT, then try again to resume")]
    Network { host: String, cause: String },
    #[error("the hub sent {what}; check that HF_ENDPOINT and any proxy lead to a Hugging Face hub")]
    BadReply { what: String },
    #[error("{file} did not match its checksum and was discarded; try again, and check any mirror or proxy in use")]
    Checksum { file: String },
    #[error("no disk space left for {path:?}; free some or point HF_HOME at another disk, then try again to resume")]
    DiskFull { path: PathBuf },
    #[error("cannot use {path:?} ({cause}); fix its permissions or point HF_HOME at a writable folder")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{id} has no model.safetensors, whole or sharded; choose a repository with safetensors weights")]
    NoWeights { id: String },
    #[error("{repo} has no GGUF files; leave out the colon and what follows it, or choose a repository that has")]
    NoGguf { repo: String },
    #[error("{id} names none of that repository's GGUF files; write {repo}:QUANT, where QUANT is one of {choices}")]
    NoQuant { id: String, repo: String, choices: String },
    #[error("{id} has no config.json; choose a repository in the transformers format")]
    NoConfig { id: String },
    #[error("{id} is not a PEFT adapter in safetensors: it has no {file}")]
    NoAdapter { id: String, file: &'static str },
    #[error("model.safetensors.index.json of {id} {fault}; choose another revision or repository")]
    BadIndex { id: String, fault: String },
    #[error("{id} is not supported, so its weights were not downloaded; choose another model")]
    Declined { id: String },
    #[error("the download was cancelled; try again to resume it")]
    Cancelled,
}

/// Turns a failed operation on `path` into an error that names it.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull { path: path.into() },
        _ => Error::Io { path: path.into(), cause },
    }
}
