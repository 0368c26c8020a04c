//! Granite 3: Llama, with or without experts, and with constants that multiply the embedding, the scores, each addition
//! to the residual stream, and the logits.
//!
//! The stream is kept divided by its multiplier, so that additions need none. Only norms read it, and they give the same
//! result once their epsilon is divided by the square.

use super::{Architecture, Read, llama::Llama};
use crate::{
    Error,
    blocks::{Builder, Built, FeedForward, Mixture},
    checkpoint::Checkpoint,
    config::Config,
};

struct Granite {
    llama: Llama,
    embedding_factor: f32,
    logit_factor: f32,
}

pub fn read(config: &Config) -> Read {
    scaled(Llama::read(config)?, config)
}

pub fn read_moe(config: &Config) -> Read {
    let modules = ["block_sparse_moe.router", "block_sparse_moe.experts"];
    let (mut llama, mixture) =
        (Llama::read(config)?, Mixture { modules, ..Mixture::read(config, "intermediate_size")? });
    llama.layers.iter_mut().for_each(|layer| layer.feed_forward = FeedForward::Sparse(mixture));
    scaled(llama, config)
}

fn scaled(mut llama: Llama, config: &Config) -> Read {
    let number = |key| Ok::<_, Error>(config.positive(key)?.unwrap_or(1.0));
    let (residual, scale) = (number("residual_multiplier")?, number("attention_multiplier")? as f32);
    llama.decoder.epsilon = (f64::from(llama.decoder.epsilon) / (residual * residual)) as f32;
    llama.layers.iter_mut().for_each(|layer| layer.attention.scale = scale);
    Ok(Box::new(Granite {
        llama,
        embedding_factor: (number("embedding_multiplier")? / residual) as f32,
        logit_factor: number("logits_scaling")?.recip() as f32,
    }))
}

impl Architecture for Granite {
    fn context(&self) -> usize {
        self.llama.context()
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let (mut m, x) = Builder::embed(checkpoint, self.llama.decoder)?;
        let x = m.graph.scale(x, self.embedding_factor);
        let x = self.llama.apply(&mut m, x)?;
        m.logits(x, self.logit_factor, None)
    }
}
