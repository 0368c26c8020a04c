//! Each stated limit is refused with its field and its number.

use serde_json::{Value, json};

use super::{client::Connection, support::*};

#[track_caller]
fn assert_over(path: &str, changes: Value, field: &str, limit: &str) {
    let error = TINY.ask(path, changes).error(400);
    assert!(error["param"] == field && error["message"].as_str().unwrap().contains(limit), "{error}");
}

#[test]
fn sizes_and_counts() {
    let tool = |index: usize, bytes: usize| json!({"function": {"name": format!("f{index}"), "description": "a".repeat(bytes)}});
    let schema = json!({"description": "a".repeat(256 << 10)});
    assert_over(
        CHAT,
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}),
        "response_format",
        "262144",
    );
    assert_over(COMPLETIONS, json!({"guided_choice": vec!["a"; 200_000]}), "guided_choice", "262144");
    assert_over(CHAT, json!({"tools": (0..513).map(|index| tool(index, 0)).collect::<Value>()}), "tools", "512");
    assert_over(CHAT, json!({"tools": [tool(0, 1 << 20)]}), "tools", "1048576");
    assert_over(COMPLETIONS, json!({"prompt": vec![[5]; 17], "n": 128}), "prompt", "2048");
    assert_over(
        COMPLETIONS,
        json!({"prompt": vec![5; 500], "n": 128, "echo": true, "logprobs": 20}),
        "prompt",
        "1048576",
    );
    let long = json!({"prompt": null, "input": "Hi", "tools": [{"type": "namespace", "name": "a".repeat(65)}]});
    assert_over(RESPONSES, long, "tools[0].name", "64");
}

#[test]
fn nesting() {
    let nested = |depth: usize| (1..depth).fold(json!("[[[\\\"{{{"), |inner, _| json!([inner]));
    TINY.ask(CHAT, json!({"ignored": nested(64)})).json();
    assert!(TINY.ask(CHAT, json!({"ignored": nested(65)})).error(400)["message"].as_str().unwrap().contains("64"));
}

#[test]
fn a_body_that_is_declared_too_large_is_not_waited_for() {
    let answer = Connection::open(TINY.address, &format!("POST {CHAT}"), &[], 1 << 40).answer();
    assert_eq!(answer.error(413)["code"], "request_too_large");
}

#[test]
fn a_request_brings_no_template_and_names_no_file() {
    assert_over(
        CHAT,
        json!({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}),
        "chat_template_kwargs",
        "chat_template",
    );
    let path = fixture("llama/config.json").display().to_string();
    assert_over(
        CHAT,
        json!({"structured_outputs": {"json": {"$ref": format!("file://{path}")}}}),
        "structured_outputs",
        "file://",
    );
    assert_over(CHAT, json!({"guided_grammar": "start: a\n%import .config.a"}), "guided_grammar", ".config.a");
    TINY.ask(CHAT, json!({"model": fixture("llama")})).error(404);
}
