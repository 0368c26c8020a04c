//! Completions' own forms.

use serde_json::{Value, json};

use super::support::*;

fn complete(changes: Value) -> Value {
    TINY.ask(COMPLETIONS, changes).json()
}

#[test]
fn every_form_of_a_prompt_gives_transformers_reply() {
    let case = case(COMPLETIONS);
    let (words, ids) = (&case["prompt"], &case["prompt_ids"]);
    for prompt in [json!(words), json!(ids), json!([words]), json!([ids])] {
        let reply = complete(json!({"prompt": prompt, "logprobs": 0}));
        assert_eq!(text(&reply), case["text"]);
        assert_eq!(reply["object"], "text_completion");
        assert_eq!(reply["usage"]["prompt_tokens"], list(ids).len());
        assert_close(list(&reply["choices"][0]["logprobs"]["token_logprobs"]), list(&case["output_logprobs"]));
    }
}

#[test]
fn the_default_is_sixteen_tokens() {
    assert_eq!(complete(json!({"max_tokens": null}))["usage"]["completion_tokens"], 16);
}

#[test]
fn echo_scores_every_token_of_the_prompt_every_time() {
    let case = case(COMPLETIONS);
    for generated in [0, 0, 1, 5] {
        let reply = complete(json!({"echo": true, "logprobs": 1, "max_tokens": generated}));
        let logprobs = &reply["choices"][0]["logprobs"];
        let expected = [list(&case["prompt_logprobs"]), &list(&case["output_logprobs"])[..generated]].concat();
        assert_close(list(&logprobs["token_logprobs"]), &expected);
        assert!(logprobs.as_object().unwrap().values().all(|column| list(column).len() == expected.len()));
        assert_eq!((&logprobs["tokens"][0], &logprobs["top_logprobs"][0]), (&json!("<s>"), &Value::Null));
        assert_eq!(reply["usage"]["completion_tokens"], generated);
        assert_eq!(text(&reply), "The quick brown".to_string() + text(&complete(json!({"max_tokens": generated}))));
    }
}

#[test]
fn a_long_prompt_and_one_of_a_single_token_are_scored() {
    for length in [1, 700] {
        let reply = complete(json!({"prompt": vec![70; length], "echo": true, "logprobs": 2, "max_tokens": 0}));
        assert_eq!(list(&reply["choices"][0]["logprobs"]["token_logprobs"]).len(), length);
    }
}

#[test]
fn the_chosen_token_is_always_listed_and_parts_of_characters_stay_apart() {
    let reply = complete(json!({"echo": true, "logprobs": 20}));
    let logprobs = &reply["choices"][0]["logprobs"];
    let tokens = list(&logprobs["tokens"]);
    assert!(tokens.iter().any(|token| token.as_str().unwrap().starts_with("bytes:\\x")));
    for (index, token) in tokens.iter().enumerate().skip(1) {
        let top = logprobs["top_logprobs"][index].as_object().unwrap();
        assert_eq!(top[token.as_str().unwrap()], logprobs["token_logprobs"][index]);
        // This model has three ids that no token spells.
        assert!((18..=21).contains(&top.len()), "{top:?}");
    }
}

#[test]
fn offsets_point_into_the_text() {
    for (prompt, echo) in [("é the 東 fox", true), ("the fox", false)] {
        let changes =
            json!({"prompt": prompt, "echo": echo, "logprobs": 0, "max_tokens": 3, "logit_bias": {"278": 100}});
        let reply = complete(changes);
        let logprobs = &reply["choices"][0]["logprobs"];
        for (token, offset) in list(&logprobs["tokens"]).iter().zip(list(&logprobs["text_offset"])) {
            let rest: String = text(&reply).chars().skip(offset.as_u64().unwrap() as usize).collect();
            let token = token.as_str().unwrap();
            assert!(rest.starts_with(token) || token == "<s>" || token.starts_with("bytes:"), "{token} at {rest}");
        }
    }
}

#[test]
fn a_character_split_between_prompt_and_reply_is_echoed_once() {
    let ids = TINY.engine.tokenize("a東").unwrap();
    let (last, prompt) = ids.split_last().unwrap();
    let changes = json!({"prompt": prompt, "echo": true, "max_tokens": 1, "logit_bias": {last.to_string(): 100}});
    assert_eq!(text(&complete(changes)), "a東");
}
