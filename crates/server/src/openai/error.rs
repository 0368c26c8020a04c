//! A failure as OpenAI's error object, which is also the form for failures that belong to no protocol.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::failure::{Failure, Kind};

pub(super) fn object(failure: &Failure) -> Value {
    let code = match failure.kind {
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
        Kind::Internal => "internal_error",
        Kind::EngineStopped => "engine_stopped",
    };
    let sort = if failure.kind.status().is_server_error() { "server_error" } else { "invalid_request_error" };
    json!({"error": {"message": failure.message, "type": sort, "param": failure.field, "code": code}})
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.kind.status(), Json(object(&self))).into_response()
    }
}
