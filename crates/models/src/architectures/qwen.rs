//! Qwen2 and 2.5 are Llama with biases on queries, keys and values. Qwen3 drops those and normalises each query and key
//! head instead, and its larger models have experts.

use serde_json::json;

use super::{Read, llama::Llama};
use crate::{
    Error,
    blocks::{FeedForward, Mixture},
    config::Config,
};

pub fn read_2(config: &Config) -> Read {
    Ok(Box::new(qwen(&config.with(json!({"attention_bias": true, "attention_output_bias": false})))?))
}

pub fn read_3(config: &Config) -> Read {
    Ok(Box::new(qwen3(&config.with_defaults(json!({"head_dim": 128})))?))
}

pub fn read_3_moe(config: &Config) -> Read {
    // Here a window is for every layer or for none.
    let mut llama = qwen3(&config.with(json!({"max_window_layers": 0, "layer_types": null})))?;
    let mut mixture = Mixture::read(config, "moe_intermediate_size")?;
    mixture.routing.normalised = config.flag("norm_topk_prob")?;
    let dense: Vec<usize> = config.optional("mlp_only_layers")?.unwrap_or_default();
    let step = config.size("decoder_sparse_step")?.unwrap_or(1);
    for (index, layer) in llama.layers.iter_mut().enumerate() {
        if (index + 1).is_multiple_of(step) && !dense.contains(&index) {
            layer.feed_forward = FeedForward::Sparse(mixture);
        }
    }
    Ok(Box::new(llama))
}

fn qwen3(config: &Config) -> Result<Llama, Error> {
    let mut llama = qwen(config)?;
    llama.layers.iter_mut().for_each(|layer| layer.attention.normed = true);
    Ok(llama)
}

/// Configs name a window even where it is not in use. If it is, the first few layers go without.
fn qwen(config: &Config) -> Result<Llama, Error> {
    let config = &config.with_defaults(json!({"max_position_embeddings": 32_768, "sliding_window": 4096}));
    config.allow_only("dual_chunk_attention_config", &[json!(null)])?;
    let mut llama = Llama::read(config)?;
    if config.flag("use_sliding_window")? && config.size("sliding_window")?.is_some() {
        let first = config.count("max_window_layers")?.unwrap_or(28);
        llama.slide(config, |layer| layer >= first)?;
    }
    Ok(llama)
}
