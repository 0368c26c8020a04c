//! The parts of the first transformers, which encoders still have: a key head for each query head, an MLP with no gate,
//! and norms that take away the mean.

use lockstep_core::{Activation, CacheLayer, Heads, Rotary, Scoring, Sight, Tensor, Value};

use super::{Builder, Decoder, EMBEDDING, HEAD, MOST_LAYERS};
use crate::{Error, checkpoint::Checkpoint, config::Config};

/// One stack of such layers.
#[derive(Clone, Copy)]
pub struct Classic {
    pub sizes: Decoder,
    pub heads: Heads,
    /// Multiplies each score.
    pub scale: f32,
    /// Between the MLP's two products.
    pub inner: usize,
    /// See [`Graph::activate`](lockstep_core::Graph::activate).
    pub step: Activation,
    pub biased: bool,
}

/// What a config calls the sizes of a stack.
pub struct Keys<'a> {
    pub width: &'a str,
    pub layers: &'a str,
    pub heads: &'a str,
    pub inner: &'a str,
    pub activation: &'a str,
}

impl Keys<'_> {
    pub const USUAL: Self = Keys {
        width: "hidden_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        inner: "intermediate_size",
        activation: "hidden_act",
    };
}

/// The activation under `key`.
fn step_of(config: &Config, key: &str) -> Result<Activation, Error> {
    match config.required(key, Config::optional::<String>)?.as_str() {
        "relu" => Ok(Activation::Step),
        "gelu" => Ok(Activation::NormalStep),
        "gelu_new" | "gelu_pytorch_tanh" => Ok(Activation::TanhStep),
        other => Err(config.unsupported(format!("activation {other:?}"), "relu, gelu, gelu_new and gelu_pytorch_tanh")),
    }
}

/// The one table of an encoder-decoder, which may be stored under any of `names`. The decoder then finds it by the usual
/// one.
pub fn shared_table(checkpoint: &mut Checkpoint, names: [&str; 3], sizes: Decoder) -> Result<Tensor, Error> {
    let stored = names.into_iter().chain([HEAD]).find(|name| checkpoint.has(name)).unwrap_or(names[0]);
    checkpoint.rename(stored, EMBEDDING);
    names.iter().for_each(|name| checkpoint.drop_if_copy(name, EMBEDDING));
    checkpoint.peek(EMBEDDING, [sizes.vocabulary, sizes.width])
}

impl Classic {
    /// With biases, and with heads that divide the width among them unless `d_kv` says otherwise.
    pub fn read(config: &Config, keys: Keys<'_>) -> Result<Self, Error> {
        let (width, count) = (config.needed_size(keys.width)?, config.needed_size(keys.heads)?);
        let even = width.is_multiple_of(count).then_some(width / count);
        let uneven = || config.fault(format!("`{}` is not a multiple of `{}`", keys.width, keys.heads));
        let each = config.size("d_kv")?.or(even).ok_or_else(uneven)?;
        Ok(Classic {
            sizes: Decoder {
                vocabulary: config.size("vocab_size")?.unwrap_or(0),
                width,
                layers: config.required(keys.layers, |config, key| config.within(key, 1..=MOST_LAYERS))?,
                epsilon: config.required("layer_norm_eps", Config::positive)? as f32,
                tied: true,
            },
            heads: Heads::new(count, count, each, each),
            scale: 1.0 / (each as f32).sqrt(),
            inner: config.needed_size(keys.inner)?,
            step: step_of(config, keys.activation)?,
            biased: true,
        })
    }

    /// With nothing rotated and nothing added.
    pub fn scoring(&self, m: &mut Builder, sight: Sight) -> Scoring {
        Scoring { sight, ..Scoring::new(m.rotary(&Rotary::NONE), self.scale) }
    }

    /// Projections to all the heads, as one product.
    pub fn project<const N: usize>(&self, m: &mut Builder, h: Value, modules: [&str; N]) -> Result<Value, Error> {
        m.project(h, &modules.map(|module| (module, self.heads.keys_start())), self.biased)
    }

    /// `x` plus a projection of `h`.
    pub fn add(&self, m: &mut Builder, x: Value, h: Value, module: &str) -> Result<Value, Error> {
        let h = m.project(h, &[(module, self.sizes.width)], self.biased)?;
        Ok(m.graph.add(x, h)?)
    }

    /// `x` plus what the MLP makes of `h`.
    pub fn add_mlp(&self, m: &mut Builder, x: Value, h: Value, [up, down]: [&str; 2]) -> Result<Value, Error> {
        let h = m.project(h, &[(up, self.inner)], self.biased)?;
        let h = m.graph.activate(h, self.step)?;
        self.add(m, x, h, down)
    }

    /// An encoder's attention.
    pub fn attend(&self, m: &mut Builder, qkv: Value, scoring: Scoring) -> Result<Value, Error> {
        if let Some(layer) = m.reused {
            return Ok(m.graph.attend_over(qkv, layer, scoring)?);
        }
        let (mixed, layer) = m.graph.attend(qkv, self.heads, scoring)?;
        m.reused = Some(layer);
        Ok(mixed)
    }

    /// Ends a decoder with the pass that stores its source, in the layers of its own keys and values. `modules` names a
    /// layer's projections to those.
    pub fn store_source(
        &self,
        m: &mut Builder,
        layers: &[CacheLayer],
        modules: impl Fn(usize) -> [String; 2],
    ) -> Result<(), Error> {
        m.graph.begin_source();
        m.enter("");
        let (source, rotary) = (m.graph.given(0, self.sizes.width), m.rotary(&Rotary::NONE));
        for (index, &layer) in layers.iter().enumerate() {
            let [keys, values] = modules(index).map(|module| self.project(m, source, [&module]));
            m.graph.store([keys?, values?], layer, rotary)?;
        }
        Ok(())
    }
}

impl Builder<'_> {
    pub fn layer_norm(&mut self, input: Value, module: &str) -> Result<Value, Error> {
        let width = self.graph.width(input);
        let [gain, shift] = ["weight", "bias"].map(|part| self.vector(&format!("{module}.{part}"), width));
        Ok(self.graph.layer_norm(input, [gain?, shift?], self.decoder.epsilon)?)
    }

    /// The convolution that takes each patch of this many numbers to the encoder's width.
    pub fn embed_patches(&mut self, module: &str, numbers: usize) -> Result<Value, Error> {
        self.checkpoint.flatten(&self.name(&format!("{module}.weight")));
        let patches = self.graph.given(0, numbers);
        let linear = self.module(patches, module, self.decoder.width, true)?;
        self.product(patches, &[super::Linear::new(linear.matrix, linear.bias)])
    }
}
