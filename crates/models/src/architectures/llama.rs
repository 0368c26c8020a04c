//! Llama 1 to 3, and the models that share their shape, such as SmolLM2 and TinyLlama.

use lockstep_core::{Activation, Graph, Heads};

use super::{Architecture, builder::Builder};
use crate::{Error, checkpoint::Checkpoint, config::Config, rope};

struct Llama {
    vocabulary: usize,
    width: usize,
    mlp_width: usize,
    layers: usize,
    heads: Heads,
    rope: rope::Rope,
    epsilon: f32,
    attention_bias: bool,
    output_bias: bool,
    mlp_bias: bool,
    tied: bool,
}

pub fn read(config: &Config) -> Result<Box<dyn Architecture>, Error> {
    if let Some(other) = config.optional::<String>("hidden_act")?.filter(|name| name != "silu" && name != "swish") {
        return Err(config.unsupported(format!("activation {other:?}"), "silu"));
    }
    let size = |key| config.required(key, Config::size);
    let (width, queries) = (size("hidden_size")?, size("num_attention_heads")?);
    let head_width = config.size("head_dim")?.unwrap_or(width / queries);
    let kv = config.size("num_key_value_heads")?.unwrap_or(queries);
    Ok(Box::new(Llama {
        vocabulary: size("vocab_size")?,
        width,
        mlp_width: size("intermediate_size")?,
        layers: size("num_hidden_layers")?,
        heads: Heads::new(queries, kv, head_width, head_width),
        rope: rope::read(config, head_width)?,
        epsilon: config.positive("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        attention_bias: config.flag("attention_bias")?,
        // Only a GGUF file can have the one without the other.
        output_bias: config.optional("attention_output_bias")?.unwrap_or(config.flag("attention_bias")?),
        mlp_bias: config.flag("mlp_bias")?,
        tied: config.flag("tie_word_embeddings")?,
    }))
}

impl Architecture for Llama {
    fn context(&self) -> usize {
        self.rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Graph, Error> {
        let Llama { width, mlp_width, heads, epsilon, attention_bias, mlp_bias, .. } = *self;
        let (queries, kv) = (heads.queries * heads.key_width, heads.kv * heads.key_width);
        let mut m = Builder::new(checkpoint);
        let rotary = m.graph.rotary(self.rope.rotary.clone());
        let (embedding, head) = m.embedding_and_head(self.vocabulary, width, self.tied)?;

        let mut x = m.graph.embed(embedding);
        for layer in 0..self.layers {
            m.prefix = format!("model.layers.{layer}.");
            let h = m.norm(x, "input_layernorm", epsilon)?;
            let qkv = [("self_attn.q_proj", queries), ("self_attn.k_proj", kv), ("self_attn.v_proj", kv)];
            let h = m.project(h, &qkv, attention_bias)?;
            let h = m.graph.attention(h, heads, rotary, 1.0 / (heads.key_width as f32).sqrt())?;
            let h = m.project(h, &[("self_attn.o_proj", width)], self.output_bias)?;
            x = m.graph.add(x, h)?;

            let h = m.norm(x, "post_attention_layernorm", epsilon)?;
            let h = m.project(h, &[("mlp.gate_proj", mlp_width), ("mlp.up_proj", mlp_width)], mlp_bias)?;
            let h = m.graph.gate(h, Activation::Silu)?;
            let h = m.project(h, &[("mlp.down_proj", width)], mlp_bias)?;
            x = m.graph.add(x, h)?;
        }
        m.prefix = "model.".into();
        let h = m.norm(x, "norm", epsilon)?;
        m.graph.linear(h, head, None)?;
        Ok(m.graph)
    }
}
