//! Sampling settings, their defaults and their ranges.

use std::ops::RangeInclusive;

use lockstep_core::{Filters, TokenId, scheduler};

use crate::Error;

/// Dividing by less than this could overflow, and would pick the best token anyway.
const COLDEST: f32 = 1e-5;

/// How tokens are chosen.
///
/// A field left as `None` comes from the engine's [`default_sampling`](crate::EngineBuilder::default_sampling), then
/// from the checkpoint's `generation_config.json`, and otherwise has no effect. Penalties apply first, then
/// temperature, top-k, top-p and min-p.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. From 0, which always takes the best token, to 100.
    pub temperature: Option<f32>,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: Option<u32>,
    /// Keeps the fewest tokens that hold this share of the probability. From 0 to 1.
    pub top_p: Option<f32>,
    /// Keeps tokens at least this likely, relative to the likeliest. From 0 to 1.
    pub min_p: Option<f32>,
    /// Above 1, makes tokens of the prompt and the reply less likely. From 0.01 to 100.
    pub repetition_penalty: Option<f32>,
    /// Subtracted from the logit of each token already in the reply. From -2 to 2.
    pub presence_penalty: Option<f32>,
    /// Subtracted from a token's logit for each time that it is in the reply. From -2 to 2.
    pub frequency_penalty: Option<f32>,
}

pub(crate) fn check_range(field: &'static str, value: f32, range: RangeInclusive<f32>) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("{field} is {value}, and must be from {} to {}", range.start(), range.end())))
}

impl Sampling {
    pub(crate) fn or(self, fallback: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.or(fallback.temperature),
            top_k: self.top_k.or(fallback.top_k),
            top_p: self.top_p.or(fallback.top_p),
            min_p: self.min_p.or(fallback.min_p),
            repetition_penalty: self.repetition_penalty.or(fallback.repetition_penalty),
            presence_penalty: self.presence_penalty.or(fallback.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(fallback.frequency_penalty),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let ranges = [
            ("temperature", self.temperature, 0.0..=100.0),
            ("top_p", self.top_p, 0.0..=1.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("repetition_penalty", self.repetition_penalty, 0.01..=100.0),
            ("presence_penalty", self.presence_penalty, -2.0..=2.0),
            ("frequency_penalty", self.frequency_penalty, -2.0..=2.0),
        ];
        ranges
            .into_iter()
            .try_for_each(|(field, value, range)| value.map_or(Ok(()), |value| check_range(field, value, range)))
    }

    pub(crate) fn resolve(self, seed: u64, logit_bias: Vec<(TokenId, f32)>) -> scheduler::Sampling {
        let filters = Filters {
            temperature: self.temperature.unwrap_or(1.0),
            top_k: self.top_k.unwrap_or(0),
            top_p: self.top_p.unwrap_or(1.0),
            min_p: self.min_p.unwrap_or(0.0),
        };
        scheduler::Sampling {
            filters: (filters.temperature >= COLDEST && filters.top_k != 1).then_some(filters),
            seed,
            repetition_penalty: self.repetition_penalty.unwrap_or(1.0),
            presence_penalty: self.presence_penalty.unwrap_or(0.0),
            frequency_penalty: self.frequency_penalty.unwrap_or(0.0),
            logit_bias,
        }
    }
}
