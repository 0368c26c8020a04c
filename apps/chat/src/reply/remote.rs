//! A reply from an OpenAI-compatible server. Redirects are not followed, so the key goes only where it was meant to.

use std::{
    io::{BufRead, BufReader, Read},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use ureq::{
    Agent, Body, RequestBuilder,
    http::{Response, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::{Question, Signal, Turn};
use crate::{chat::Ending, preferences::Remote};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A server may be loading its model, or reading a long prompt.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
/// Of a line of a stream, an error or a list of models.
const MAX_PIECE_BYTES: u64 = 4 << 20;
const MAX_MESSAGE_CHARACTERS: usize = 400;

/// The names of the server's models.
pub fn models(remote: &Remote) -> Result<Vec<String>, String> {
    let request = keyed(agent(CONNECT_WITHIN).get(address(remote, "models")?), remote);
    let (status, answer) = read(request.call().map_err(unreachable)?);
    let names = answer["data"].as_array().filter(|_| status == 200).ok_or_else(|| complaint(status, &answer))?;
    Ok(names.iter().filter_map(|entry| entry["id"].as_str().map(String::from)).collect())
}

pub(super) fn ask(
    remote: &Remote,
    question: Question,
    send: impl Fn(Signal) -> Result<(), Ending>,
) -> Result<Ending, Ending> {
    let (url, body) = (address(remote, "chat/completions").map_err(Ending::Failed)?, body(remote, &question));
    let device =
        format!("{}{}", url.host().unwrap_or_default(), url.port().map_or_else(String::new, |port| format!(":{port}")));
    send(Signal::Began { model: remote.model.clone(), device, fingerprint: None, settings: question.settings })?;
    let request = keyed(agent(LONGEST_SILENCE).post(url), remote).content_type("application/json");
    let response = request.send(body.to_string()).map_err(|cause| Ending::Failed(unreachable(cause)))?;
    if response.status() != 200 {
        let (status, answer) = read(response);
        return Err(failure(status, &answer));
    }
    let (mut stream, mut ending) = (BufReader::new(response.into_body().into_reader()), None);
    loop {
        let mut line = Vec::new();
        let count = stream.by_ref().take(MAX_PIECE_BYTES).read_until(b'\n', &mut line);
        match (count, line.strip_prefix(b"data:").map(<[u8]>::trim_ascii)) {
            (Ok(_), Some(b"[DONE]")) => return Ok(ending.unwrap_or(Ending::Complete)),
            (Ok(0) | Err(_), _) => return ending.ok_or(Ending::Failed("the server's reply broke off".into())),
            (_, Some(data)) => ending = relay(data, &send)?.or(ending),
            (_, None) => {}
        }
    }
}

/// Passes on one chunk, and returns its ending if it has one.
fn relay(data: &[u8], send: impl Fn(Signal) -> Result<(), Ending>) -> Result<Option<Ending>, Ending> {
    let chunk: Value =
        serde_json::from_slice(data).map_err(|_| Ending::Failed("the server's reply is not JSON".into()))?;
    if !chunk["error"].is_null() {
        return Err(failure(200, &chunk));
    }
    let (choice, usage) = (&chunk["choices"][0], &chunk["usage"]);
    let text = |name: &str| choice["delta"][name].as_str().filter(|text| !text.is_empty()).map(String::from);
    let reasoning = text("reasoning").or_else(|| text("reasoning_content")).map(Signal::Reasoning);
    for signal in reasoning.into_iter().chain(text("content").map(Signal::Text)) {
        send(Signal::Token).and_then(|()| send(signal))?;
    }
    if let (Some(prompt), Some(reply)) = (usage["prompt_tokens"].as_u64(), usage["completion_tokens"].as_u64()) {
        send(Signal::Counted(prompt as u32 as usize, reply as u32 as usize))?;
    }
    Ok(choice["finish_reason"].as_str().map(|reason| match reason {
        "length" => Ending::Length,
        "timeout" => Ending::Failed("the server ran out of time".into()),
        _ => Ending::Complete,
    }))
}

/// Only what the user has set is sent, since some servers refuse the fields that they do not know.
fn body(remote: &Remote, Question { turns, settings }: &Question) -> Value {
    let mut body = json!({
        "model": remote.model,
        "messages": turns.iter().map(message).collect::<Value>(),
        "stream": true,
        "stream_options": {"include_usage": true},
        "seed": settings.seed,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "top_k": settings.top_k,
        "min_p": settings.min_p,
        "repetition_penalty": settings.repetition_penalty,
        "max_tokens": settings.max_tokens,
        "chat_template_kwargs": settings.thinking.map(|think| json!({"enable_thinking": think})),
    });
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}

fn message(Turn { role, images, text }: &Turn) -> Value {
    let shown = images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    let content =
        if images.is_empty() { json!(text) } else { shown.chain([json!({"type": "text", "text": text})]).collect() };
    json!({"role": role, "content": content})
}

/// An address with no path means its `/v1`.
fn address(remote: &Remote, route: &str) -> Result<Uri, String> {
    let base = remote.url.trim().trim_end_matches('/');
    let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    let version = |url: Uri| if url.path() == "/" { "/v1" } else { "" };
    let whole = base.parse().ok().filter(is_web).and_then(|url| format!("{base}{}/{route}", version(url)).parse().ok());
    whole.ok_or_else(|| "the server's address must look like http://host:8000/v1".into())
}

fn agent(silence: Duration) -> Agent {
    #[allow(deprecated, reason = "ring is what model downloads use, and is far smaller to build than aws-lc")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(crypto);
    let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false).max_redirects(0);
    config.timeout_connect(Some(CONNECT_WITHIN)).timeout_per_read(Some(silence)).build().new_agent()
}

fn keyed<B>(request: RequestBuilder<B>, remote: &Remote) -> RequestBuilder<B> {
    match remote.key.trim() {
        "" => request,
        key => request.header("authorization", format!("Bearer {key}")),
    }
}

fn read(response: Response<Body>) -> (u16, Value) {
    let status = response.status().as_u16();
    (
        status,
        serde_json::from_reader(BufReader::new(response.into_body().into_reader().take(MAX_PIECE_BYTES)))
            .unwrap_or_default(),
    )
}

fn unreachable(cause: ureq::Error) -> String {
    format!("the server could not be reached ({cause}); check its address, and that it is running")
}

fn complaint(status: u16, answer: &Value) -> String {
    match [&answer["error"]["message"], &answer["error"], &answer["message"]].into_iter().find_map(Value::as_str) {
        Some(message) => {
            format!("the server says: {}", message.chars().take(MAX_MESSAGE_CHARACTERS).collect::<String>())
        }
        None => format!("the server answered with status {status}, and not as OpenAI's API does; check its address"),
    }
}

fn failure(status: u16, answer: &Value) -> Ending {
    // OpenAI's and Lockstep's code, and llama.cpp's type.
    if answer["error"]["code"] == "context_length_exceeded" || answer["error"]["type"] == "exceed_context_size_error" {
        return Ending::ContextFull;
    }
    Ending::Failed(complaint(status, answer))
}
