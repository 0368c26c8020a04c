//! How tokens are chosen. Receipts store these fields under these names.

use clap::Args;
use lockstep::Sampling;
use serde::{Deserialize, Serialize};

#[derive(Args, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Sampling (the defaults come from the model's generation_config.json)")]
pub struct SamplingFlags {
    /// Divides the logits; 0 always takes the best token
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<u32>,
    /// Keep the fewest tokens that hold this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep tokens at least this likely, relative to the likeliest
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Above 1, makes tokens of the prompt and the reply less likely
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// Subtracted from the logit of each token already in the reply
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Subtracted from a token's logit for each time that it is in the reply
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
}

impl SamplingFlags {
    /// Every flag given, so that no model's defaults can come into it.
    pub fn all_of(sampling: Sampling) -> Self {
        SamplingFlags {
            temperature: sampling.temperature.or(Some(1.0)),
            top_k: sampling.top_k.or(Some(0)),
            top_p: sampling.top_p.or(Some(1.0)),
            min_p: sampling.min_p.or(Some(0.0)),
            repetition_penalty: sampling.repetition_penalty.or(Some(1.0)),
            presence_penalty: sampling.presence_penalty.or(Some(0.0)),
            frequency_penalty: sampling.frequency_penalty.or(Some(0.0)),
        }
    }

    pub fn sampling(&self) -> Sampling {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temperature;
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling.repetition_penalty = self.repetition_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling
    }
}
