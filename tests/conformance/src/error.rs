//! Why the suite could not start. What a device gets wrong is not an error, but a line of the report.

use lockstep_core::{DeviceError, GraphError};

/// Something other than a device under test is at fault.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("{name:?} is not a device; use {known}")]
    UnknownDevice { name: String, known: String },
    #[error("there is no device {name}: {reason}")]
    AbsentDevice { name: String, reason: String },
    #[error("{0:?} is not a folder, a file or a Hugging Face id such as owner/name")]
    NoModel(std::path::PathBuf),
    #[error("--tokens must be from {least} to {most} for this model, not {given}")]
    Tokens { given: usize, least: usize, most: usize },
    #[error("the tokenizer makes too few tokens of the suite's text")]
    NoPrompt,
    #[error("the CPU's logits are not finite, so there is nothing to compare with; the weights may be damaged")]
    NotFinite,
    #[error("the CPU could not run the model: {0}")]
    Cpu(#[from] DeviceError),
    #[error("a recorded plan did not survive JSON: {0}")]
    Recording(#[from] serde_json::Error),
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Model(#[from] lockstep_models::Error),
    #[error(transparent)]
    Text(#[from] lockstep_text::Error),
    #[error(transparent)]
    Hub(#[from] lockstep_hub::Error),
    #[error(transparent)]
    Download(#[from] lockstep::Error),
}
