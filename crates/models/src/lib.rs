//! Internal to Lockstep: checkpoint readers, and one short file for each architecture. Nothing here names a backend.

mod architectures;
mod checkpoint;
mod config;
mod error;
mod generation;
mod mapped;
mod random;
mod rope;
#[cfg(test)]
mod tests;

use std::path::Path;

use checkpoint::Checkpoint;
use config::Config;
pub use error::Error;
pub use generation::Generation;
use lockstep_core::Graph;
pub use random::PREFIX as RANDOM_PREFIX;

/// A checkpoint, ready to lower. Its weights are mapped and not yet read.
#[derive(Debug)]
pub struct Model {
    /// From tokens to logits.
    pub graph: Graph,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// How its authors suggest generating from it.
    pub generation: Generation,
}

impl Model {
    /// Opens a folder in transformers' format.
    pub fn open(folder: &Path) -> Result<Model, Error> {
        let config = Config::read(&folder.join(config::FILE))?;
        let architecture = architectures::find(&config)?;
        let mut checkpoint = Checkpoint::open(folder)?;
        let graph = architecture.graph(&mut checkpoint)?;
        checkpoint.finish()?;
        Ok(Model { graph, context: architecture.context(), generation: Generation::read(folder, &config)? })
    }

    /// Makes a model with a built-in shape and seeded random weights, by a name such as `random:tiny`.
    pub fn random(name: &str) -> Result<Model, Error> {
        let architecture = architectures::find(&random::config(name)?)?;
        let graph = architecture.graph(&mut Checkpoint::random())?;
        Ok(Model { graph, context: architecture.context(), generation: Generation::default() })
    }

    /// Says whether the model is supported, from its `config.json` alone, so that no weights need be downloaded.
    pub fn vet(folder: &Path) -> Result<(), Error> {
        architectures::find(&Config::read(&folder.join(config::FILE))?).map(drop)
    }
}
