//! Llama 1 to 3, and the models that share their shape, such as SmolLM2 and TinyLlama.
//!
//! Most other families are described as changes to Llama's layers, and their files make those changes to this.

use lockstep_core::{Activation, Value};

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Attention, Builder, Built, Decoder, FeedForward, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope,
};

pub struct Llama {
    pub decoder: Decoder,
    pub layers: Vec<Layer>,
}

#[derive(Clone)]
pub struct Layer {
    pub attention: Attention,
    pub feed_forward: FeedForward,
}

pub fn read(config: &Config) -> Read {
    Ok(Box::new(Llama::read(config)?))
}

impl Llama {
    pub fn read(config: &Config) -> Result<Self, Error> {
        let decoder = Decoder::read(config, Activation::Silu)?;
        let mlp = Mlp { biased: config.flag("mlp_bias")?, ..Mlp::read(config, "intermediate_size")? };
        let layer = Layer { attention: Attention::read(config, rope::read)?, feed_forward: FeedForward::Dense(mlp) };
        Ok(Llama { decoder, layers: vec![layer; decoder.layers] })
    }

    /// Gives a sliding window to the layers that `layer_types` names, or else to those that `otherwise` does.
    pub fn slide(&mut self, config: &Config, otherwise: impl Fn(usize) -> bool) -> Result<(), Error> {
        for (layer, window) in self.layers.iter_mut().zip(self.decoder.windows(config, otherwise)?) {
            layer.attention.heads.window = window;
        }
        Ok(())
    }

    /// All the layers.
    pub fn apply(&self, m: &mut Builder, mut x: Value) -> Result<Value, Error> {
        for (index, layer) in self.layers.iter().enumerate() {
            m.enter_layer(index, x);
            let h = m.norm(x, "input_layernorm")?;
            let h = layer.attention.apply(m, h)?;
            x = m.graph.add(x, h)?;

            let h = m.norm(x, "post_attention_layernorm")?;
            x = layer.feed_forward.add_to(m, h, x)?;
        }
        Ok(x)
    }
}

impl Architecture for Llama {
    fn context(&self) -> usize {
        self.layers[0].attention.rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let (mut m, x) = Builder::embed(checkpoint, self.decoder)?;
        let x = self.apply(&mut m, x)?;
        m.logits(x, 1.0, None)
    }
}
