//! Which files make up a model. Downloading and the completeness check both take their names from here.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::names::is_file_name;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const TEMPLATE: &str = "chat_template.jinja";
pub(crate) const TEMPLATE_JSON: &str = "chat_template.json";
pub(crate) const PREPROCESSOR: &str = "preprocessor_config.json";
pub(crate) const PROCESSOR: &str = "processor_config.json";
pub(crate) const MODULES: &str = "modules.json";
pub(crate) const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
pub(crate) const POOLING_FOLDER: &str = "1_Pooling";
pub(crate) const POOLING: &str = "1_Pooling/config.json";
/// Preferred to the index where a repository has both, as in transformers.
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// A PEFT adapter is these two.
pub(crate) const ADAPTER: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

/// The small files that are needed where they exist.
pub(crate) const OPTIONAL: [&str; 13] = [
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    TEMPLATE,
    TEMPLATE_JSON,
    PREPROCESSOR,
    PROCESSOR,
    "video_preprocessor_config.json",
    MODULES,
    SENTENCE_CONFIG,
    "config_sentence_transformers.json",
    POOLING,
];

/// What M2M-100 has in place of [`TOKENIZER`].
pub(crate) const SENTENCE_PIECE: [&str; 2] = ["sentencepiece.bpe.model", "vocab.json"];

/// The small files that are needed, of those that a repository has.
pub(crate) fn small<T>(listing: &BTreeMap<String, T>) -> impl Iterator<Item = &'static str> {
    let pieces = SENTENCE_PIECE.into_iter().filter(|_| !listing.contains_key(TOKENIZER));
    OPTIONAL.into_iter().chain(pieces).filter(|&name| listing.contains_key(name))
}

/// The shards that an index names, each a safetensors file beside it, or what is wrong with the index.
pub(crate) fn shards(index: &[u8]) -> Result<BTreeSet<String>, String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_slice(index).or(Err("is not JSON with a weight_map"))?;
    let shards: BTreeSet<String> = index.weight_map.into_values().collect();
    match shards.iter().find(|name| !is_file_name(name) || !name.ends_with(".safetensors")) {
        Some(name) => Err(format!("names {name:?}, which is not a safetensors file beside it")),
        None if shards.is_empty() => Err("names no shards".into()),
        None => Ok(shards),
    }
}
