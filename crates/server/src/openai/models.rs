//! The routes that describe the models. Anthropic's clients use the same paths, and get their own fields too.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::HeaderMap,
};
use serde_json::{Value, json};

use crate::{Model, anthropic, failure::Failure, served::Served};

pub(crate) async fn list(State(served): State<Arc<Served>>, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    let models = served.models()?;
    let named = models.iter().flat_map(|model| model.names().map(move |name| (model, name)));
    let data: Vec<_> = named.map(|(model, name)| describe(model, &models[0], name, served.created, &headers)).collect();
    let mut list = json!({"object": "list", "data": data});
    if headers.contains_key(anthropic::VERSION) {
        list["has_more"] = false.into();
        list["first_id"] = data.first().map(|entry| entry["id"].clone()).into();
        list["last_id"] = data.last().map(|entry| entry["id"].clone()).into();
    }
    Ok(Json(list))
}

pub(crate) async fn retrieve(
    State(served): State<Arc<Served>>,
    headers: HeaderMap,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Failure> {
    let Path(id) = id.map_err(|_| Failure::invalid("model", "the model's name is not percent-encoded UTF-8"))?;
    Ok(Json(describe(&served.find(&id)?, &served.find("")?, &id, served.created, &headers)))
}

fn describe(model: &Model, first: &Model, name: &str, created: u64, headers: &HeaderMap) -> Value {
    let context = model.engine.info().max_model_len;
    let mut entry =
        json!({"id": name, "object": "model", "created": created, "owned_by": "lockstep", "max_model_len": context});
    if model.is_adapter() {
        entry["parent"] = first.name.as_str().into();
    }
    if headers.contains_key(anthropic::VERSION) {
        // The epoch is Anthropic's way to say that a release date is unknown.
        let texts = [
            ("type", "model"),
            ("display_name", name),
            ("lifecycle", "active"),
            ("created_at", "1970-01-01T00:00:00Z"),
        ];
        texts.into_iter().for_each(|(field, text)| entry[field] = text.into());
        entry["max_input_tokens"] = context.into();
    }
    entry
}
