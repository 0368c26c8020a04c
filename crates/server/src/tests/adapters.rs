//! Adapters that are loaded and unloaded while the server runs.

use serde_json::{Value, json};

use super::{client::Answer, support::*};
use crate::Settings;

const LOAD: &str = "/v1/load_lora_adapter";
const UNLOAD: &str = "/v1/unload_lora_adapter";

fn server() -> Running {
    let engine = builder(&fixture("llama")).max_num_seqs(1).max_loras(1).load().unwrap();
    Running::new(engine, Settings { adapter_folder: Some(fixture("adapters")), ..Settings::default() })
}

fn post(server: &Running, path: &str, body: Value) -> Answer {
    server.send(path, &body).answer()
}

/// PEFT's answer to the usual chat.
fn expected(adapter: &str) -> Value {
    let answers = read_json(&fixture(&format!("adapters/{adapter}.json")));
    list(&answers["cases"]).iter().find(|case| case["name"] == "chat").unwrap()["text"].clone()
}

#[test]
fn an_adapter_is_loaded_listed_chosen_replaced_and_unloaded() {
    let server = server();
    assert_eq!(post(&server, LOAD, json!({"lora_name": "a", "lora_path": "llama_all"})).status, 200);
    let listed = server.call("GET /v1/models", &[], b"").json();
    assert_eq!([&listed["data"][1]["id"], &listed["data"][1]["parent"]], [&json!("a"), &listed["data"][0]["id"]]);
    let ask = |model: Value| server.ask(CHAT, json!({"model": model}));
    assert_eq!(text(&ask(json!("a")).json()), expected("llama_all"));
    assert_eq!(text(&ask(json!(null)).json()), case(CHAT)["text"]);

    let other = json!({"lora_name": "a", "lora_path": fixture("adapters/llama_some")});
    assert_eq!(post(&server, LOAD, other.clone()).error(400)["param"], "lora_name");
    assert_eq!(post(&server, LOAD, with(other, json!({"load_inplace": true}))).status, 200);
    assert_eq!(text(&ask(json!("a")).json()), expected("llama_some"));

    assert_eq!(post(&server, UNLOAD, json!({"lora_name": "a"})).status, 200);
    ask(json!("a")).error(404);
    post(&server, UNLOAD, json!({"lora_name": "a"})).error(404);
}

#[test]
fn a_request_keeps_the_adapter_that_it_began_with() {
    const CONTEXT: usize = 1 << 19;
    let folder = altered(json!({"max_position_embeddings": CONTEXT}));
    let engine = builder(folder.path()).max_model_len(CONTEXT).max_num_seqs(1).max_loras(1).load().unwrap();
    let server = Running::new(engine, Settings { adapter_folder: Some(fixture("adapters")), ..Settings::default() });
    post(&server, LOAD, json!({"lora_name": "a", "lora_path": "llama_all"}));
    let endless = server.send(CHAT, &with(usual(CHAT), json!({"max_tokens": CONTEXT, "ignore_eos": true})));
    wait_until(|| server.engine.stats().running == 1);
    let waiting = server.send(CHAT, &with(usual(CHAT), json!({"model": "a"})));
    wait_until(|| server.engine.stats().waiting == 1);

    assert_eq!(post(&server, UNLOAD, json!({"lora_name": "a"})).status, 200);
    assert_eq!(post(&server, LOAD, json!({"lora_name": "a", "lora_path": "llama_some"})).status, 200);
    drop(endless);
    assert_eq!(text(&waiting.answer().json()), expected("llama_all"));
}

#[test]
fn a_bad_adapter_is_refused_and_the_server_carries_on() {
    let server = server();
    for (path, expected) in [
        (json!("qwen2"), "is for another model"),
        (json!("."), "adapter_config.json"),
        (json!("../llama"), "not a folder inside"),
        (json!(fixture("llama")), "not a folder inside"),
        (json!("owner/name"), "not a folder inside"),
        (json!(7), "lora_path"),
    ] {
        let error = post(&server, LOAD, json!({"lora_name": "a", "lora_path": path})).error(400);
        assert!(error["message"].as_str().unwrap().contains(expected), "{error}");
    }
    for name in ["", "a\nb", &server.engine.info().model] {
        let body = json!({"lora_name": name, "lora_path": "llama_all", "load_inplace": true});
        assert_eq!(post(&server, LOAD, body).error(400)["param"], "lora_name");
    }
    post(&server, UNLOAD, json!({"lora_name": server.engine.info().model})).error(404);
    assert_eq!(text(&server.ask(CHAT, json!({})).json()), case(CHAT)["text"]);
}

#[test]
fn the_routes_are_off_unless_a_folder_is_named() {
    for path in [LOAD, UNLOAD] {
        let error = post(&TINY, path, json!({"lora_name": "a", "lora_path": fixture("adapters/llama_all")})).error(404);
        assert!(error["message"].as_str().unwrap().contains("--lora-dir"), "{error}");
    }
}
