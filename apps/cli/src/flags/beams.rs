//! Beam search.

use clap::Args;
use lockstep::{EarlyStopping, Request};

use super::Given;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Beam search")]
pub struct BeamFlags {
    /// Search for the likeliest reply with up to 32 beams, in place of sampling
    #[arg(long, value_name = "N")]
    pub num_beams: Option<usize>,
    /// Rank each result by its log-probability over its length to this power [default: 1]
    #[arg(long, value_name = "X", requires = "num_beams", allow_negative_numbers = true)]
    length_penalty: Option<f32>,
    /// Once there are as many results as beams, end at once (true), when a better one is unlikely (false), or only when
    /// it is impossible (never) [default: false]
    #[arg(long, value_name = "WHEN", requires = "num_beams")]
    early_stopping: Option<EarlyStopping>,
}

impl BeamFlags {
    pub fn is_search(&self) -> bool {
        self.num_beams.is_some_and(|beams| beams > 1)
    }

    pub fn apply(&self, request: Request) -> Request {
        request
            .given(self.num_beams, Request::num_beams)
            .given(self.length_penalty, Request::length_penalty)
            .given(self.early_stopping, Request::early_stopping)
    }
}
