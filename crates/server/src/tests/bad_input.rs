//! Each mistake gets a 4xx error object that says where it is.

use serde_json::{Value, json};

use super::support::*;
use crate::intake::MAX_BODY_BYTES;

#[track_caller]
fn assert_refused(path: &str, changes: &Value, field: &str, code: &str) {
    for stream in [false, true] {
        let error = TINY.ask(path, with(json!({"stream": stream}), changes.clone())).error(400);
        assert_eq!(
            [&error["param"], &error["code"], &error["type"]],
            [field, code, "invalid_request_error"],
            "{error}"
        );
        assert!(error["message"].as_str().unwrap().contains(field), "{error}");
    }
}

/// Sends each of each field's values.
#[track_caller]
fn assert_each_refused(path: &str, values: &Value, code: &str) {
    for (field, values) in values.as_object().unwrap() {
        list(values).iter().for_each(|value| assert_refused(path, &json!({field: value}), field, code));
    }
}

#[test]
fn wrong_types_and_values_out_of_range_name_their_field() {
    let shared = json!({
        "model": [3],
        "temperature": ["hot", -1, 1e300],
        "top_p": [1.5, [1]],
        "top_k": [-2, 0.5],
        "min_p": [-0.1],
        "presence_penalty": [3],
        "frequency_penalty": [-3],
        "repetition_penalty": [0],
        "logit_bias": [{"301": 1}, {"1": 101}, [1]],
        "seed": ["1", 1.5, 1e30],
        "stop": [3, "", vec!["a"; 65]],
        "stop_token_ids": [[301], 1],
        "max_tokens": [-1, 1.5, "1"],
        "max_completion_tokens": [-1],
        "min_tokens": [33, -1],
        "ignore_eos": [1],
        "stream": ["yes"],
        "stream_options": [true],
    });
    assert_each_refused(CHAT, &shared, "invalid_value");
    assert_each_refused(COMPLETIONS, &shared, "invalid_value");
    let chat = json!({"messages": [null, [], "hi"], "logprobs": [1], "top_logprobs": [21, -1, 2]});
    assert_each_refused(CHAT, &chat, "invalid_value");
    let completions = json!({"prompt": [null, "", [], [""], [[]], [301], 3], "logprobs": [true, 21], "echo": [1]});
    assert_each_refused(COMPLETIONS, &completions, "invalid_value");
}

#[test]
fn a_nested_mistake_is_named_by_its_path() {
    let second = |message: Value| json!({"messages": [{"role": "user"}, message]});
    let part = |part: Value| second(json!({"role": "user", "content": [part]}));
    let cases = [
        (second(json!("hi")), "messages[1]"),
        (second(json!({"content": "hi"})), "messages[1]"),
        (second(json!({"role": "narrator"})), "messages[1].role"),
        (second(json!({"role": "user", "content": 3})), "messages[1].content"),
        (part(json!({"type": "text"})), "messages[1].content[0].text"),
        (part(json!({"type": "text", "text": 3})), "messages[1].content[0].text"),
        (json!({"stop": ["a", 3]}), "stop[1]"),
        (json!({"n": 0}), "n"),
        (json!({"n": 129}), "n"),
        (json!({"timeout": 0}), "timeout"),
        (json!({"cache_salt": "a".repeat(1025)}), "cache_salt"),
        (json!({"logit_bias": {"1": "up"}}), "logit_bias.1"),
        (json!({"stream_options": {"include_usage": 1}}), "stream_options.include_usage"),
    ];
    cases.iter().for_each(|(changes, field)| assert_refused(CHAT, changes, field, "invalid_value"));
    assert_refused(COMPLETIONS, &json!({"prompt": [1, -1]}), "prompt[1]", "invalid_value");
}

#[test]
fn what_is_not_built_is_refused_and_not_ignored() {
    const CODE: &str = "unsupported_parameter";
    let shared = json!({
            "best_of": [2],
            "suffix": ["end"],
            "response_format": [{"type": "structural_tag"}], "chat_template": ["{{ 1 }}"],
    });
    assert_each_refused(CHAT, &shared, CODE);
    assert_each_refused(COMPLETIONS, &shared, CODE);
    assert_each_refused(CHAT, &json!({"echo": [true]}), CODE);
    assert_each_refused(
        COMPLETIONS,
        &json!({"tools": [[{"function": {"name": "f"}}]], "tool_choice": ["required"]}),
        CODE,
    );
    let audio = json!({"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": ""}}]});
    assert_refused(CHAT, &json!({"messages": [audio]}), "messages[0].content[0]", CODE);
    let call = json!({"role": "assistant", "tool_calls": [{"id": "a", "type": "custom"}]});
    assert_refused(CHAT, &json!({"messages": [call]}), "messages[0].tool_calls[0]", CODE);
}

#[test]
fn broken_json_is_a_400() {
    let deep = "{\"messages\":".to_string() + &"[".repeat(100_000);
    for body in [&b""[..], b"{", b"[]", b"null", b"{} x", b"{\"top_p\": NaN}", b"{\"a\": \"\xff\"}", deep.as_bytes()] {
        for path in [CHAT, COMPLETIONS] {
            assert_eq!(TINY.call(&format!("POST {path}"), &[], body).error(400)["code"], "invalid_json");
        }
    }
}

#[test]
fn a_prompt_too_long_gets_both_counts() {
    let content = "~".repeat(1500);
    let in_chat = TINY.engine.tokenize(&format!("<s>user: {content}</s>assistant:")).unwrap().len();
    let cases = [
        (COMPLETIONS, "prompt", json!(vec![70; 1500]), 1500),
        (CHAT, "messages", json!([{"role": "user", "content": content}]), in_chat),
    ];
    for (path, field, prompt, tokens) in cases {
        let error = TINY.ask(path, json!({field: prompt, "stream": true})).error(400);
        assert_eq!([&error["code"], &error["param"]], ["context_length_exceeded", field]);
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(&tokens.to_string()) && message.contains("1024"), "{message}");
    }
}

#[test]
fn an_unknown_model_is_a_404_with_a_short_message() {
    for path in [CHAT, COMPLETIONS] {
        let error = TINY.ask(path, json!({"model": "東".repeat(10_000)})).error(404);
        assert_eq!([&error["code"], &error["param"]], ["model_not_found", "model"]);
        let message = error["message"].as_str().unwrap();
        assert!(message.ends_with("\"tiny\"") && message.len() < 2000, "{message}");
    }
}

#[test]
fn unknown_routes_and_methods_get_error_objects() {
    assert_eq!(TINY.call("GET /v1/nothing", &[], b"").error(404)["code"], "unknown_url");
    for (line, allowed) in [("GET /v1/completions", "POST"), ("DELETE /health", "GET,HEAD")] {
        let answer = TINY.call(line, &[], b"");
        assert_eq!(answer.error(405)["code"], "method_not_allowed");
        assert_eq!(answer.header("allow"), Some(allowed));
    }
}

#[test]
fn the_body_limit_is_stated() {
    let mut body = usual(COMPLETIONS).to_string().into_bytes();
    body.resize(MAX_BODY_BYTES, b' ');
    TINY.call("POST /v1/completions", &[], &body).json();
    body.push(b' ');
    let error = TINY.call("POST /v1/completions", &[], &body).error(413);
    assert!(error["message"].as_str().unwrap().contains("8 MiB"), "{error}");
}
