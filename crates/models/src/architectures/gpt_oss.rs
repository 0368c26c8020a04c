//! gpt-oss: experts in every layer, with biases and a bounded activation. Every other layer has a short window, and each
//! head has a sink that lets it attend to nothing.

use lockstep_core::Activation;
use serde_json::json;

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Attention, Builder, Built, Decoder, Expert, Linear, Mixture, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope, views,
};

struct GptOss {
    decoder: Decoder,
    layers: Vec<Attention>,
    mixture: Mixture,
    in_mxfp4: bool,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 8, "head_dim": 64, "attention_bias": true, "sliding_window": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131_072, "rope_theta": 150_000.0, "num_experts_per_tok": 4,
        "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096},
    }));
    config.allow_only("swiglu_alpha", &[json!(1.702)])?;
    config.allow_only("swiglu_limit", &[json!(7)])?;
    let (decoder, mixture) = (Decoder::read(config, Activation::Silu)?, Mixture::read(config, "intermediate_size")?);
    let attention = Attention { sinks: true, ..Attention::read(config, rope::read)? };
    let expert = Mlp { activation: Activation::Clamped, biased: true, ..mixture.expert };
    let method: Option<String> =
        config.section("quantization_config")?.map(|keys| keys.optional("quant_method")).transpose()?.flatten();
    Ok(Box::new(GptOss {
        decoder,
        layers: decoder
            .windows(config, |layer| layer % 2 == 0)?
            .iter()
            .map(|&window| attention.within(window))
            .collect(),
        mixture: Mixture { expert, modules: ["mlp.router", "mlp.experts"], ..mixture },
        in_mxfp4: method.is_some_and(|method| method == "mxfp4"),
    }))
}

impl Architecture for GptOss {
    fn context(&self) -> usize {
        self.layers[0].rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let (mut m, mut x) = Builder::embed(checkpoint, self.decoder)?;
        for (index, attention) in self.layers.iter().enumerate() {
            m.enter_layer(index, x);
            let h = m.norm(x, "input_layernorm")?;
            let h = attention.apply(&mut m, h)?;
            x = m.graph.add(x, h)?;

            let h = m.norm(x, "post_attention_layernorm")?;
            let logits = self.mixture.logits(&mut m, h)?;
            let routes = m.graph.route(logits, self.mixture.routing, None, None)?;
            let experts = if m.checkpoint.is_gguf() { self.mixture.experts(&mut m)? } else { self.experts(&mut m)? };
            x = self.mixture.mix(&mut m, h, routes, &experts, Some(x))?;
        }
        m.logits(x, 1.0, None)
    }
}

impl GptOss {
    /// In transformers' format, gates alternate with what they gate, and matrices of floats have a row for each input.
    fn experts(&self, m: &mut Builder) -> Result<Vec<Expert>, Error> {
        let (count, inner, width) = (self.mixture.count, self.mixture.expert.width, self.decoder.width);
        let mut stack = |part: &str, rows: usize, columns: usize| {
            let name = m.name(&format!("mlp.experts.{part}_proj"));
            let [matrix] = match self.in_mxfp4 {
                true => [m.checkpoint.mxfp4(&name, [count, rows, columns])?],
                false => m.checkpoint.viewed(&name, &[count, columns, rows], |all| [views::transposed(all, count)])?,
            };
            Ok::<_, Error>(Linear::new(matrix, self.mixture.biases(m, part, rows)?))
        };
        let (both, down) = (stack("gate_up", 2 * inner, width)?, stack("down", width, inner)?);
        Ok(self.mixture.unstack([both.of_each(count * inner, 0..1), both.of_each(count * inner, 1..2), down]))
    }
}
