//! Speculative decoding: what the user asked for, and the drafter that comes of it.

use std::{fmt, path::PathBuf, str::FromStr};

use lockstep_core::scheduler::MAX_DRAFT;
use lockstep_models::{Intake, Model};

use crate::Error;

/// Where guesses at a reply's next tokens come from. None of them changes a reply. It parses from, and prints as,
/// `ngram`, `draft`, `self` or `mtp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Speculative {
    /// What followed the same few tokens earlier in the prompt or the reply.
    Ngram,
    /// A smaller [model](crate::EngineBuilder::draft_model) with the same tokenizer.
    Draft,
    /// The model itself, with some layers [skipped](crate::EngineBuilder::draft_skip_layers).
    SkipLayers,
    /// The checkpoint's own head for multi-token prediction.
    Mtp,
}

const NAMES: [(&str, Speculative); 4] = [
    ("ngram", Speculative::Ngram),
    ("draft", Speculative::Draft),
    ("self", Speculative::SkipLayers),
    ("mtp", Speculative::Mtp),
];

impl FromStr for Speculative {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = NAMES.into_iter().find(|(name, _)| *name == text).map(|(_, method)| method);
        known.ok_or_else(|| {
            Error::settings(format!("{text:?} is not a way to speculate; use ngram, draft, self or mtp"))
        })
    }
}

impl fmt::Display for Speculative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.into_iter().find(|(_, method)| method == self).map_or("", |(name, _)| name))
    }
}

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub method: Option<Speculative>,
    pub model: Option<PathBuf>,
    pub tokens: Option<usize>,
    pub skipped: Option<Vec<usize>>,
}

impl Wanted {
    /// A setting that only one method has asks for that method.
    pub fn method(&self) -> Option<Speculative> {
        self.method
            .or(self.model.as_ref().map(|_| Speculative::Draft))
            .or(self.skipped.as_ref().map(|_| Speculative::SkipLayers))
    }

    pub fn check(&self) -> Result<(), Error> {
        let method = self.method();
        Err(Error::settings(match self.tokens {
            Some(tokens) if !(1..=MAX_DRAFT).contains(&tokens) => {
                format!("--num-speculative-tokens is {tokens}, and must be from 1 to {MAX_DRAFT}")
            }
            Some(_) if method.is_none() => "--num-speculative-tokens needs --speculative".into(),
            _ if method == Some(Speculative::Draft) && self.model.is_none() => {
                "--speculative draft needs --draft-model".into()
            }
            _ if method != Some(Speculative::Draft) && self.model.is_some() => {
                "--draft-model is only for --speculative draft".into()
            }
            _ if method != Some(Speculative::SkipLayers) && self.skipped.is_some() => {
                "--draft-skip-layers is only for --speculative self".into()
            }
            _ => return Ok(()),
        }))
    }

    /// Gives the model its drafting pass, if it is to draft by skipping layers. By default those are every other one,
    /// but for the first and the last few, which matter most.
    pub fn prepare(&self, model: &mut Model) -> Result<(), Error> {
        if self.method().is_some() && matches!(model.intake, Intake::Source(_) | Intake::Embedding(_)) {
            return Err(Error::settings(
                "--speculative is not for an encoder-decoder or an embedding model; leave it out",
            ));
        }
        if self.method() != Some(Speculative::SkipLayers) {
            return Ok(());
        }
        let count = model.layers.len();
        let usual = || (count.div_ceil(8).min(count - 1)..count - count / 8).step_by(2).collect();
        let skipped: Vec<usize> = self.skipped.clone().unwrap_or_else(usual);
        if let Some(layer) = skipped.iter().find(|&&layer| layer >= count) {
            let last = count - 1;
            return Err(Error::settings(format!(
                "--draft-skip-layers has {layer}, but the model's layers are 0 to {last}"
            )));
        }
        if skipped.is_empty() {
            return Err(Error::settings("--draft-skip-layers has no layers"));
        }
        let layers = model.layers.iter().enumerate().filter(|(index, _)| skipped.contains(index));
        model.graph.draft_by_skipping(layers.map(|(_, &layer)| layer).collect());
        Ok(())
    }
}
