//! Models with published shapes and made-up weights, for measuring speed with no download.

mod tensors;

use serde_json::{Value, json};
pub use tensors::Tensors;

use crate::{Error, config::Config};

/// What starts the name of each.
pub const PREFIX: &str = "random:";

/// By name, the `config.json` of each.
fn configs() -> [(&'static str, Value); 3] {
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
    [("llama-3.1-8b", large), ("llama-3.2-1b", small), ("tiny", tiny)]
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
}
