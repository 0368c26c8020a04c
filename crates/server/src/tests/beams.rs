//! Beam search, and the languages of a translation.

use serde_json::{Value, json};

use super::support::*;
use crate::Settings;

fn search(model: &str) -> Value {
    let answers = read_json(&fixture("beams.json"));
    list(&answers["cases"]).iter().find(|case| case["model"] == model).unwrap().clone()
}

/// A case has the request's own fields, among others that are ignored.
fn texts(server: &Running, case: &Value, changes: Value) -> Vec<Value> {
    let reply = server.send(COMPLETIONS, &with(with(case.clone(), json!({"model": null})), changes)).answer().json();
    list(&reply["choices"]).iter().map(|choice| choice["text"].clone()).collect()
}

/// Each of transformers' results, less any stop token.
fn expected(server: &Running, case: &Value) -> Vec<Value> {
    let text = |ids: &Value| {
        let ids: Vec<_> = list(ids).iter().filter(|id| !list(&case["stop_token_ids"]).contains(id)).collect();
        server.send("/detokenize", &json!({"tokens": ids})).answer().json()["prompt"].clone()
    };
    list(&case["outputs"]).iter().map(text).collect()
}

#[test]
fn the_choices_are_transformers_results_best_first() {
    let case = search("llama");
    assert_eq!(texts(&TINY, &case, json!({"prompt": case["prompt_ids"], "n": 4})), expected(&TINY, &case));
}

#[test]
fn a_translation_takes_its_languages() {
    let server = Running::new(load(&fixture("encoders/nllb")), Settings::default());
    let case = &read_json(&fixture("encoders/nllb.json"))["cases"][0];
    assert_eq!(texts(&server, case, json!({"max_tokens": 24})), [case["text"].clone()]);
    for (field, value) in [("src_lang", json!("xx")), ("tgt_lang", json!("xx")), ("tgt_lang", json!(3))] {
        assert_eq!(
            server.send(COMPLETIONS, &with(case.clone(), json!({field: value}))).answer().error(400)["param"],
            field
        );
    }
    assert_eq!(TINY.ask(COMPLETIONS, json!({"tgt_lang": "fra_Latn"})).error(400)["param"], "tgt_lang");
}

#[test]
fn a_search_goes_with_thinking_turned_off() {
    let changes = json!({"num_beams": 2, "chat_template_kwargs": {"enable_thinking": false}});
    assert!(TINY.ask(CHAT, changes).json()["choices"][0]["message"]["content"].is_string());
}

#[test]
fn a_search_that_cannot_be_run_is_a_400_that_names_the_field() {
    for (changes, field) in [
        (json!({"stream": true}), "stream"),
        (json!({"num_beams": 33}), "num_beams"),
        (json!({"num_beams": 0}), "num_beams"),
        (json!({"n": 3}), "n"),
        (json!({"temperature": 0.5}), "temperature"),
        (json!({"length_penalty": 11}), "length_penalty"),
        (json!({"early_stopping": "soon"}), "early_stopping"),
        (json!({"guided_regex": "a+"}), "num_beams"),
    ] {
        for path in [CHAT, COMPLETIONS] {
            let error = TINY.ask(path, with(json!({"num_beams": 2}), changes.clone())).error(400);
            assert!(error["message"].as_str().unwrap().contains(field), "{changes}: {error}");
        }
    }
}
