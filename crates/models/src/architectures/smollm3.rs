//! SmolLM3: Llama, but every fourth layer has no rotary positions.

use lockstep_core::Rotary;
use serde_json::json;

use super::{Read, llama::Llama};
use crate::config::Config;

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rope_theta": 2e6, "no_rope_layer_interval": 4,
        "tie_word_embeddings": true,
    }));
    let mut llama = Llama::read(config)?;
    // Despite its name, the list has a 1 for each layer that does rotate.
    let listed = llama.decoder.list::<u8>(config, "no_rope_layers")?;
    let interval = config.needed_size("no_rope_layer_interval")?;
    let is_still = |layer: usize| listed.as_ref().map_or((layer + 1).is_multiple_of(interval), |list| list[layer] == 0);
    for (_, layer) in llama.layers.iter_mut().enumerate().filter(|(index, _)| is_still(*index)) {
        layer.attention.rope.rotary = Rotary::NONE;
    }
    let slides = config.flag("use_sliding_window")? && config.size("sliding_window")?.is_some();
    llama.slide(config, |layer| slides && is_still(layer))?;
    Ok(Box::new(llama))
}
