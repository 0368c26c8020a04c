//! What a checkpoint says about generating: its stop tokens and its sampling defaults.

use std::path::Path;

use serde::Deserialize;

use crate::{Error, config::Config};

/// Sampling defaults from `generation_config.json`, where it has them.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the fields have transformers' names and meanings")]
pub struct Generation {
    /// Every end-of-sequence id in that file or in `config.json`.
    pub eos_tokens: Vec<u32>,
    /// The token that a translation model begins a reply with, unless another language is asked for.
    pub forced_bos_token: Option<u32>,
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum Ids {
    One(i64),
    Many(Vec<i64>),
}

/// Some checkpoints write -1 for none.
fn eos_tokens(config: &Config) -> Result<Vec<u32>, Error> {
    let ids = match config.optional("eos_token_id")? {
        None => vec![],
        Some(Ids::One(id)) => vec![id],
        Some(Ids::Many(ids)) => ids,
    };
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

impl Generation {
    pub(crate) fn read(folder: &Path, model: &Config) -> Result<Self, Error> {
        let mut ends = eos_tokens(model)?;
        ends.extend(model.section("text_config")?.as_ref().map(eos_tokens).transpose()?.into_iter().flatten());
        // Translations and summaries are not sampled unless their model says so.
        let samples = !model.flag("is_encoder_decoder")?;
        let forced_bos_token = model.optional("forced_bos_token_id")?;
        let Some(own) = Config::read_if_present(&folder.join("generation_config.json"))? else {
            let temperature = (!samples).then_some(0.0);
            return Ok(Generation { eos_tokens: ends, forced_bos_token, temperature, ..Generation::default() });
        };
        let greedy = !own.optional("do_sample")?.unwrap_or(samples);
        Ok(Generation {
            eos_tokens: [eos_tokens(&own)?, ends].concat(),
            forced_bos_token: own.optional("forced_bos_token_id")?.or(forced_bos_token),
            temperature: if greedy { Some(0.0) } else { own.optional("temperature")? },
            top_k: own.optional::<i64>("top_k")?.map(|k| k.try_into().unwrap_or(0)),
            top_p: own.optional("top_p")?,
            min_p: own.optional("min_p")?,
            repetition_penalty: own.optional("repetition_penalty")?,
        })
    }
}
