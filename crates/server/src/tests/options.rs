//! What both routes share: sampling, stopping and streaming.

use lockstep::{Request, Sampling};
use serde_json::{Map, Value, json};

use super::support::*;

#[test]
fn each_sampling_field_reaches_the_engine() {
    type Set = fn(&mut Sampling);
    let cases: [(Value, Set); 7] = [
        (json!({"temperature": 0.5}), |sampling| sampling.temperature = Some(0.5)),
        (json!({"top_k": 3}), |sampling| sampling.top_k = Some(3)),
        (json!({"top_p": 0.3}), |sampling| sampling.top_p = Some(0.3)),
        (json!({"min_p": 0.3}), |sampling| sampling.min_p = Some(0.3)),
        (json!({"repetition_penalty": 0.2}), |sampling| sampling.repetition_penalty = Some(0.2)),
        (json!({"presence_penalty": -2}), |sampling| sampling.presence_penalty = Some(-2.0)),
        (json!({"frequency_penalty": -2}), |sampling| sampling.frequency_penalty = Some(-2.0)),
    ];
    let served = |changes| {
        let sampled = json!({"temperature": null, "seed": -7, "ignore_eos": true});
        text(&TINY.ask(COMPLETIONS, with(sampled, changes)).json()).to_string()
    };
    let plain = served(json!({}));
    for (changes, set) in cases {
        let mut sampling = Sampling::default();
        set(&mut sampling);
        let request = Request::text("The quick brown").seed(-7_i64 as u64).max_tokens(32).ignore_eos(true);
        let expected = TINY.engine.submit(request.sampling(sampling)).unwrap().complete().unwrap().text;
        assert_ne!(expected, plain, "{changes}");
        assert_eq!(served(changes), expected);
    }
    for same in [json!({"top_k": -1}), json!({"top_k": 0}), json!({"top_k": i64::MAX}), json!({"seed": u64::MAX - 6})] {
        assert_eq!(served(same), plain);
    }
    assert_ne!(served(json!({"seed": 7})), plain);
}

#[test]
fn an_exact_model_gives_its_fingerprint() {
    let exact = Running::named(builder(&fixture("llama")).exact(true).load().unwrap(), "tiny");
    let fingerprint = json!(exact.engine.info().fingerprint.as_ref().unwrap());
    for path in [CHAT, COMPLETIONS] {
        assert_eq!(exact.ask(path, json!({})).json()["system_fingerprint"], fingerprint);
        assert_eq!(exact.ask(path, json!({"stream": true})).events()[0]["system_fingerprint"], fingerprint);
        assert_eq!(TINY.ask(path, json!({})).json().get("system_fingerprint"), None);
    }
}

#[test]
fn replies_end_where_they_are_told_to() {
    let cases = [
        (json!({"max_completion_tokens": 3}), 3, "length"),
        (json!({"logit_bias": {"1": 100}}), 1, "stop"),
        (json!({"logit_bias": {"1": 100}, "min_tokens": 4}), 5, "stop"),
        (json!({"logit_bias": {"1": 100}, "ignore_eos": true}), 32, "length"),
        (json!({"logit_bias": {"278": 100}, "stop_token_ids": [278]}), 1, "stop"),
        (json!({"logit_bias": {"278": 100}, "stop": "ki"}), 2, "stop"),
        (json!({"logit_bias": {"278": 100}, "stop": ["never", "kicki"]}), 3, "stop"),
    ];
    for (path, (changes, tokens, reason)) in
        [CHAT, COMPLETIONS].into_iter().flat_map(|p| cases.iter().map(move |c| (p, c)))
    {
        let reply = TINY.ask(path, changes.clone()).json();
        assert_eq!(reply["usage"]["completion_tokens"], *tokens, "{changes}");
        assert_eq!(reply["choices"][0]["finish_reason"], *reason, "{changes}");
    }
}

#[test]
fn a_reply_ends_with_the_context() {
    let reply = TINY.ask(COMPLETIONS, json!({"prompt": vec![70; 1020], "ignore_eos": true})).json();
    assert_eq!(
        (&reply["usage"]["total_tokens"], &reply["choices"][0]["finish_reason"]),
        (&json!(1024), &json!("length"))
    );
}

fn joined_logprobs(chunks: &[Value]) -> Value {
    let mut joined = Map::new();
    for (name, column) in chunks.iter().filter_map(|chunk| chunk["choices"][0]["logprobs"].as_object()).flatten() {
        joined.entry(name).or_insert(json!([])).as_array_mut().unwrap().extend_from_slice(list(column));
    }
    joined.into()
}

#[test]
fn a_stream_joins_up_to_the_unstreamed_reply() {
    let routes = [
        (CHAT, json!({"logprobs": true, "top_logprobs": 2}), "content"),
        (COMPLETIONS, json!({"logprobs": 2}), "tokens"),
        (COMPLETIONS, json!({"logprobs": 2, "echo": true}), "tokens"),
    ];
    // Split characters, then text that is held and released, held and dropped, empty, and absent.
    let endings = [
        json!({}),
        json!({"temperature": 1, "seed": 1, "max_tokens": 100}),
        json!({"logit_bias": {"278": 100}, "stop": "ickickick!"}),
        json!({"logit_bias": {"278": 100}, "stop": "ickickick"}),
        json!({"logit_bias": {"1": 100}, "ignore_eos": true}),
        json!({"max_tokens": 0}),
    ];
    for (path, fields, column) in routes {
        for body in endings.iter().map(|ending| with(fields.clone(), ending.clone())) {
            let whole = TINY.ask(path, body.clone()).json();
            let streaming = json!({"stream": true, "stream_options": {"include_usage": true}});
            let events = TINY.ask(path, with(body.clone(), streaming)).events();
            let (usage, chunks) = events.split_last().unwrap();
            assert_eq!((&usage["choices"], &usage["usage"]), (&json!([]), &whole["usage"]));
            assert!(chunks.iter().all(|chunk| chunk.get("usage") == Some(&Value::Null)));
            assert_eq!(chunks.iter().map(text).collect::<String>(), text(&whole), "{body}");

            let logprobs = joined_logprobs(chunks);
            assert_eq!(logprobs, whole["choices"][0]["logprobs"], "{body}");
            let counted = if body["echo"] == true { "total_tokens" } else { "completion_tokens" };
            assert_eq!(whole["usage"][counted], list(&logprobs[column]).len(), "{body}");

            let mut reasons = chunks.iter().rev().map(|chunk| &chunk["choices"][0]["finish_reason"]);
            assert_eq!(reasons.next(), Some(&whole["choices"][0]["finish_reason"]));
            assert!(reasons.all(Value::is_null));
        }
    }
}

#[test]
fn a_stream_has_no_usage_unless_asked() {
    let chunks = TINY.ask(CHAT, json!({"stream": true})).events();
    assert!(chunks.iter().all(|chunk| chunk.get("usage").is_none() && list(&chunk["choices"]).len() == 1));
}

#[test]
fn fields_that_ask_for_nothing_change_nothing() {
    let idle = json!({
        "n": 1, "best_of": 1, "suffix": "", "tools": [], "tool_choice": "auto", "response_format": {"type": "text"},
        "user": "me", "store": false, "metadata": {"a": [1]}, "parallel_tool_calls": true, "never_heard_of": 3,
        "stop": null, "seed": null, "stream": null, "stream_options": null, "functions": null, "model": null,
    });
    for path in [CHAT, COMPLETIONS] {
        assert_eq!(text(&TINY.ask(path, idle.clone()).json()), case(path)["text"]);
    }
}
