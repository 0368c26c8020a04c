//! The supported architectures. Adding one takes a file here and a row in [`ARCHITECTURES`].

mod builder;
mod llama;

use lockstep_core::Graph;

use crate::{Error, checkpoint::Checkpoint, config::Config, fp8};

/// A checked config.
pub trait Architecture {
    /// The longest sequence that the model was made for.
    fn context(&self) -> usize;

    /// The model from tokens to logits, taking its weights from `checkpoint`.
    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Graph, Error>;
}

type Reader = fn(&Config) -> Result<Box<dyn Architecture>, Error>;

/// By `model_type`.
const ARCHITECTURES: &[(&str, Reader)] = &[("llama", llama::read)];

pub fn find(config: &Config) -> Result<Box<dyn Architecture>, Error> {
    let model_type: String = config.required("model_type", Config::optional)?;
    let Some((_, read)) = ARCHITECTURES.iter().find(|(name, _)| *name == model_type) else {
        let names: Vec<&str> = ARCHITECTURES.iter().map(|(name, _)| *name).collect();
        return Err(config.unsupported(format!("architecture {model_type:?}"), names.join(", ")));
    };
    fp8::block(config)?;
    read(config)
}
