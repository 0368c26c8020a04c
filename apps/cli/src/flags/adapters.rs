//! LoRA adapters.

use std::path::PathBuf;

use clap::Args;
use lockstep::{Engine, EngineBuilder};

use super::Given;
use crate::Error;

const DEFAULT_SLOTS: usize = 4;

#[derive(Args)]
#[command(next_help_heading = "Adapters")]
pub struct AdapterFlags {
    /// PEFT LoRA adapters, each a folder or a Hugging Face id. A server's clients choose one by NAME, as the model;
    /// other commands take one
    #[arg(long, value_name = "NAME=PATH", num_args = 1.., value_parser = parse_module)]
    pub lora_modules: Vec<(String, PathBuf)>,
    /// The most adapters that running requests can have among them; other requests wait [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    max_loras: Option<u16>,
    /// The greatest rank that an adapter may have [default: 64]
    #[arg(long, value_name = "N")]
    max_lora_rank: Option<usize>,
    /// vLLM's. It makes room for adapters, as having any does.
    #[arg(long, hide = true)]
    pub enable_lora: bool,
}

fn parse_module(text: &str) -> Result<(String, PathBuf), &'static str> {
    let module = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    module
        .map(|(name, path)| (name.into(), path.into()))
        .ok_or("write NAME=PATH, and put a model or a prompt before this flag")
}

impl AdapterFlags {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        let is_wanted = self.enable_lora || !self.lora_modules.is_empty();
        builder
            .given(is_wanted.then(|| self.max_loras.map_or(DEFAULT_SLOTS, usize::from)), EngineBuilder::max_loras)
            .given(self.max_lora_rank, EngineBuilder::max_lora_rank)
    }

    /// The adapter of a command that has no clients to choose.
    pub fn only(&self) -> Result<Option<&PathBuf>, Error> {
        match &self.lora_modules[..] {
            [_, _, ..] => Err(Error::Usage("only `lockstep serve` takes several --lora-modules; give one".into())),
            one => Ok(one.first().map(|(_, path)| path)),
        }
    }
}

pub fn adapted(engine: Engine, adapter: Option<&PathBuf>) -> Result<Engine, Error> {
    Ok(adapter.map(|path| engine.with_adapter(path)).transpose()?.unwrap_or(engine))
}
