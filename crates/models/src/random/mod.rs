//! Models with published shapes and made-up weights, for measuring speed with no download.

mod tensors;

use serde_json::{Value, json};
pub use tensors::Tensors;

use crate::{Error, config::Config};

/// What starts the name of each.
pub const PREFIX: &str = "random:";

/// By name, the `config.json` of each.
fn configs() -> [(&'static str, Value); 7] {
    let llama3 = |factor: f64| {
        json!({
            "rope_type": "llama3", "factor": factor, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        })
    };
    let large = json!({
        "model_type": "llama", "vocab_size": 128_256, "hidden_size": 4096, "intermediate_size": 14_336,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131_072, "rope_theta": 500_000.0, "rope_scaling": llama3(8.0),
    });
    let small = json!({
        "model_type": "llama", "vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 8192,
        "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131_072, "rope_theta": 500_000.0, "rope_scaling": llama3(32.0),
        "tie_word_embeddings": true,
    });
    let tiny = json!({
        "model_type": "llama", "vocab_size": 512, "hidden_size": 128, "intermediate_size": 256,
        "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096,
    });
    let gemma = json!({
        "model_type": "gemma3_text", "vocab_size": 262_144, "hidden_size": 1152, "intermediate_size": 6912,
        "num_hidden_layers": 26, "num_attention_heads": 4, "num_key_value_heads": 1, "sliding_window": 512,
        "max_position_embeddings": 32_768,
    });
    let gpt_oss = json!({
        "model_type": "gpt_oss", "vocab_size": 201_088, "hidden_size": 2880, "intermediate_size": 2880,
        "num_hidden_layers": 24, "num_attention_heads": 64, "num_local_experts": 32,
        "quantization_config": {"quant_method": "mxfp4"},
    });
    let experts = json!({
        "model_type": "qwen3_moe", "vocab_size": 151_936, "hidden_size": 2048, "intermediate_size": 6144,
        "num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true,
        "max_position_embeddings": 40_960, "rope_theta": 1e6,
    });
    let hybrid = json!({
        "model_type": "qwen3_5_text", "vocab_size": 248_320, "hidden_size": 4096, "intermediate_size": 12_288,
        "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4,
        "max_position_embeddings": 262_144, "rope_theta": 1e7,
    });
    [
        ("gemma-3-1b", gemma),
        ("gpt-oss-20b", gpt_oss),
        ("qwen3-30b-a3b", experts),
        ("qwen3.5-9b", hybrid),
        ("llama-3.1-8b", large),
        ("llama-3.2-1b", small),
        ("tiny", tiny),
    ]
}

pub fn config(name: &str) -> Result<Config, Error> {
    let configs = configs().map(|(shape, config)| (format!("{PREFIX}{shape}"), config));
    match configs.iter().find(|(known, _)| known == name) {
        Some((_, Value::Object(keys))) => Ok(Config::new(name.as_ref(), keys.clone())),
        _ => Err(Error::UnknownRandom { name: name.into(), known: configs.map(|(known, _)| known).join(", ") }),
    }
}

#[cfg(test)]
mod tests {
    use crate::Model;

    #[test]
    fn the_shapes_have_the_published_numbers_of_parameters() {
        for (name, parameters) in [("random:llama-3.1-8b", 8_030_261_248), ("random:llama-3.2-1b", 1_235_814_400)] {
            let model = Model::random(name, Default::default()).unwrap();
            assert_eq!((model.graph.lower(&[]).unwrap().weight_bytes(), model.context), (2 * parameters, 131_072));
        }
    }

    /// The counts are transformers', of all parameters and of those in MXFP4. A few small vectors are widened or tiled.
    #[test]
    fn the_other_families_shapes_have_about_their_published_sizes() {
        let shapes: [(_, u64, u64); 4] = [
            ("random:gemma-3-1b", 999_885_952, 0),
            ("random:gpt-oss-20b", 20_914_757_184, 19_110_297_600),
            ("random:qwen3-30b-a3b", 30_532_122_624, 0),
            ("random:qwen3.5-9b", 8_953_803_264, 0),
        ];
        for (name, parameters, in_mxfp4) in shapes {
            let bytes = Model::random(name, Default::default()).unwrap().graph.lower(&[]).unwrap().weight_bytes();
            let least = 2 * (parameters - in_mxfp4) + in_mxfp4 / 32 * 17;
            assert!((least..least + least / 500).contains(&bytes), "{name}: {bytes}");
        }
    }
}
