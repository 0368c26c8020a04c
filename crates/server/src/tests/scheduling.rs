//! Choices, the prefix cache, deadlines and what `/metrics` says of them.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::support::*;

#[test]
fn choices_have_consecutive_seeds_and_share_one_usage() {
    let warm = |changes| with(json!({"temperature": 1, "seed": 5, "max_tokens": 6, "ignore_eos": true}), changes);
    let alone = [5, 6, 7].map(|seed| text(&TINY.ask(CHAT, warm(json!({"seed": seed}))).json()).to_owned());
    let whole = TINY.ask(CHAT, warm(json!({"n": 3}))).json();
    assert!(list(&whole["choices"]).iter().map(|choice| &choice["message"]["content"]).eq(&alone));
    assert_eq!(whole["usage"]["prompt_tokens"], list(&case(CHAT)["prompt_ids"]).len());

    let events =
        TINY.ask(CHAT, warm(json!({"n": 3, "stream": true, "stream_options": {"include_usage": true}}))).events();
    let (last, chunks) = events.split_last().unwrap();
    let streamed =
        |index: usize| chunks.iter().filter(|chunk| chunk["choices"][0]["index"] == index).map(text).collect();
    assert_eq!([0, 1, 2].map::<_, String>(streamed), alone);
    assert_eq!([&last["usage"]["completion_tokens"], &whole["usage"]["completion_tokens"]], [18, 18]);
}

#[test]
fn metrics_count_tokens_hits_and_timeouts() {
    let server = Running::named(load(&fixture("llama")), "a \"b\" \\");
    let ask = |changes| {
        let usual = json!({"prompt": vec![7; 40], "max_tokens": 5, "ignore_eos": true});
        server.ask(COMPLETIONS, with(usual, changes)).json()
    };
    let cached = |reply: Value| reply["usage"]["prompt_tokens_details"]["cached_tokens"].clone();
    assert_eq!(["", "", "mine"].map(|salt| cached(ask(json!({"cache_salt": salt})))), [0, 32, 0]);
    assert_eq!(ask(json!({"timeout": 1e-9}))["choices"][0]["finish_reason"], "timeout");

    let page = server.call("GET /metrics", &[], b"").body.replace(r#"model_name="a \"b\" \\""#, "");
    let samples: HashMap<_, _> = page.lines().filter_map(|line| line.rsplit_once(' ')).collect();
    let expected = [
        ("vllm:num_requests_running{}", "0"),
        ("vllm:kv_cache_usage_perc{}", "0"),
        ("vllm:prompt_tokens_total{}", "120"),
        ("vllm:generation_tokens_total{}", "15"),
        ("vllm:prefix_cache_queries_total{}", "120"),
        ("vllm:prefix_cache_hits_total{}", "32"),
        (r#"vllm:request_success_total{,finished_reason="length"}"#, "3"),
        (r#"vllm:request_success_total{,finished_reason="timeout"}"#, "1"),
        (r#"vllm:time_to_first_token_seconds_bucket{,le="+Inf"}"#, "3"),
        ("vllm:inter_token_latency_seconds_count{}", "12"),
        ("vllm:request_queue_time_seconds_count{}", "3"),
        ("vllm:e2e_request_latency_seconds_count{}", "4"),
    ];
    expected.into_iter().for_each(|(name, value)| assert_eq!(samples.get(name), Some(&value), "{name} in {page}"));
}
