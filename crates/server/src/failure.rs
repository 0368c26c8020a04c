//! Why one request failed, in no protocol's terms. Clients retry a 5xx, so whatever a client can cause is a 4xx.

use axum::http::StatusCode;
use std::io::{self, Write};

use lockstep::ErrorKind;

/// Messages quote the request, which may be megabytes long.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub kind: Kind,
    /// The path to the part of the body at fault, such as `messages[0].role`.
    pub field: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    InvalidJson,
    InvalidValue,
    Unsupported,
    ContextLengthExceeded,
    WrongKey,
    ForeignOrigin,
    ForeignHost,
    UnknownModel,
    UnknownRoute,
    WrongMethod,
    BodyTooLarge,
    Internal,
    EngineStopped,
}

impl Kind {
    pub fn status(self) -> StatusCode {
        match self {
            Kind::InvalidJson | Kind::InvalidValue | Kind::Unsupported | Kind::ContextLengthExceeded => {
                StatusCode::BAD_REQUEST
            }
            Kind::WrongKey => StatusCode::UNAUTHORIZED,
            Kind::ForeignOrigin | Kind::ForeignHost => StatusCode::FORBIDDEN,
            Kind::UnknownModel | Kind::UnknownRoute => StatusCode::NOT_FOUND,
            Kind::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Kind::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Kind::EngineStopped => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Failure {
    pub fn new(kind: Kind, message: impl ToString) -> Self {
        Failure { kind, field: None, message: shortened(message.to_string()) }
    }

    pub fn invalid(field: &str, message: impl ToString) -> Self {
        Failure::new(Kind::InvalidValue, message).at(field)
    }

    pub fn unsupported(field: &str, remedy: &str) -> Self {
        Failure::new(Kind::Unsupported, format!("{field} is not supported as given; {remedy}")).at(field)
    }

    pub fn at(self, field: &str) -> Self {
        Failure { field: Some(shortened(field.into())), ..self }
    }
}

impl From<lockstep::Error> for Failure {
    fn from(error: lockstep::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidRequest => Kind::InvalidValue,
            ErrorKind::ContextLengthExceeded => Kind::ContextLengthExceeded,
            ErrorKind::Stopped => Kind::EngineStopped,
            _ => Kind::Internal,
        };
        if kind.status().is_server_error() {
            // The operator must hear of it too. Such a message holds nothing from the request.
            writeln!(io::stderr(), "a request failed: {error}").ok();
        }
        Failure { field: error.field().map(String::from), ..Failure::new(kind, &error) }
    }
}

/// Keeps both ends, since the field comes first and the remedy last.
fn shortened(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        let half = MAX_MESSAGE_BYTES / 2;
        text.replace_range(text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half), "…");
    }
    text
}
