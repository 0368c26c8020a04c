//! Mistral and Ministral: Llama with a sliding window, in every layer or in those that the config lists.

use serde_json::json;

use super::{Read, llama::Llama};
use crate::config::Config;

pub fn read(config: &Config) -> Read {
    let defaults = json!({"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096});
    let config = &config.with_defaults(defaults);
    let (mut llama, slides) = (Llama::read(config)?, config.size("sliding_window")?.is_some());
    llama.slide(config, |_| slides)?;
    Ok(Box::new(llama))
}
