//! Fixtures, model folders and the settings of property tests.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use lockstep_text::{CallFormat, Decoder, ThinkingTags, Tokenizer, Tool};
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TOKENIZERS: [&str; 3] = ["byte_level", "metaspace", "legacy"];

pub const FORMATS: [CallFormat; 10] = [
    CallFormat::Hermes,
    CallFormat::QwenXml,
    CallFormat::Llama3,
    CallFormat::MistralList,
    CallFormat::Mistral,
    CallFormat::Granite,
    CallFormat::DeepSeekFenced,
    CallFormat::DeepSeek,
    CallFormat::Gemma,
    CallFormat::Harmony,
];

/// The thinking tags that go with a format.
pub fn tags(format: Option<CallFormat>) -> ThinkingTags {
    match format {
        Some(CallFormat::Gemma) => ThinkingTags::GEMMA,
        Some(CallFormat::Harmony) => ThinkingTags::HARMONY,
        _ => ThinkingTags::default(),
    }
}

/// `weather`, whose arguments have every type, and `now`, which has none.
pub fn tools() -> Arc<[Tool]> {
    let properties = json!({
        "city": {"type": "string", "maxLength": 8},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"$ref": "#/$defs/unit"},
        "zip": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
        "wet": {"type": "boolean"},
        "hours": {"type": "array", "items": {"$ref": "#/$defs/hour"}, "maxItems": 2},
    });
    let definitions = json!({"unit": {"enum": ["C", "1"]}, "hour": {"enum": [6, 18]}});
    let weather =
        json!({"type": "object", "properties": properties, "required": ["city", "days"], "$defs": definitions});
    let tool = |name: &str, parameters| Tool { name: name.into(), description: None, parameters, strict: false };
    [tool("weather", weather), tool("now", json!({"type": "object", "properties": {}}))].into()
}

pub fn fixture<T: DeserializeOwned>(name: &str) -> T {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.json"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A folder with one file for each key of `files`. A string is written as it is, and anything else as JSON.
pub fn folder(files: &Value) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files.as_object().unwrap() {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.as_str().map_or_else(|| content.to_string(), String::from)).unwrap();
    }
    dir
}

pub fn load(files: &Value) -> Arc<Tokenizer> {
    Arc::new(Tokenizer::from_dir(folder(files).path()).unwrap())
}

pub fn tokenizer(name: &str) -> Arc<Tokenizer> {
    load(&json!({ "tokenizer.json": fixture::<Value>(name) }))
}

pub fn decode(tokenizer: &Arc<Tokenizer>, context: &[u32], ids: &[u32], skip_special_tokens: bool) -> String {
    let mut decoder = Decoder::new(tokenizer.clone(), context, skip_special_tokens);
    ids.iter().map(|&id| decoder.push(id)).collect::<String>() + &decoder.finish()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
