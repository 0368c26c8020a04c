//! The table of routes. The guard stands before all of it, unknown paths included, so a new route is never left open.

use std::sync::{Arc, LazyLock};

use axum::{
    Json, Router,
    extract::State,
    http::{Method, Uri},
    middleware,
    routing::{MethodRouter, get, post},
};
use serde_json::{Value, json};

use crate::{
    adapters,
    anthropic::{self, Messages},
    embeddings,
    failure::{Failure, Kind},
    guard::{self, Guard},
    metrics,
    openai::{self, Chat, Choices, Completions},
    protocol::generate,
    record,
    responses::Responses,
    served::Served,
    tokens,
};

/// The paths that need no key, because probes and routers have none.
pub(crate) const KEYLESS: [&str; 2] = ["/health", "/metrics"];

static PATTERNS: LazyLock<Vec<&str>> = LazyLock::new(|| table().into_iter().map(|(path, _)| path).collect());

pub(crate) fn table() -> Vec<(&'static str, MethodRouter<Arc<Served>>)> {
    vec![
        ("/health", get(health)),
        ("/metrics", get(metrics::scrape)),
        ("/version", get(async || Json(json!({"version": env!("CARGO_PKG_VERSION")})))),
        ("/tokenize", post(tokens::tokenize)),
        ("/detokenize", post(tokens::detokenize)),
        ("/v1/models", get(openai::models::list)),
        ("/v1/models/{*id}", get(openai::models::retrieve)),
        ("/v1/chat/completions", post(generate::<Choices<Chat>>)),
        ("/v1/completions", post(generate::<Choices<Completions>>)),
        ("/v1/embeddings", post(embeddings::create)),
        ("/v1/responses", post(generate::<Responses>)),
        ("/v1/messages", post(generate::<Messages>)),
        ("/v1/messages/count_tokens", post(anthropic::count_tokens)),
        ("/v1/load_lora_adapter", post(adapters::load)),
        ("/v1/unload_lora_adapter", post(adapters::unload)),
    ]
}

/// The entry of the table that `path` falls under.
pub(crate) fn pattern(path: &str) -> Option<&'static str> {
    let covers =
        |pattern: &&str| pattern.split_once('{').map_or(*pattern == path, |(start, _)| path.starts_with(start));
    PATTERNS.iter().copied().find(covers)
}

pub(crate) fn router(served: Arc<Served>, guard: Guard) -> Router {
    let routes = table().into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    let routes = routes.fallback(unknown_route).method_not_allowed_fallback(wrong_method);
    Router::new()
        .fallback_service(routes.with_state(served))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit))
        .layer(middleware::from_fn(record::keep))
}

async fn health(State(served): State<Arc<Served>>) -> Result<Json<Value>, Failure> {
    if !served.models()?.iter().all(|model| model.engine.is_healthy()) {
        return Err(Failure::new(Kind::EngineStopped, "an engine has stopped; restart the server"));
    }
    Ok(Json(json!({"status": "ok"})))
}

async fn unknown_route(uri: Uri) -> Failure {
    let paths = PATTERNS.join(", ").replace('*', "");
    Failure::new(Kind::UnknownRoute, format!("there is no route {}; use one of {paths}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    Failure::new(Kind::WrongMethod, format!("{} does not take {method}; see the Allow header", uri.path()))
}
