//! The settings of a beam search, and the stop strings that end a beam.

use std::sync::Arc;

use lockstep_core::{
    TokenId,
    scheduler::{Beams, Stopping, Stops},
};
use lockstep_text::Tokenizer;

use super::Preparer;
use crate::{EarlyStopping, Error, output::Output, request::Options, sampling::check_range};

const MAX_BEAMS: usize = 32;

impl Preparer {
    /// Absent unless there are at least two.
    pub(super) fn beams(&self, options: &Options, choices: usize) -> Result<Option<Beams>, Error> {
        let length_penalty = options.search.length_penalty.unwrap_or(1.0);
        check_range("length_penalty", length_penalty, -10.0..=10.0)?;
        let Some(width) = options.search.width() else { return Ok(None) };
        let stopping = match options.search.early_stopping {
            EarlyStopping::WhenUnlikely => Stopping::WhenUnlikely,
            EarlyStopping::WhenFull => Stopping::WhenFull,
            EarlyStopping::Never => Stopping::WhenImpossible,
        };
        Err(Error::invalid(
            "num_beams",
            match width {
                _ if !(1..=MAX_BEAMS).contains(&width) => {
                    format!("num_beams is {width}, and must be from 1 to {MAX_BEAMS}")
                }
                _ if choices > width => format!("n is {choices}, but num_beams gives only {width} results"),
                _ if options.sampling.temperature.is_some_and(|temperature| temperature > 0.0) => {
                    "a search with num_beams does not sample; leave out the temperature, or make it 0".into()
                }
                _ if self.speculates => {
                    "num_beams does not go with speculation; load the model without --speculative".into()
                }
                _ if options.logits => "a search with num_beams reports no logits, and so has no receipt".into(),
                _ => return Ok(Some(Beams { width, length_penalty, stopping, forced: 0, stops: None })),
            },
        ))
    }

    /// For one prompt, whose reply would be read by `output`.
    pub(super) fn search(&self, beams: Beams, forced: usize, options: &Options, output: &Output) -> Beams {
        let last_bytes: Vec<u8> = options.stop.iter().filter_map(|stop| stop.bytes().next_back()).collect();
        let stops =
            || Arc::new(StopStrings { unread: output.clone(), last_bytes, tokenizer: self.tokenizer.clone() }) as _;
        Beams { forced, stops: (!options.stop.is_empty()).then(stops), ..beams }
    }
}

#[derive(Debug)]
struct StopStrings {
    unread: Output,
    /// Only a token with one of these can complete a stop string, so the others need no reading of the reply.
    last_bytes: Vec<u8>,
    tokenizer: Arc<Tokenizer>,
}

impl Stops for StopStrings {
    fn ends(&self, reply: &[TokenId], next: TokenId) -> bool {
        self.tokenizer.token_bytes(next.0).iter().any(|byte| self.last_bytes.contains(byte)) && {
            let mut output = self.unread.clone();
            reply.iter().chain([&next]).for_each(|&token| output.push(token, &drop));
            output.has_ended()
        }
    }
}
