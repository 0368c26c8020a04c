//! What every config says of the model as a whole.

use lockstep_core::Activation;

use crate::{Error, config::Config};

/// Several times the deepest model. It bounds what is allocated before any weights have been seen.
pub const MOST_LAYERS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Decoder {
    pub vocabulary: usize,
    pub width: usize,
    pub layers: usize,
    /// Of every norm.
    pub epsilon: f32,
    /// Whether the head may be the embedding.
    pub tied: bool,
}

impl Decoder {
    /// `activation` is the one that the architecture's MLPs have.
    pub fn read(config: &Config, activation: Activation) -> Result<Self, Error> {
        let (key, names) = match activation {
            Activation::Gelu => ("hidden_activation", ["gelu_pytorch_tanh", "gelu_new"]),
            _ => ("hidden_act", ["silu", "swish"]),
        };
        if let Some(other) = config.optional::<String>(key)?.filter(|name| !names.contains(&name.as_str())) {
            return Err(config.unsupported(format!("activation {other:?}"), names[0]));
        }
        Ok(Decoder {
            vocabulary: config.needed_size("vocab_size")?,
            width: config.needed_size("hidden_size")?,
            layers: config.required("num_hidden_layers", |config, key| config.within(key, 1..=MOST_LAYERS))?,
            epsilon: config.positive("rms_norm_eps")?.unwrap_or(1e-6) as f32,
            tied: config.flag("tie_word_embeddings")?,
        })
    }

    /// For each layer, whether `layer_types` makes it of this `kind` and not full attention. With no such list,
    /// `otherwise` says.
    pub fn layers_of(
        &self,
        config: &Config,
        kind: &str,
        otherwise: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>, Error> {
        let Some(types) = self.list::<String>(config, "layer_types")? else {
            return Ok((0..self.layers).map(otherwise).collect());
        };
        match types.iter().find(|&given| given != kind && given != "full_attention") {
            Some(other) => {
                Err(config.unsupported(format!("layer type {other:?}"), format!("full_attention and {kind}")))
            }
            None => Ok(types.iter().map(|given| given == kind).collect()),
        }
    }

    /// The same for layers with a sliding window, as the window of each.
    pub fn windows(&self, config: &Config, otherwise: impl Fn(usize) -> bool) -> Result<Vec<Option<usize>>, Error> {
        let window = |slides: bool| slides.then(|| config.needed_size("sliding_window")).transpose();
        self.layers_of(config, "sliding_attention", otherwise)?.into_iter().map(window).collect()
    }

    /// A list with an entry for each layer.
    pub fn list<T: serde::de::DeserializeOwned>(&self, config: &Config, key: &str) -> Result<Option<Vec<T>>, Error> {
        match config.optional::<Vec<T>>(key)? {
            Some(list) if list.len() != self.layers => {
                Err(config.fault(format!("`{key}` has {} entries for {} layers", list.len(), self.layers)))
            }
            list => Ok(list),
        }
    }
}
