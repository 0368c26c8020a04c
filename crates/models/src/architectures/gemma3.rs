//! Gemma 3's text model. Five layers in six have a sliding window and faster rotations, and each block has a norm after
//! it as well as before.

use lockstep_core::Activation;
use serde_json::json;

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Attention, Builder, Built, Decoder, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope,
};

struct Gemma3 {
    decoder: Decoder,
    layers: Vec<Attention>,
    mlp: Mlp,
    logit_cap: Option<f32>,
    context: usize,
}

pub fn read(config: &Config) -> Read {
    // The multimodal checkpoints leave out every key that has its default.
    let config = &config.with_defaults(json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "max_position_embeddings": 131_072,
        "tie_word_embeddings": true,
    }));
    config.allow_only("use_bidirectional_attention", &[json!(false)])?;
    let decoder = Decoder::read(config, Activation::Gelu)?;
    let scale = config.required("query_pre_attn_scalar", Config::positive)?.sqrt().recip() as f32;
    let attention = |kind, older| {
        let plain = Attention::read(&rope::for_layers(config, kind, older)?, rope::read)?;
        Ok::<_, Error>(Attention { scale, normed: true, ..plain })
    };
    let base = |key, default| Ok::<_, Error>(json!({"rope_theta": config.positive(key)?.unwrap_or(default)}));
    let (far, near) = (base("rope_theta", 1e6)?, base("rope_local_base_freq", 1e4)?);
    let far = config.section("rope_scaling")?.map_or(far.clone(), |scaling| json!(scaling.with_defaults(far)));
    let (global, local) = (attention("full_attention", far)?, attention("sliding_attention", near)?);

    let period = config.size("sliding_window_pattern")?.unwrap_or(6);
    let windows = decoder.windows(config, |layer| !(layer + 1).is_multiple_of(period))?;
    Ok(Box::new(Gemma3 {
        decoder,
        layers: windows.iter().map(|&window| if window.is_some() { &local } else { &global }.within(window)).collect(),
        mlp: Mlp { activation: Activation::Gelu, ..Mlp::read(config, "intermediate_size")? },
        logit_cap: config.positive("final_logit_softcapping")?.map(|cap| cap as f32),
        context: global.rope.context,
    }))
}

impl Architecture for Gemma3 {
    fn context(&self) -> usize {
        self.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let (mut m, x) = Builder::embed(checkpoint, self.decoder)?;
        m.add_one_to_gains();
        let mut x = m.graph.scale(x, (self.decoder.width as f32).sqrt());
        for (index, attention) in self.layers.iter().enumerate() {
            m.enter_layer(index, x);
            let h = m.norm(x, "input_layernorm")?;
            let h = attention.apply(&mut m, h)?;
            let h = m.norm(h, "post_attention_layernorm")?;
            x = m.graph.add(x, h)?;

            let h = m.norm(x, "pre_feedforward_layernorm")?;
            let h = self.mlp.apply(&mut m, h, "mlp")?;
            let h = m.norm(h, "post_feedforward_layernorm")?;
            x = m.graph.add(x, h)?;
        }
        m.logits(x, 1.0, self.logit_cap)
    }
}
