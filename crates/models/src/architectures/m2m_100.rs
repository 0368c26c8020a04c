//! M2M-100 and NLLB, which translate. Positions are sines and cosines added to the embeddings.

use std::sync::Arc;

use lockstep_core::{Dtype, Sight, Tensor, Value};
use serde_json::json;

use super::{Architecture, Encoded, Read};
use crate::{
    Error, Intake, Source, Words,
    blocks::{Builder, Built, Classic, Keys, shared_table},
    checkpoint::Checkpoint,
    config::Config,
};

const TABLES: [&str; 3] =
    ["model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"];
const QKV: [&str; 3] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];

struct M2m100 {
    encoder: Classic,
    decoder: Classic,
    positions: usize,
    /// Positions count from the one after the padding token's id.
    first_position: usize,
    /// Multiplies each embedding.
    scale: f32,
    start: u32,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with(json!({"layer_norm_eps": 1e-5})).with_defaults(json!({
        "activation_function": "relu", "max_position_embeddings": 1024, "pad_token_id": 1, "decoder_start_token_id": 2,
        "scale_embedding": true, "vocab_size": 128_112,
    }));
    let stack = |half: &str| {
        let [layers, heads, inner] = &["layers", "attention_heads", "ffn_dim"].map(|key| format!("{half}_{key}"));
        Classic::read(config, Keys { width: "d_model", layers, heads, inner, activation: "activation_function" })
    };
    let (encoder, decoder) = (stack("encoder")?, stack("decoder")?);
    let token =
        |key| config.required(key, |config, key| config.within(key, 0..=decoder.sizes.vocabulary.saturating_sub(1)));
    Ok(Box::new(M2m100 {
        encoder,
        decoder,
        positions: config.required("max_position_embeddings", |config, key| config.within(key, 16..=1 << 14))?,
        first_position: token("pad_token_id")? + 1,
        scale: if config.flag("scale_embedding")? { (decoder.sizes.width as f32).sqrt() } else { 1.0 },
        start: token("decoder_start_token_id")? as u32,
    }))
}

impl M2m100 {
    /// For each position of a context, the sine at each frequency and then the cosine.
    fn waves(&self) -> Tensor {
        let (width, first) = (self.decoder.sizes.width, self.first_position);
        let step = (libm::log(10_000.0) / ((width / 2).max(2) - 1) as f64) as f32;
        let frequencies: Vec<_> = (0..width / 2).map(|index| libm::expf(index as f32 * -step)).collect();
        Tensor::derived(Dtype::F32, [self.context(), width], Arc::new(Vec::new()), move |_, position| {
            let waves = [libm::sinf, libm::cosf].into_iter();
            let numbers = waves.flat_map(|wave| frequencies.iter().map(move |x| wave((first + position) as f32 * x)));
            numbers.chain([0.0]).take(width).flat_map(f32::to_le_bytes).collect()
        })
    }
}

fn add_mlp(stack: &Classic, m: &mut Builder, x: Value) -> Result<Value, Error> {
    let h = m.layer_norm(x, "final_layer_norm")?;
    stack.add_mlp(m, x, h, ["fc1", "fc2"])
}

impl Architecture for M2m100 {
    fn context(&self) -> usize {
        2 * self.positions
    }

    fn continues_text(&self) -> bool {
        false
    }

    fn encoder(&self, checkpoint: &mut Checkpoint) -> Encoded {
        ["encoder", "decoder"]
            .iter()
            .for_each(|half| checkpoint.ignore_under(&format!("model.{half}.embed_positions.")));
        let stack = &self.encoder;
        let words = Words::new(shared_table(checkpoint, TABLES, stack.sizes)?, self.scale, vec![self.waves()]);
        let mut m = Builder::encoder(checkpoint, stack.sizes, "");
        let (mut x, scoring) = (m.graph.given(0, stack.sizes.width), stack.scoring(&mut m, Sight::Whole));
        for layer in 0..stack.sizes.layers {
            m.enter(format!("model.encoder.layers.{layer}."));
            let h = m.layer_norm(x, "self_attn_layer_norm")?;
            let qkv = stack.project(&mut m, h, QKV)?;
            let h = stack.attend(&mut m, qkv, scoring)?;
            x = stack.add(&mut m, x, h, "self_attn.out_proj")?;
            x = add_mlp(stack, &mut m, x)?;
        }
        m.enter("model.encoder.");
        m.layer_norm(x, "layer_norm")?;
        Ok((Some(m.finish()), Intake::Source(Source { words, longest: self.positions, start: self.start })))
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let stack = &self.decoder;
        let (mut m, x) = Builder::embed(checkpoint, stack.sizes)?;
        let waves = m.graph.weight(self.waves());
        let (x, waves) = (m.graph.scale(x, self.scale), m.graph.embed_turns(waves));
        let (mut x, mut layers) = (m.graph.add(x, waves)?, Vec::new());
        let [own, across] = [Sight::Reply, Sight::Source].map(|sight| stack.scoring(&mut m, sight));
        for index in 0..stack.sizes.layers {
            m.enter(format!("model.decoder.layers.{index}."));
            let h = m.layer_norm(x, "self_attn_layer_norm")?;
            let qkv = stack.project(&mut m, h, QKV)?;
            let (h, layer) = m.graph.attend(qkv, stack.heads, own)?;
            x = stack.add(&mut m, x, h, "self_attn.out_proj")?;

            let h = m.layer_norm(x, "encoder_attn_layer_norm")?;
            let queries = stack.project(&mut m, h, ["encoder_attn.q_proj"])?;
            let h = m.graph.attend_again(queries, *layers.push_mut(layer), across)?;
            x = stack.add(&mut m, x, h, "encoder_attn.out_proj")?;
            x = add_mlp(stack, &mut m, x)?;
        }
        m.enter("model.decoder.");
        let h = m.layer_norm(x, "layer_norm")?;
        m.head(h)?;
        let modules = |index| ["k", "v"].map(|part| format!("model.decoder.layers.{index}.encoder_attn.{part}_proj"));
        stack.store_source(&mut m, &layers, modules)?;
        Ok(m.finish())
    }
}
