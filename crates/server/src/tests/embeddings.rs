//! `/v1/embeddings`, against sentence-transformers' answers.

use std::sync::LazyLock;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{client::Answer, support::*};

const EMBEDDINGS: &str = "/v1/embeddings";

static BERT: LazyLock<Running> = LazyLock::new(|| Running::named(load(&fixture("encoders/bert")), "bert"));

fn embed(body: Value) -> Answer {
    BERT.send(EMBEDDINGS, &body).answer()
}

fn floats(value: &Value) -> Vec<f32> {
    list(value).iter().map(|number| number.as_f64().unwrap() as f32).collect()
}

#[test]
fn a_batch_comes_back_in_order_as_floats_or_base64() {
    let answers = read_json(&fixture("encoders/bert.json"));
    let cases = &list(&answers["cases"])[..3];
    let column = |key: &str| cases.iter().map(|case| case[key].clone()).collect::<Value>();
    let plain = embed(json!({"input": column("text")})).json();
    let packed = embed(json!({"input": column("ids"), "encoding_format": "base64"})).json();
    assert_eq!(plain["usage"]["prompt_tokens"], cases.iter().map(|case| list(&case["ids"]).len()).sum::<usize>());
    for (index, case) in cases.iter().enumerate() {
        let (found, expected) = (floats(&plain["data"][index]["embedding"]), floats(&case["embedding"]));
        assert_eq!((&plain["data"][index]["index"], found.len()), (&json!(index), expected.len()));
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 2e-3), "{found:?}");
        let bytes = STANDARD.decode(packed["data"][index]["embedding"].as_str().unwrap()).unwrap();
        assert!(bytes.into_iter().eq(found.into_iter().flat_map(f32::to_le_bytes)));
    }
}

#[test]
fn a_text_too_long_is_cut_only_if_asked() {
    let long = "fox ".repeat(600);
    assert_eq!(embed(json!({"input": long})).error(400)["code"], "context_length_exceeded");
    let message = embed(json!({"input": ["fox", long]})).error(400)["message"].to_string();
    assert!(message.contains("input[1]") && message.contains("truncate_prompt_tokens"), "{message}");
    let tokens = |limit: i32| embed(json!({"input": long, "truncate_prompt_tokens": limit})).json()["usage"].take();
    assert_eq!(tokens(5)["prompt_tokens"], 5);
    assert_eq!(tokens(-1)["prompt_tokens"], BERT.engine.info().max_model_len);
}

#[test]
fn a_mistake_or_the_wrong_kind_of_model_is_a_400() {
    for (field, value) in
        [("input", json!([])), ("input", json!([[9999]])), ("dimensions", json!(3)), ("encoding_format", json!("hex"))]
    {
        assert_eq!(embed(with(json!({"input": "fox"}), json!({field: value}))).error(400)["param"], field);
    }
    for error in [TINY.send(EMBEDDINGS, &json!({"input": "fox"})).answer(), BERT.ask(COMPLETIONS, json!({}))] {
        assert!(error.error(400)["message"].as_str().unwrap().contains("embed"), "{error:?}");
    }
}
