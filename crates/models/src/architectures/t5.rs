//! T5 and Flan-T5. Position is only a bias on each score, by the distance between the two tokens.

use lockstep_core::{Activation, Scoring, Sight, Value};
use serde_json::json;

use super::{Architecture, Encoded, Read};
use crate::{
    Error, Intake, Source, Words,
    blocks::{Builder, Built, Classic, Keys, shared_table},
    checkpoint::Checkpoint,
    config::Config,
};

const TABLES: [&str; 3] = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
const QKV: [&str; 3] = ["layer.0.SelfAttention.q", "layer.0.SelfAttention.k", "layer.0.SelfAttention.v"];
/// Nothing in the model bounds a source. This is four times what it was trained on.
const LONGEST_SOURCE: usize = 2048;

struct T5 {
    stack: Classic,
    decoder_layers: usize,
    is_gated: bool,
    buckets: usize,
    /// Distances from this on share a bucket.
    reach: usize,
    /// Multiplies what the head reads.
    scale: f32,
    start: u32,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "d_kv": 64, "feed_forward_proj": "relu", "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6, "decoder_start_token_id": 0, "tie_word_embeddings": true, "vocab_size": 32_128,
    }));
    config.allow_only("feed_forward_proj", &["relu", "gelu", "gated-gelu"].map(Into::into))?;
    let kind: String = config.required("feed_forward_proj", Config::optional)?;
    let epsilon = config.positive("layer_norm_epsilon")?;
    let renamed = config.with(json!({"layer_norm_eps": epsilon, "hidden_act": kind.trim_start_matches("gated-")}));
    let keys = Keys { width: "d_model", layers: "num_layers", heads: "num_heads", inner: "d_ff", ..Keys::USUAL };
    let stack = Classic { scale: 1.0, biased: false, ..Classic::read(&renamed, keys)? };
    let within = |key, least, most| config.required(key, |config, key| config.within(key, least..=most));
    let buckets = within("relative_attention_num_buckets", 4, 1024)?;
    let is_scaled = config.optional("scale_decoder_outputs")?.unwrap_or(config.flag("tie_word_embeddings")?);
    Ok(Box::new(T5 {
        stack,
        decoder_layers: config.size("num_decoder_layers")?.unwrap_or(stack.sizes.layers),
        is_gated: kind.starts_with("gated-"),
        buckets,
        reach: within("relative_attention_max_distance", buckets / 2 + 1, 2 * LONGEST_SOURCE)?,
        scale: if is_scaled { 1.0 / (stack.sizes.width as f32).sqrt() } else { 1.0 },
        start: within("decoder_start_token_id", 0, stack.sizes.vocabulary.saturating_sub(1))? as u32,
    }))
}

impl T5 {
    /// Of `count` buckets, half are for one distance each, and the others for ever longer runs.
    fn bucket(&self, distance: usize, count: usize) -> usize {
        let exact = count / 2;
        let share = libm::logf(distance as f32 / exact as f32) / libm::log(self.reach as f64 / exact as f64) as f32;
        if distance < exact { distance } else { (exact + (share * (count - exact) as f32) as usize).min(count - 1) }
    }

    /// The first layer's biases serve them all. In the encoder, half of the buckets are for the tokens that follow.
    fn scoring(&self, m: &mut Builder, half: &str, sight: Sight) -> Result<Scoring, Error> {
        let (heads, name) =
            (self.stack.heads.queries, format!("{half}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"));
        let table = m.checkpoint.numbers(&name, &[self.buckets, heads])?;
        let each_way = if sight == Sight::Whole { self.buckets / 2 } else { self.buckets };
        let before = (0..=self.reach).rev().map(|distance| self.bucket(distance, each_way));
        let buckets =
            before.chain((1..=self.reach).map(|distance| (each_way + self.bucket(distance, each_way)) % self.buckets));
        let of_head = |head: usize| buckets.clone().map(move |bucket| bucket * heads + head);
        let biases: Vec<f32> = (0..heads).flat_map(of_head).map(|index| table[index]).collect();
        Ok(Scoring { distances: Some(m.constant(&biases)), ..self.stack.scoring(m, sight) })
    }

    fn add_mlp(&self, m: &mut Builder, x: Value, place: usize) -> Result<Value, Error> {
        let h = m.norm(x, &format!("layer.{place}.layer_norm"))?;
        let [up, gate, gated, down] =
            &["wi", "wi_0", "wi_1", "wo"].map(|part| format!("layer.{place}.DenseReluDense.{part}"));
        if !self.is_gated {
            return self.stack.add_mlp(m, x, h, [up, down]);
        }
        let h = m.project(h, &[(gate, self.stack.inner), (gated, self.stack.inner)], false)?;
        let h = m.graph.gate(h, Activation::Gelu)?;
        self.stack.add(m, x, h, down)
    }
}

impl Architecture for T5 {
    fn context(&self) -> usize {
        2 * LONGEST_SOURCE
    }

    fn continues_text(&self) -> bool {
        false
    }

    fn encoder(&self, checkpoint: &mut Checkpoint) -> Encoded {
        let stack = &self.stack;
        let words = Words::new(shared_table(checkpoint, TABLES, stack.sizes)?, 1.0, Vec::new());
        let mut m = Builder::encoder(checkpoint, stack.sizes, "");
        let (mut x, scoring) = (m.graph.given(0, stack.sizes.width), self.scoring(&mut m, "encoder", Sight::Whole)?);
        for layer in 0..stack.sizes.layers {
            m.enter(format!("encoder.block.{layer}."));
            let h = m.norm(x, "layer.0.layer_norm")?;
            let qkv = stack.project(&mut m, h, QKV)?;
            let h = stack.attend(&mut m, qkv, scoring)?;
            x = stack.add(&mut m, x, h, "layer.0.SelfAttention.o")?;
            x = self.add_mlp(&mut m, x, 1)?;
        }
        m.enter("encoder.");
        m.norm(x, "final_layer_norm")?;
        Ok((Some(m.finish()), Intake::Source(Source { words, longest: LONGEST_SOURCE, start: self.start })))
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        // The first checkpoints have this, and never used it.
        checkpoint.ignore("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");
        let (stack, mut layers) = (&self.stack, Vec::new());
        let (mut m, mut x) = Builder::embed(checkpoint, stack.sizes)?;
        let (own, across) = (self.scoring(&mut m, "decoder", Sight::Reply)?, stack.scoring(&mut m, Sight::Source));
        for index in 0..self.decoder_layers {
            m.enter(format!("decoder.block.{index}."));
            let h = m.norm(x, "layer.0.layer_norm")?;
            let qkv = stack.project(&mut m, h, QKV)?;
            let (h, layer) = m.graph.attend(qkv, stack.heads, own)?;
            x = stack.add(&mut m, x, h, "layer.0.SelfAttention.o")?;

            let h = m.norm(x, "layer.1.layer_norm")?;
            let queries = stack.project(&mut m, h, ["layer.1.EncDecAttention.q"])?;
            let h = m.graph.attend_again(queries, *layers.push_mut(layer), across)?;
            x = stack.add(&mut m, x, h, "layer.1.EncDecAttention.o")?;
            x = self.add_mlp(&mut m, x, 2)?;
        }
        m.enter("decoder.");
        let h = m.scaled_norm(x, "final_layer_norm.weight", self.scale)?;
        m.head(h)?;
        let modules = |index| ["k", "v"].map(|part| format!("decoder.block.{index}.layer.1.EncDecAttention.{part}"));
        stack.store_source(&mut m, &layers, modules)?;
        Ok(m.finish())
    }
}
