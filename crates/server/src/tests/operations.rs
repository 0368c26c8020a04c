//! Starting up, several models, a full queue, and clients that stop taking part.

use std::sync::mpsc;

use serde_json::json;
use tokio::io::{AsyncWriteExt, duplex};

use super::support::*;
use crate::{
    Model, Settings,
    connection::{STALL, Socket},
};

fn model(engine: &lockstep::Engine, name: &str, aliases: &[&str]) -> Model {
    Model { engine: engine.clone(), name: name.into(), aliases: aliases.iter().map(|&alias| alias.into()).collect() }
}

#[test]
fn nothing_is_ready_until_the_models_are() {
    let (go, wait) = mpsc::channel();
    let load = move || wait.recv().map(|()| vec![model(&TINY.engine, "tiny", &[])]).unwrap();
    let (server, ready) = Running::loading(TINY.engine.clone(), Settings::default(), load);
    for answer in
        [server.call("GET /health", &[], b""), server.call("GET /v1/models", &[], b""), server.ask(CHAT, json!({}))]
    {
        assert_eq!(
            (answer.error(503)["code"].as_str(), answer.header("retry-after")),
            (Some("model_loading"), Some("1"))
        );
    }
    assert_eq!(server.call("GET /metrics", &[], b"").status, 200);
    go.send(()).unwrap();
    ready.recv().unwrap();
    server.call("GET /health", &[], b"").json();
}

#[test]
fn a_request_chooses_its_model() {
    let other = load(&fixture("llama-yarn-biased"));
    let server = Running::of(vec![model(&TINY.engine, "a", &["first"]), model(&other, "b", &[])], Settings::default());
    let [unnamed, alias, second] =
        [json!(null), json!("first"), json!("b")].map(|name| server.ask(CHAT, json!({"model": name})).json());
    assert_eq!([&unnamed["model"], &alias["model"], &second["model"]], ["a", "a", "b"]);
    assert!(text(&unnamed) == case(CHAT)["text"] && text(&alias) == text(&unnamed) && text(&second) != text(&unnamed));
    assert!(server.ask(CHAT, json!({"model": "c"})).error(404)["message"].as_str().unwrap().contains(r#""a" or "b""#));
    let listed = server.call("GET /v1/models", &[], b"").json();
    assert!(list(&listed["data"]).iter().map(|entry| &entry["id"]).eq(["a", "first", "b"]));
    let metrics = server.call("GET /metrics", &[], b"").body;
    assert!(metrics.contains(r#"vllm:request_success_total{model_name="b",finished_reason="length"} 1"#), "{metrics}");
}

#[test]
fn a_full_queue_is_a_429_until_there_is_room() {
    const CONTEXT: usize = 1 << 19;
    let folder = altered(json!({"max_position_embeddings": CONTEXT}));
    let engine = builder(folder.path()).max_model_len(CONTEXT).max_num_seqs(1).max_queued_requests(2);
    let server = Running::new(engine.load().unwrap(), Settings::default());
    let endless = server.send(CHAT, &with(usual(CHAT), json!({"max_tokens": CONTEXT, "ignore_eos": true, "n": 2})));
    wait_until(|| server.engine.stats().waiting == 1);
    let refused = server.ask(CHAT, json!({"n": 2, "stream": true}));
    assert_eq!(
        (refused.error(429)["type"].as_str(), refused.header("retry-after")),
        (Some("rate_limit_error"), Some("1"))
    );
    let last = server.send(CHAT, &usual(CHAT));
    wait_until(|| server.engine.stats().waiting == 2);
    server.send(MESSAGES, &usual(CHAT)).answer().refusal(MESSAGES, 429, "");
    drop(endless);
    assert_eq!(text(&last.answer().json()), case(CHAT)["text"]);
    // More than the queue holds is taken when it is empty.
    assert_eq!(list(&server.ask(CHAT, json!({"n": 5})).json()["choices"]).len(), 5);
}

#[test]
fn a_client_that_does_not_read_holds_no_place() {
    let engine = builder(&fixture("llama")).max_num_seqs(16).max_queued_requests(0);
    let server = Running::new(engine.load().unwrap(), Settings::default());
    // Over 20 MB, which no socket buffers.
    let flood =
        json!({"n": 16, "max_tokens": 900, "ignore_eos": true, "logprobs": true, "top_logprobs": 20, "stream": true});
    let unread = server.send(CHAT, &with(usual(CHAT), flood));
    wait_until(|| server.engine.stats().finished(lockstep::FinishReason::Length) == 16);
    assert_eq!(text(&server.ask(CHAT, json!({})).json()), case(CHAT)["text"]);
    assert!(unread.answer().body.ends_with("data: [DONE]\n\n"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_never_read_times_out() {
    let ((ours, _theirs), start) = (duplex(4), tokio::time::Instant::now());
    let error = Socket::new(ours).write_all(b"12345").await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed()), (std::io::ErrorKind::TimedOut, STALL));
}

#[test]
fn a_plain_request_id_is_kept_and_any_other_replaced() {
    let body = usual(CHAT).to_string();
    let ids = |given| {
        let answer = TINY.call(&format!("POST {CHAT}"), &[("x-request-id", given)], body.as_bytes());
        let id = answer.header("x-request-id").unwrap().to_owned();
        assert_eq!(answer.json()["id"], format!("chatcmpl-{id}"));
        id
    };
    assert_eq!(ids("trace-7"), "trace-7");
    assert_eq!(ids("a\" status=200").len(), 32);
}
