//! Where guesses at a reply's next tokens come from.

use std::{ops::RangeInclusive, path::PathBuf};

use clap::Args;
use lockstep::{EngineBuilder, Speculative};

use super::Given;

#[derive(Args)]
#[command(next_help_heading = "Speculation (none of these changes a reply's tokens)")]
pub struct SpeculationFlags {
    /// Guess several tokens and check them in one step: ngram (from the text so far), draft (a smaller model), self
    /// (this model less some layers) or mtp (the checkpoint's own head)
    #[arg(long, value_name = "METHOD")]
    speculative: Option<Speculative>,
    /// A smaller model with the same tokenizer; implies --speculative draft
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<PathBuf>,
    /// Guesses for each step, from 1 to 32 [default: as many as pay, down to none]
    #[arg(long, value_name = "N")]
    num_speculative_tokens: Option<usize>,
    /// The layers that --speculative self skips, counted from 0, such as 4,6,10-14 [default: every other one in the
    /// middle]
    #[arg(long, value_name = "LAYERS", value_delimiter = ',', value_parser = parse_layers)]
    draft_skip_layers: Option<Vec<RangeInclusive<u16>>>,
}

fn parse_layers(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let layers = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    layers.filter(|layers| !layers.is_empty()).ok_or("write a layer such as 4, or a rising range such as 10-14")
}

impl SpeculationFlags {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        let skipped = self.draft_skip_layers.clone().map(|ranges| ranges.into_iter().flatten().map(usize::from));
        builder
            .given(self.speculative, EngineBuilder::speculative)
            .given(self.draft_model.as_ref(), EngineBuilder::draft_model)
            .given(self.num_speculative_tokens, EngineBuilder::num_speculative_tokens)
            .given(skipped, EngineBuilder::draft_skip_layers)
    }
}
