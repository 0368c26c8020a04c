//! Grouped-query attention, with the options that most families choose among.

use lockstep_core::{CacheLayer, Heads, Scoring, Value};

use super::{Builder, Linear};
use crate::{Error, config::Config, rope::Rope};

#[derive(Clone)]
pub struct Attention {
    pub heads: Heads,
    pub rope: Rope,
    /// Multiplies each score.
    pub scale: f32,
    /// Whether queries, keys and values have biases.
    pub biased: bool,
    pub output_biased: bool,
    /// Whether each query and key head goes through a norm.
    pub normed: bool,
    /// See [`Scoring::sinks`].
    pub sinks: bool,
}

impl Attention {
    /// Over the whole context, with no norms. `rope` is one of the readers in [`crate::rope`].
    pub fn read(config: &Config, rope: fn(&Config, usize) -> Result<Rope, Error>) -> Result<Self, Error> {
        let queries = config.needed_size("num_attention_heads")?;
        let width = config.size("head_dim")?.unwrap_or(config.needed_size("hidden_size")? / queries);
        if !(1..=Heads::MAX_VALUE_WIDTH).contains(&width) {
            let supported = format!("widths from 2 to {}", Heads::MAX_VALUE_WIDTH);
            return Err(config.unsupported(format!("a head that is {width} wide"), supported));
        }
        config.allow_only("is_causal", &[true.into()])?;
        config.allow_only("attn_logit_softcapping", &[None::<f64>.into()])?;
        let biased = config.flag("attention_bias")?;
        Ok(Attention {
            heads: Heads::new(queries, config.size("num_key_value_heads")?.unwrap_or(queries), width, width),
            rope: rope(config, width)?,
            scale: 1.0 / (width as f32).sqrt(),
            biased,
            // Only a GGUF file has this key.
            output_biased: config.optional("attention_output_bias")?.unwrap_or(biased),
            normed: false,
            sinks: false,
        })
    }

    pub fn within(&self, window: Option<usize>) -> Self {
        Attention { heads: Heads { window, ..self.heads }, ..self.clone() }
    }

    /// The whole block. The methods below are its steps.
    pub fn apply(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        let Heads { queries, kv, .. } = self.heads;
        let modules = [self.module(m, h, "q", queries)?, self.module(m, h, "k", kv)?, self.module(m, h, "v", kv)?];
        let mut qkv = m.product(h, &modules)?;
        if self.normed {
            let gains = [(self.gains(m, "q")?, queries), (self.gains(m, "k")?, kv)];
            qkv = m.head_norm(qkv, &gains, m.decoder.epsilon)?;
        }
        let (h, _) = self.attend(m, qkv)?;
        self.output(m, h)
    }

    /// The projection to as many `heads` of `q`, `k` or `v`.
    pub fn module(&self, m: &mut Builder, h: Value, letter: &str, heads: usize) -> Result<Linear, Error> {
        m.module(h, &format!("self_attn.{letter}_proj"), heads * self.heads.key_width, self.biased)
    }

    /// The gains of a head of `q` or `k`.
    pub fn gains(&self, m: &mut Builder, letter: &str) -> Result<Vec<f32>, Error> {
        m.gains(&format!("self_attn.{letter}_norm.weight"), self.heads.key_width)
    }

    pub fn scoring(&self, m: &mut Builder) -> Result<Scoring, Error> {
        let sinks = self.sinks.then(|| m.vector("self_attn.sinks", self.heads.queries)).transpose()?;
        Ok(Scoring { sinks, ..Scoring::new(m.rotary(&self.rope.rotary), self.scale) })
    }

    pub fn attend(&self, m: &mut Builder, qkv: Value) -> Result<(Value, CacheLayer), Error> {
        let scoring = self.scoring(m)?;
        Ok(m.graph.attend(qkv, Heads { skips_first: m.is_in_head(), ..self.heads }, scoring)?)
    }

    pub fn output(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        m.project(h, &[("self_attn.o_proj", m.decoder.width)], self.output_biased)
    }
}
