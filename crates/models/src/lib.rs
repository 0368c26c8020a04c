//! Internal to Lockstep: checkpoint readers, and one short file for each architecture. Nothing here names a backend.

mod architectures;
mod blocks;
mod checkpoint;
mod config;
mod error;
mod fp8;
mod generation;
mod gguf;
mod intake;
mod peft;
mod precision;
mod random;
mod rope;
#[cfg(test)]
mod tests;
mod transformers;
mod views;

use std::path::Path;

use architectures::Architecture;
use blocks::Built;
use checkpoint::Checkpoint;
use config::Config;
pub use error::Error;
pub use generation::Generation;
pub use intake::{Embedder, Intake, Layout, Pooling, Source, Tile, Vision, Words};
use lockstep_core::{Graph, Value};
use lockstep_gguf::Gguf;
pub use peft::Targets;
pub use precision::{Precision, Rounding};
pub use random::PREFIX as RANDOM_PREFIX;

/// A checkpoint, ready to lower. Its weights are mapped and not yet read.
#[derive(Debug)]
pub struct Model {
    /// From tokens to logits, or for [`Intake::Embedding`] an encoder.
    pub graph: Graph,
    /// What comes before that for images and for a source.
    pub encoder: Option<Graph>,
    /// What it reads.
    pub intake: Intake,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// How its authors suggest generating from it.
    pub generation: Generation,
    /// The residual stream before and after each layer.
    pub layers: Vec<(Value, Value)>,
    /// What adapters may change.
    pub targets: Targets,
}

/// Which of a checkpoint's optional parts to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    /// Its head for multi-token prediction, as the graph's drafting pass. It must have one.
    pub head: bool,
    /// Its vision tower, if it has one.
    pub tower: bool,
}

impl Model {
    /// Opens a folder in transformers' format or a GGUF file, as it is stored.
    pub fn open(path: &Path) -> Result<Model, Error> {
        Model::open_at(path, Precision::default())
    }

    /// The same, with weights or a cache of fewer bits.
    pub fn open_at(path: &Path, precision: Precision) -> Result<Model, Error> {
        Model::open_parts(path, precision, Parts { head: false, tower: true })
    }

    /// The same, with just these parts.
    pub fn open_parts(path: &Path, precision: Precision, parts: Parts) -> Result<Model, Error> {
        let (architecture, mut checkpoint, generation) = if path.is_dir() {
            let config = Config::of_folder(path)?;
            (
                architectures::find(&config)?,
                transformers::checkpoint(path, &config, precision)?,
                Generation::read(path, &config)?,
            )
        } else {
            let file = Gguf::open(path)?;
            let (architecture, generation) = (architectures::find(&gguf::config(&file)?)?, gguf::generation(&file)?);
            (architecture, gguf::checkpoint(file, precision)?, generation)
        };
        checkpoint.wanted = parts;
        Model::build(&*architecture, checkpoint, generation)
    }

    /// Makes a model with a built-in shape and seeded random weights, by a name such as `random:tiny`.
    pub fn random(name: &str, precision: Precision) -> Result<Model, Error> {
        Model::build(
            &*architectures::find(&random::config(name)?)?,
            Checkpoint::random(precision),
            Generation::default(),
        )
    }

    /// Says whether the model is supported, and if so whether it continues a text, as a model with only an encoder or a source does not.
    /// Of a folder it needs only `config.json`, so no weights need be downloaded.
    pub fn vet(path: &Path) -> Result<bool, Error> {
        let config = if path.is_dir() { Config::of_folder(path)? } else { gguf::config(&Gguf::open(path)?)? };
        Ok(architectures::find(&config)?.continues_text())
    }

    /// That of its graph, with its encoder and what the host does before that mixed in.
    pub fn fingerprint(&self, threads: usize) -> String {
        let own = self.graph.fingerprint(threads);
        let (Some((arithmetic, _)), false) = (own.split_once('_'), matches!(self.intake, Intake::Text)) else {
            return own;
        };
        let (mut hasher, encoder) =
            (blake3::Hasher::new(), self.encoder.as_ref().map(|graph| graph.fingerprint(threads)));
        self.intake.hash_into(hasher.update(own.as_bytes()).update(encoder.unwrap_or_default().as_bytes()));
        format!("{arithmetic}_{}", &hasher.finalize().to_hex()[..32])
    }

    fn build(
        architecture: &dyn Architecture,
        mut checkpoint: Checkpoint,
        generation: Generation,
    ) -> Result<Model, Error> {
        let (encoder, intake) = architecture.encoder(&mut checkpoint)?;
        checkpoint.takes_images = matches!(intake, Intake::Images(_));
        let Built { graph, stream, mut targets, has_head } = architecture.graph(&mut checkpoint)?;
        let (encoder, encoder_targets) = encoder.map(|built| (built.graph, built.targets.sites)).unzip();
        targets.encoder_sites = encoder_targets;
        if checkpoint.wanted.head && !has_head {
            return Err(Error::NoHead { path: checkpoint.path });
        }
        checkpoint.finish()?;
        let layers = stream.array_windows().map(|&[input, output]| (input, output)).collect();
        Ok(Model { graph, encoder, intake, context: architecture.context(), generation, layers, targets })
    }
}
