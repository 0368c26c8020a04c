//! Why a checkpoint would not load. Each message names the file, the cause and what to do.

use std::{io, path::PathBuf};

use lockstep_core::GraphError;

/// Why a checkpoint would not load.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("{path} is missing; {remedy}")]
    Missing { path: PathBuf, remedy: &'static str },
    #[error("cannot read {path}: {cause}; check the file and its permissions")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path} is damaged: {fault}; download or copy it again")]
    Damaged { path: PathBuf, fault: String },
    #[error("{path}: {fault}; correct the file or download it again")]
    Config { path: PathBuf, fault: String },
    #[error("{path}: {what} is not supported; Lockstep supports {supported}")]
    Unsupported { path: PathBuf, what: String, supported: String },
    #[error("the weights in {folder} do not match its config.json: {fault}; take both from the same model")]
    Mismatch { folder: PathBuf, fault: String },
    #[error("there is no model {name:?}; those with random weights are {known}")]
    UnknownRandom { name: String, known: String },
    #[error("{path} is quantised already; leave out --quantization, or give a model with 16-bit weights")]
    AlreadyQuantised { path: PathBuf },
    #[error("the config describes a model that cannot be built ({0}); correct the file or download it again")]
    Graph(GraphError),
    #[error("{0}; leave out --kv-cache-dtype")]
    Cache(GraphError),
    #[error(
        "{path} has no head for multi-token prediction; leave out --speculative mtp, or use a Qwen3.5 or DeepSeek-V3 checkpoint that has one"
    )]
    NoHead { path: PathBuf },
    #[error("the adapter in {folder} cannot be used: {fault}")]
    Adapter { folder: PathBuf, fault: String },
    #[error(transparent)]
    Gguf(#[from] lockstep_gguf::Error),
}

impl From<GraphError> for Error {
    fn from(cause: GraphError) -> Self {
        if matches!(cause, GraphError::Unquantisable(_)) { Error::Cache(cause) } else { Error::Graph(cause) }
    }
}

impl Error {
    pub(crate) fn opening(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Error::Missing {
                path: path.into(),
                remedy: "give a complete model folder in transformers' format, or download the model again",
            },
            _ => Error::Read { path: path.into(), cause },
        }
    }
}
