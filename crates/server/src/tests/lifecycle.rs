//! Starting, stopping, clients that leave and replies that fail.

use std::fs;

use safetensors::{SafeTensors, tensor::TensorView};
use serde_json::json;

use super::support::*;
use crate::{Error, Server, Settings, connection::accept};

#[test]
fn a_taken_port_fails_at_once() {
    let port = TINY.address.port();
    let error = Server::bind(Settings { port, ..Settings::default() }).unwrap_err();
    assert!(matches!(error, Error::PortInUse { .. }));
    assert!(error.to_string().contains(&port.to_string()));
}

#[tokio::test]
async fn connections_do_not_delay_small_writes() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    assert!(accept(&listener).await.nodelay().unwrap());
}

#[test]
fn a_client_that_leaves_stops_its_work() {
    // Left alone, these requests would run for far longer than the test waits.
    const CONTEXT: usize = 1 << 19;
    let folder = altered(json!({"max_position_embeddings": CONTEXT}));
    let engine = builder(folder.path()).max_model_len(CONTEXT).max_num_seqs(1).max_num_batched_tokens(16);
    let server = Running::new(engine.load().unwrap(), Settings::default());
    let load = || {
        let stats = server.engine.stats();
        (stats.running, stats.waiting, stats.kv_cache_tokens_used > 0)
    };
    for stream in [false, true] {
        let endless = json!({"stream": stream, "max_tokens": CONTEXT, "ignore_eos": true});
        let decoding = with(usual(CHAT), endless.clone());
        let prefilling = with(json!({"prompt": vec![7; CONTEXT - 1]}), endless);
        for (path, body) in [(CHAT, &decoding), (COMPLETIONS, &prefilling)] {
            let running = server.send(path, body);
            wait_until(|| server.engine.stats().kv_cache_tokens_used > 64);
            let queued = server.send(CHAT, &decoding);
            wait_until(|| load() == (1, 1, true));
            drop(queued);
            wait_until(|| load() == (1, 0, true));
            drop(running);
            wait_until(|| load() == (0, 0, false));
        }
    }
}

/// A server whose model gives NaN from the moment that it reads this token.
fn poisoned(token: usize) -> Running {
    const EMBEDDING: &str = "model.embed_tokens.weight";
    let folder = altered(json!({"tie_word_embeddings": false}));
    let path = folder.path().join("model.safetensors");
    let file = fs::read(&path).unwrap();
    let mut tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    let (_, head) = tensors.swap_remove(tensors.iter().position(|(name, _)| name == EMBEDDING).unwrap());
    let mut rows = head.data().to_vec();
    rows.chunks_mut(head.data().len() / head.shape()[0]).nth(token).unwrap().fill(0xff);
    tensors.push((EMBEDDING.into(), TensorView::new(head.dtype(), head.shape().to_vec(), &rows).unwrap()));
    tensors.push(("lm_head.weight".into(), head));
    fs::write(&path, safetensors::serialize(tensors, None).unwrap()).unwrap();
    Running::new(load(folder.path()), Settings::default())
}

#[test]
fn a_reply_that_fails_ends_with_an_error_object_and_fails_alone() {
    let server = poisoned(case(CHAT)["output_ids"][1].as_u64().unwrap() as usize);
    let events = server.ask(CHAT, json!({"stream": true, "logprobs": true})).events();
    let (last, chunks) = events.split_last().unwrap();
    assert_eq!([&last["error"]["type"], &last["error"]["code"]], ["server_error", "internal_error"]);
    assert_eq!(chunks.iter().map(|chunk| list(&chunk["choices"][0]["logprobs"]["content"]).len()).sum::<usize>(), 2);
    assert_eq!(server.ask(CHAT, json!({})).error(500), last["error"]);
    assert_eq!(text(&server.ask(COMPLETIONS, json!({})).json()), case(COMPLETIONS)["text"]);
    server.call("GET /health", &[], b"").json();
}
