//! A request's id, and its line in the log.
//!
//! The line is written when the last holder of the record lets go, so it comes once, after a stream or a hang-up too.
//! Apart from the id, it has no text that a client chose: error messages quote requests, so it has only their codes.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use axum::{
    extract::Request,
    http::{HeaderValue, Method},
    middleware::Next,
    response::Response,
};
use lockstep::FinishReason;

use crate::{
    anthropic,
    failure::{Failure, Kind},
    pieces::Piece,
    routes::{self, KEYLESS},
};

const MAX_ID_BYTES: usize = 128;
/// nginx's status for a client that left before its answer began.
const LEFT: u16 = 499;

pub(crate) struct Record {
    pub id: String,
    method: &'static str,
    route: &'static str,
    arrival: Instant,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    status: Option<u16>,
    failure: Option<Failure>,
    model: Option<String>,
    prompt_tokens: Option<usize>,
    cached_tokens: Option<usize>,
    completion_tokens: Option<usize>,
    first_token_ms: Option<u64>,
    unfinished: usize,
    finish: Option<FinishReason>,
}

/// The outermost middleware.
pub(crate) async fn keep(mut request: Request, next: Next) -> Response {
    let given = request.headers().get("x-request-id").and_then(|id| id.to_str().ok());
    let is_plain = |id: &&str| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let method = [(Method::GET, "GET"), (Method::POST, "POST"), (Method::OPTIONS, "OPTIONS")]
        .into_iter()
        .find(|(known, _)| known == request.method());
    let record = Arc::new(Record {
        id: given.filter(is_plain).map_or_else(random_id, String::from),
        method: method.map_or("other", |(_, name)| name),
        route: routes::pattern(request.uri().path()).unwrap_or("other"),
        arrival: Instant::now(),
        facts: Mutex::default(),
    });
    let is_anthropic = anthropic::is_asking(&request);
    request.extensions_mut().insert(record.clone());

    let mut response = next.run(request).await;
    record.facts().status = Some(response.status().as_u16());
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        if is_anthropic {
            anthropic::reword(&mut response, &failure);
        }
        record.fail(&failure);
    }
    if let Ok(id) = HeaderValue::from_str(&record.id) {
        response.headers_mut().insert(if is_anthropic { "request-id" } else { "x-request-id" }, id.clone());
        response.headers_mut().insert("x-request-id", id);
    }
    response
}

pub(crate) fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Record {
    pub fn submit(&self, model: &str, prompt_tokens: usize, replies: usize) {
        let mut facts = self.facts();
        (facts.model, facts.prompt_tokens, facts.unfinished) = (Some(model.into()), Some(prompt_tokens), replies);
    }

    pub fn deliver(&self, piece: &Piece) {
        let mut facts = self.facts();
        facts.first_token_ms.get_or_insert_with(|| self.elapsed_ms());
        *facts.completion_tokens.get_or_insert(0) += piece.tokens.len();
        if let Some(finish) = &piece.finish {
            facts.cached_tokens.get_or_insert(finish.cached_tokens);
            (facts.unfinished, facts.finish) = (facts.unfinished - 1, Some(finish.reason));
        }
    }

    pub fn fail(&self, failure: &Failure) {
        self.facts().failure = Some(failure.clone());
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn elapsed_ms(&self) -> u64 {
        self.arrival.elapsed().as_millis() as u64
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let facts = self.facts();
        let Facts { status, failure, model, prompt_tokens, cached_tokens, completion_tokens, first_token_ms, .. } =
            &*facts;
        let (id, method, route, status, ms) =
            (&*self.id, self.method, self.route, status.unwrap_or(LEFT), self.elapsed_ms());
        let error = failure.as_ref().map(|failure| failure.kind.code());
        let finish = if facts.unfinished > 0 { Some("abort") } else { facts.finish.map(crate::openai::finish_reason) };
        // The server's own failures hold nothing from the request.
        let cause = failure
            .as_ref()
            .filter(|failure| matches!(failure.kind, Kind::Internal | Kind::EngineStopped))
            .map(|failure| &*failure.message);
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    id,
                    method,
                    route,
                    status,
                    error,
                    cause,
                    model,
                    prompt_tokens,
                    cached_tokens,
                    completion_tokens,
                    finish,
                    first_token_ms,
                    ms,
                    "request"
                )
            };
        }
        match cause {
            Some(_) => line!(error),
            None if KEYLESS.contains(&route) => line!(debug),
            None => line!(info),
        }
    }
}
