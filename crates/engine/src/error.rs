//! The library's one error type.

use std::{fmt, io};

use lockstep_core::DeviceError;

/// A failure. Its message is one line that names the cause and says what to do.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    field: Option<&'static str>,
    message: String,
}

/// What sort of thing failed, for programs to decide by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is at fault. [`Error::field`] says which part.
    InvalidRequest,
    /// The prompt does not fit the context.
    ContextLengthExceeded,
    /// The [queue](crate::EngineBuilder::max_queued_requests) is full. The same request may succeed later.
    Overloaded,
    /// The engine's settings are impossible.
    InvalidSettings,
    /// The model could not be found or downloaded.
    Download,
    /// The caller stopped a download.
    Cancelled,
    /// The model's files are missing, damaged or not supported.
    Model,
    /// The device is absent, or failed.
    Device,
    /// The model or its cache does not fit.
    OutOfMemory,
    /// The model produced an infinity or a NaN for this request.
    NotFinite,
    /// The engine has stopped for good, as when its device failed and could not be reopened.
    Stopped,
}

impl Error {
    /// What sort of thing failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The part of the request at fault: `prompt`, `messages`, or the name of a [`Request`](crate::Request) method
    /// or of a [`Sampling`](crate::Sampling) field.
    pub fn field(&self) -> Option<&str> {
        self.field
    }

    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Error { kind, field: None, message: message.to_string() }
    }

    pub(crate) fn invalid(field: &'static str, message: impl ToString) -> Self {
        Error::new(ErrorKind::InvalidRequest, message).at(field)
    }

    pub(crate) fn at(self, field: &'static str) -> Self {
        Error { field: Some(field), ..self }
    }

    pub(crate) fn within(self, part: impl fmt::Display) -> Self {
        Error { message: format!("in {part}, {}", self.message), ..self }
    }

    /// Says which of a `list` of `count` is at fault, unless it is the only one.
    pub(crate) fn among(self, list: &str, index: usize, count: usize) -> Self {
        if count == 1 { self } else { self.within(format_args!("{list}[{index}]")) }
    }

    /// The same fault, in the engine's defaults for requests.
    pub(crate) fn in_settings(self) -> Self {
        Error { kind: ErrorKind::InvalidSettings, ..self }
    }

    pub(crate) fn settings(message: impl ToString) -> Self {
        Error::new(ErrorKind::InvalidSettings, message)
    }

    pub(crate) fn model(cause: impl ToString) -> Self {
        Error::new(ErrorKind::Model, cause)
    }

    pub(crate) fn device(cause: DeviceError) -> Self {
        match cause {
            DeviceError::OutOfMemory(_) => {
                let remedy =
                    "lower --kv-cache-tokens or --max-model-len, or choose a smaller model or another --device";
                Error::new(ErrorKind::OutOfMemory, format!("{cause}; {remedy}"))
            }
            DeviceError::Unsupported(_) => Error::new(ErrorKind::Device, format!("{cause}; try --device cpu")),
            _ => Error::new(ErrorKind::Device, cause),
        }
    }

    pub(crate) fn thread(cause: io::Error) -> Self {
        Error::new(ErrorKind::Device, format!("could not start a thread: {cause}"))
    }

    pub(crate) fn stopped(after: impl fmt::Display) -> Self {
        Error::new(ErrorKind::Stopped, format!("the engine has stopped after {after}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
