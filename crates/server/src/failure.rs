//! Why one request failed, in no protocol's terms. Clients retry a 5xx, so whatever a client can cause is a 4xx.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use lockstep::ErrorKind;

use crate::{body::Body, openai};

/// The parts of the engine's request that protocols know by other names.
const ALIASES: [(&str, &[&str]); 6] = [
    (
        "format",
        &[
            "structured_outputs",
            "guided_json",
            "guided_regex",
            "guided_choice",
            "guided_grammar",
            "response_format",
            "text",
            "output_format",
            "output_config",
        ],
    ),
    ("messages", &["messages", "input"]),
    ("prompt", &["prompt", "input"]),
    ("prompt_logprobs", &["echo"]),
    ("stop", &["stop", "stop_sequences"]),
    ("template_variable", &["chat_template_kwargs"]),
];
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
    TimedOut,
    BodyTooLarge,
    Overloaded,
    Internal,
    Loading,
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
            Kind::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Kind::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Kind::Loading | Kind::EngineStopped => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn code(self) -> &'static str {
        match self {
            Kind::InvalidJson => "invalid_json",
            Kind::InvalidValue => "invalid_value",
            Kind::Unsupported => "unsupported_parameter",
            Kind::ContextLengthExceeded => "context_length_exceeded",
            Kind::WrongKey => "invalid_api_key",
            Kind::ForeignOrigin => "origin_not_allowed",
            Kind::ForeignHost => "host_not_allowed",
            Kind::UnknownModel => "model_not_found",
            Kind::UnknownRoute => "unknown_url",
            Kind::WrongMethod => "method_not_allowed",
            Kind::BodyTooLarge => "request_too_large",
            Kind::TimedOut => "request_timeout",
            Kind::Overloaded => "rate_limit_exceeded",
            Kind::Loading => "model_loading",
            Kind::Internal => "internal_error",
            Kind::EngineStopped => "engine_stopped",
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

    /// Names the field as `body` does.
    pub fn in_terms_of(self, body: &Body<'_>) -> Self {
        let aliases =
            ALIASES.iter().filter(|(field, _)| self.field.as_deref() == Some(field)).flat_map(|(_, aliases)| *aliases);
        match aliases.into_iter().find(|alias| body.raw(alias).is_some()) {
            Some(alias) => self.at(alias),
            None => self,
        }
    }
}

/// In OpenAI's form. The failure goes along, for the log and for Anthropic's clients.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.kind.status(), Json(openai::error(&self))).into_response();
        if matches!(self.kind, Kind::Overloaded | Kind::Loading) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl From<lockstep::Error> for Failure {
    fn from(error: lockstep::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidRequest => Kind::InvalidValue,
            ErrorKind::ContextLengthExceeded => Kind::ContextLengthExceeded,
            ErrorKind::Overloaded => Kind::Overloaded,
            ErrorKind::Stopped => Kind::EngineStopped,
            _ => Kind::Internal,
        };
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
