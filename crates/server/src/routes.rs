//! The table of routes. The guard stands before all of it, unknown paths included, so a new route is never left open.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{Method, Uri},
    middleware,
    routing::{MethodRouter, get, post},
};
use serde_json::{Value, json};

use crate::{
    body::MAX_BODY_BYTES,
    failure::{Failure, Kind},
    guard::{self, Guard},
    metrics,
    openai::{self, Chat, Completions},
    served::Served,
};

/// The paths that need no key, because probes and routers have none.
pub(crate) const KEYLESS: [&str; 2] = ["/health", "/metrics"];

pub(crate) fn table() -> Vec<(&'static str, MethodRouter<Arc<Served>>)> {
    vec![
        ("/health", get(health)),
        ("/metrics", get(metrics::scrape)),
        ("/v1/models", get(openai::models::list)),
        ("/v1/models/{*id}", get(openai::models::retrieve)),
        ("/v1/chat/completions", post(openai::generate::<Chat>)),
        ("/v1/completions", post(openai::generate::<Completions>)),
    ]
}

pub(crate) fn router(served: Served, guard: Guard) -> Router {
    let routes = table().into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    let routes = routes.fallback(unknown_route).method_not_allowed_fallback(wrong_method);
    Router::new()
        .fallback_service(routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(Arc::new(served)))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit))
}

async fn health(State(served): State<Arc<Served>>) -> Result<Json<Value>, Failure> {
    if !served.engine.is_healthy() {
        return Err(Failure::new(Kind::EngineStopped, "the engine has stopped; restart the server"));
    }
    Ok(Json(json!({"status": "ok"})))
}

async fn unknown_route(uri: Uri) -> Failure {
    let paths: Vec<_> = table().into_iter().map(|(path, _)| path.replace('*', "")).collect();
    Failure::new(Kind::UnknownRoute, format!("there is no route {}; use one of {}", uri.path(), paths.join(", ")))
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    Failure::new(Kind::WrongMethod, format!("{} does not take {method}; see the Allow header", uri.path()))
}
