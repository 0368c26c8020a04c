//! vLLM's `/tokenize` and `/detokenize`.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use lockstep::Request;
use serde_json::json;

use crate::{failure::Failure, openai::chat_request, options::Given, served::Served, unsupported};

pub(crate) async fn tokenize(State(served): State<Arc<Served>>, body: Body) -> Result<Response, Failure> {
    let models = served.clone();
    let answer = served.intake.work(body, move |body| {
        let engine = &models.chosen_by(body)?.engine;
        unsupported::refuse(body, unsupported::EVERYWHERE)?;
        let request = if body.raw("messages").is_some() {
            chat_request(body, &models.media(engine))?
        } else {
            Request::text(body.require::<String>("prompt")?)
        };
        let tokens =
            engine.prompt_tokens(request.given(body.get("add_special_tokens")?, Request::add_special_tokens))?;
        let spell = |&id| String::from_utf8_lossy(&engine.token_bytes(id)).into_owned();
        let spelled = body.flag("return_token_strs")?.then(|| tokens.iter().map(spell).collect());
        Ok(Json(Tokenized {
            count: tokens.len(),
            max_model_len: engine.info().max_model_len,
            tokens,
            token_strs: spelled,
        })
        .into_response())
    });
    answer.await
}

#[derive(serde::Serialize)]
struct Tokenized {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    token_strs: Option<Vec<String>>,
}

pub(crate) async fn detokenize(State(served): State<Arc<Served>>, body: Body) -> Result<Response, Failure> {
    let models = served.clone();
    let answer = served.intake.work(body, move |body| {
        let (engine, tokens) = (&models.chosen_by(body)?.engine, body.require::<Vec<u32>>("tokens")?);
        let last = engine.info().vocab_size - 1;
        match tokens.iter().find(|&&id| id as usize > last) {
            Some(id) => {
                Err(Failure::invalid("tokens", format!("tokens has the id {id}, but the model's ids end at {last}")))
            }
            None => Ok(Json(json!({"prompt": engine.detokenize(&tokens)})).into_response()),
        }
    });
    answer.await
}
