//! No body, however mangled, gives a 5xx or a panic. A panic would show as a 500 or as a connection cut short.

use fastrand::Rng;
use serde_json::{Value, json};

use super::support::*;

const SEEDS: u64 = 1500;

fn full_request(path: &str) -> Value {
    let parts = json!([{"type": "text", "text": "東京"}]);
    let schema = json!({"type": "object", "properties": {"a": {"enum": [1, "b"]}}, "required": ["a"]});
    let own = match path {
        CHAT => json!({
            "messages": [
                {"role": "developer", "content": "Hi"},
                {"role": "assistant", "reasoning": "Hm", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c", "content": parts},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": true}}],
            "tool_choice": "required", "logprobs": true, "top_logprobs": 2, "thinking_token_budget": 1,
            "chat_template_kwargs": {"enable_thinking": true},
        }),
        RESPONSES => json!({
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
                {"type": "custom_tool_call", "call_id": "c", "name": "g", "namespace": "n", "input": "x"},
                {"type": "custom_tool_call_output", "call_id": "c", "output": "y"},
            ],
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "g"}]}],
            "text": {"format": {"type": "json_schema", "schema": schema}}, "reasoning": {"effort": "low"},
        }),
        MESSAGES => json!({
            "system": parts,
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": parts}]},
            ],
            "tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "tool", "name": "f"},
            "thinking": {"type": "enabled", "budget_tokens": 1},
        }),
        _ => {
            json!({"prompt": [[0, 264, 170], [5]], "logprobs": 2, "echo": true, "structured_outputs": {"regex": "a+b"}})
        }
    };
    let shared = json!({
        "model": "tiny", "temperature": 0.7, "top_p": 0.9, "top_k": 5, "min_p": 0.01, "presence_penalty": 0.5,
        "frequency_penalty": 0.5, "repetition_penalty": 1.1, "logit_bias": {"5": 2}, "seed": 3, "stop": ["ab"],
        "stop_token_ids": [9], "max_tokens": 3, "max_completion_tokens": 3, "min_tokens": 1, "ignore_eos": false,
        "stream": false, "stream_options": {"include_usage": true}, "n": 1, "response_format": {"type": "text"},
    });
    with(own, shared)
}

/// Replaces or removes one value, at any depth.
fn mutate_value(value: &mut Value, odd: &[Value], rng: &mut Rng) {
    match value {
        Value::Object(fields) if !fields.is_empty() && rng.u8(..10) > 0 => {
            let key = rng.choice(fields.keys()).unwrap().clone();
            if rng.u8(..10) == 0 { drop(fields.remove(&key)) } else { mutate_value(&mut fields[&key], odd, rng) }
        }
        Value::Array(items) if !items.is_empty() && rng.u8(..4) > 0 => {
            mutate_value(rng.choice(items).unwrap(), odd, rng)
        }
        _ => *value = rng.choice(odd).unwrap().clone(),
    }
}

fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => drop(bytes.remove(at)),
        2 => bytes[at] = rng.u8(..),
        _ => drop(bytes.splice(at..at, rng.choice(["\\ud800", "e999", "-", "\"", "[", "\\u0000"]).unwrap().bytes())),
    }
}

#[test]
fn no_mutated_body_gives_a_server_error() {
    let odd = json!([
        null, true, false, 0, 1, -1, 2, -2, 20, 100, -100, 300, 301, 0.01, 1e-5, 1e-40, -0.0, 1e38, 1e300, u32::MAX,
        u64::MAX, i64::MIN, "", " ", "\0", "<s>", "{{ 1 }}", "🙂", [], [[]], [null], [0], [300], [""], {}, {"": {}},
        {"300": -100}, {"1": 100},
    ]);
    let mut answered = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let path = rng.choice([CHAT, COMPLETIONS, RESPONSES, MESSAGES]).unwrap();
        let mut body = with(full_request(path), json!({"stream": rng.bool()}));
        (0..rng.u8(1..3)).for_each(|_| mutate_value(&mut body, list(&odd), &mut rng));
        let mut bytes = body.to_string().into_bytes();
        if rng.u8(..4) == 0 {
            mutate_bytes(&mut bytes, &mut rng);
        }
        println!("seed {seed}: {}", String::from_utf8_lossy(&bytes));
        let answer = TINY.call(&format!("POST {path}"), &[], &bytes);
        match answer.status {
            200 if answer.body.starts_with("data: ") => assert!(answer.events().iter().all(|e| e["error"].is_null())),
            200 if answer.body.starts_with("event: ") => {
                assert!(!answer.body.contains("event: error") && !answer.body.contains("event: response.failed"))
            }
            200 => drop(answer.json()),
            400 | 404 if path == MESSAGES => answer.refusal(path, answer.status, ""),
            404 => drop(answer.error(404)),
            _ => drop(answer.error(400)),
        }
        answered += u64::from(answer.status == 200);
    }
    assert!((SEEDS / 10..SEEDS * 2 / 3).contains(&answered), "{answered} of the bodies reached the engine");
}
