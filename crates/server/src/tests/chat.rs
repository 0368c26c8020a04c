//! Chat's own forms.

use serde_json::{Value, json};

use super::support::*;

#[test]
fn a_reply_is_transformers_reply() {
    let (reply, case) = (TINY.ask(CHAT, json!({"model": "tiny", "logprobs": true})).json(), case(CHAT));
    let choice = &reply["choices"][0];
    assert_eq!(choice["message"], json!({"role": "assistant", "content": case["text"]}));
    assert_eq!((&choice["index"], &choice["finish_reason"]), (&json!(0), &json!("length")));
    assert_eq!((&reply["object"], &reply["model"]), (&json!("chat.completion"), &json!("tiny")));
    let prompt = list(&case["prompt_ids"]).len();
    assert_eq!(
        ["prompt_tokens", "completion_tokens", "total_tokens"].map(|key| &reply["usage"][key]),
        [prompt, 32, prompt + 32]
    );
    let logprobs: Vec<_> = list(&choice["logprobs"]["content"]).iter().map(|entry| entry["logprob"].clone()).collect();
    assert_close(&logprobs, list(&case["output_logprobs"]));
}

#[test]
fn logprobs_carry_each_tokens_bytes_and_alternatives() {
    let reply = TINY.ask(CHAT, json!({"logprobs": true, "top_logprobs": 3})).json();
    let mut bytes = Vec::<u8>::new();
    for entry in list(&reply["choices"][0]["logprobs"]["content"]) {
        let top = list(&entry["top_logprobs"]);
        assert_eq!(top.len(), 3);
        assert_eq!(top[0], json!({"token": entry["token"], "logprob": entry["logprob"], "bytes": entry["bytes"]}));
        bytes.extend(list(&entry["bytes"]).iter().map(|byte| byte.as_u64().unwrap() as u8));
    }
    assert_eq!(String::from_utf8_lossy(&bytes), text(&reply));
    assert_eq!(TINY.ask(CHAT, json!({})).json()["choices"][0].get("logprobs"), Some(&Value::Null));
}

/// Log-probabilities tell any two prompts apart.
fn answer_to(message: Value) -> Value {
    TINY.ask(CHAT, json!({"messages": [message], "max_tokens": 1, "logprobs": true})).json()["choices"].take()
}

#[test]
fn content_is_a_string_parts_null_or_absent_for_every_role() {
    for role in ["system", "developer", "user", "assistant", "tool", "function"] {
        let saying = |content: Value| answer_to(json!({"role": role, "content": content}));
        let parts = json!([{"type": "text", "text": "a", "cache_control": {}}, {"type": "refusal", "refusal": "b"}]);
        let (spoken, silent) = (saying(json!("a\nb")), saying(json!("")));
        assert_ne!(spoken, silent);
        assert_eq!(saying(parts), spoken);
        assert_eq!(saying(json!(null)), silent);
        assert_eq!(saying(json!([])), silent);
        assert_eq!(answer_to(json!({"role": role, "tool_calls": [], "function_call": null})), silent);
    }
}

#[test]
fn developer_is_system() {
    let from = |role: &str| answer_to(json!({"role": role, "content": "Be brief."}));
    assert_eq!(from("developer"), from("system"));
    assert_ne!(from("developer"), from("user"));
}

#[test]
fn the_role_comes_once_and_with_the_first_token() {
    // The second request starts with part of a character.
    for bias in [json!({}), json!({"170": 100})] {
        let chunks = TINY.ask(CHAT, json!({"stream": true, "logit_bias": bias})).events();
        let roles: Vec<_> = chunks.iter().map(|chunk| chunk["choices"][0]["delta"].get("role")).collect();
        assert_eq!((roles[0], roles.iter().flatten().count()), (Some(&json!("assistant")), 1));
        assert_ne!(text(&chunks[0]), "");
        assert!(
            chunks.iter().all(|chunk| chunk["object"] == "chat.completion.chunk" && chunk["id"] == chunks[0]["id"])
        );
    }
}

#[test]
fn a_reply_with_no_text_still_has_its_role() {
    let chunks = TINY.ask(CHAT, json!({"stream": true, "logit_bias": {"1": 100}})).events();
    let delta = json!({"role": "assistant", "content": ""});
    assert_eq!(chunks.len(), 1);
    assert_eq!(
        chunks[0]["choices"],
        json!([{"delta": delta, "logprobs": null, "index": 0, "finish_reason": "stop", "stop_reason": null}])
    );
}

#[test]
fn the_model_list_has_the_served_name() {
    let models = TINY.call("GET /v1/models", &[], b"").json();
    let model = &models["data"][0];
    assert_eq!([&models["object"], &model["object"], &model["id"]], ["list", "model", "tiny"]);
    assert_eq!(model["max_model_len"], 1024);

    let unnamed = Running::new(TINY.engine.clone(), Default::default());
    assert_eq!(unnamed.call("GET /v1/models", &[], b"").json()["data"][0]["id"], TINY.engine.info().model);
}

#[test]
fn a_model_is_retrieved_by_its_name_with_raw_or_encoded_slashes() {
    for name in ["owner/name@v1", "/models/tiny/"] {
        let server = Running::named(TINY.engine.clone(), name);
        let get = |id: &str| server.call(&format!("GET /v1/models/{id}"), &[], b"");
        let listed = server.call("GET /v1/models", &[], b"").json()["data"][0].take();
        assert_eq!(get(name).json(), listed);
        assert_eq!(get(&name.replace('/', "%2F").replace('@', "%40")).json(), listed);
        assert_eq!(get("owner").error(404)["code"], "model_not_found");
        assert_eq!(get("%FF").error(400)["param"], "model");
    }
}
