//! `/v1/embeddings`. Each input is a request of its own to the engine, which batches them with anybody's.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::State,
    response::{IntoResponse, Response},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use lockstep::{Engine, Event, Reply, Request};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::{
    body::Body,
    failure::{Failure, Kind},
    openai::Prompts,
    options::{self, Given},
    pieces::Piece,
    record::Record,
    served::Served,
};

#[derive(Serialize)]
struct List {
    object: &'static str,
    model: String,
    data: Vec<Entry>,
    usage: Value,
}

#[derive(Serialize)]
struct Entry {
    object: &'static str,
    index: usize,
    embedding: Numbers,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Numbers {
    Floats(Vec<f32>),
    /// Of little-endian f32.
    Base64(String),
}

pub(crate) async fn create(
    State(served): State<Arc<Served>>,
    Extension(record): Extension<Arc<Record>>,
    body: axum::body::Body,
) -> Result<Response, Failure> {
    let models = served.clone();
    let submitted = served.intake.work(body, move |body| {
        let model = models.chosen_by(body)?;
        Ok((is_base64(body)?, model.engine.embed(request(body, &model.engine)?).map_err(refusal)?, model.name))
    });
    let (is_base64, replies, model) = submitted.await?;
    let (tokens, mut data) = (replies.iter().map(|reply| reply.prompt().len()).sum::<usize>(), Vec::new());
    record.submit(&model, tokens, replies.len());
    for (index, reply) in replies.into_iter().enumerate() {
        let numbers = embedding(reply, &record).await?;
        let embedding = match is_base64 {
            true => Numbers::Base64(STANDARD.encode(Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes)))),
            false => Numbers::Floats(numbers),
        };
        data.push(Entry { object: "embedding", index, embedding });
    }
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Ok(block_in_place(|| Json(List { object: "list", model, data, usage }).into_response()))
}

fn refusal(error: lockstep::Error) -> Failure {
    let mut failure = Failure::from(error);
    if failure.kind == Kind::ContextLengthExceeded {
        failure.message += ", or set truncate_prompt_tokens";
    }
    failure
}

fn is_base64(body: &Body<'_>) -> Result<bool, Failure> {
    match body.get::<String>("encoding_format")?.as_deref() {
        None | Some("float") => Ok(false),
        Some("base64") => Ok(true),
        Some(_) => Err(Failure::unsupported("encoding_format", "give float or base64")),
    }
}

fn request(body: &Body<'_>, engine: &Engine) -> Result<Request, Failure> {
    let sizes = body.count("dimensions", usize::MAX)?.zip(engine.info().embedding_size);
    if let Some((_, size)) = sizes.filter(|(asked, size)| asked != size) {
        return Err(Failure::unsupported("dimensions", &format!("this model's embeddings have {size}")));
    }
    let truncation = match body.raw("truncate_prompt_tokens") {
        Some("-1") => Some(usize::MAX),
        _ => body.count("truncate_prompt_tokens", usize::MAX)?,
    };
    Ok(Prompts::read(body, "input")?
        .request()
        .given(truncation, Request::truncate_prompt_tokens)
        .given(options::timeout(body)?, Request::timeout)
        .given(body.get("add_special_tokens")?, Request::add_special_tokens))
}

async fn embedding(mut reply: Reply, record: &Record) -> Result<Vec<f32>, Failure> {
    let mut found = None;
    while let Some(event) = reply.next_event().await {
        match event? {
            Event::Embedding(numbers) => found = Some(numbers),
            Event::Finished(finish) => record.deliver(&Piece { finish: Some(finish), ..Piece::default() }),
            _ => {}
        }
    }
    found.ok_or_else(|| Failure::new(Kind::TimedOut, "the request's time ran out before every input was embedded"))
}
