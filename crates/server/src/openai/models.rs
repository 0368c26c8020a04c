//! The routes that describe the one model.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use serde_json::{Value, json};

use crate::{failure::Failure, served::Served};

pub(crate) async fn list(State(served): State<Arc<Served>>) -> Json<Value> {
    Json(json!({"object": "list", "data": [describe(&served)]}))
}

pub(crate) async fn retrieve(
    State(served): State<Arc<Served>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Failure> {
    let Path(id) = id.map_err(|_| Failure::invalid("model", "the model's name is not percent-encoded UTF-8"))?;
    served.check_name(Some(&id))?;
    Ok(Json(describe(&served)))
}

fn describe(served: &Served) -> Value {
    json!({
        "id": served.name,
        "object": "model",
        "created": served.created,
        "owned_by": "lockstep",
        "max_model_len": served.engine.info().max_model_len,
    })
}
