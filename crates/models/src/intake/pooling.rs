//! From a row for each token to one vector, as the checkpoint's files for sentence-transformers say.

use std::{fs, io, path::Path};

use lockstep_core::Row;
use serde::Deserialize;
use serde_json::json;

use super::Words;
use crate::{Error, config::Config};

const SUPPORTED: &str = "a Transformer, then one Pooling in 1_Pooling, and then perhaps a Normalize";
/// Each mode, with its name and the flag that older files have for it.
const MODES: [(Mode, &str, &str); 5] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

/// How an embedding model is asked.
#[derive(Clone, Debug)]
pub struct Embedder {
    /// Its embeddings.
    pub words: Words,
    /// The most tokens in a text.
    pub longest: usize,
    /// Whether a text is put in lower case before its tokenizer sees it.
    pub lower_case: bool,
    /// What is made of its output.
    pub pooling: Pooling,
}

/// A way from many rows to one.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    mode: Mode,
    normalises: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    First,
    Mean,
    Max,
    RootMean,
    Last,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    r#type: String,
}

impl Embedder {
    /// A model with none of those files gets the mean, as it does there.
    pub(crate) fn read(folder: &Path, words: Words, positions: usize) -> Result<Self, Error> {
        let [own, tokenizer] = ["sentence_bert_config.json", "tokenizer_config.json"]
            .map(|file| Config::read_if_present(&folder.join(file)));
        let (own, tokenizer) = (own?, tokenizer?);
        if let Some(config) = Config::read_if_present(&folder.join("config_sentence_transformers.json"))? {
            let (name, prompts) = (config.optional::<String>("default_prompt_name")?, config.section("prompts")?);
            name.zip(prompts).map_or(Ok(()), |(name, prompts)| prompts.allow_only(&name, &[json!("")]))?;
        }
        let number = |config: &Option<Config>, key| {
            config.as_ref().map(|config| config.positive(key)).transpose().map(Option::flatten)
        };
        let stated = number(&own, "max_seq_length")?.or(number(&tokenizer, "model_max_length")?);
        let longest = stated.map_or(positions, |tokens| (tokens as usize).clamp(1, positions));
        let lower_case = own.map_or(Ok(false), |own| own.flag("do_lower_case"))?;
        Ok(Embedder { words, longest, lower_case, pooling: Pooling::read(folder)? })
    }
}

impl Pooling {
    fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("modules.json");
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Ok(Pooling { mode: Mode::Mean, normalises: false });
            }
            read => read.map_err(|cause| Error::opening(&path, cause))?,
        };
        let invalid =
            |cause| Error::Config { path: path.clone(), fault: format!("it is not a list of modules ({cause})") };
        let modules: Vec<Module> = serde_json::from_slice(&bytes).map_err(invalid)?;
        let classes: Vec<_> = modules.iter().filter_map(|module| module.r#type.rsplit('.').next()).collect();
        let normalises = match classes[..] {
            ["Transformer", "Pooling", ref rest @ ..]
                if modules[1].path == "1_Pooling" && matches!(rest, [] | ["Normalize"]) =>
            {
                !rest.is_empty()
            }
            _ => {
                return Err(Error::Unsupported {
                    path,
                    what: format!("the list {classes:?}"),
                    supported: SUPPORTED.into(),
                });
            }
        };
        let config = Config::read(&folder.join("1_Pooling/config.json"))?;
        config.allow_only("pooling_mode", &MODES.map(|(_, name, _)| json!(name)))?;
        config.allow_only("pooling_mode_weightedmean_tokens", &[json!(false)])?;
        let (named, mut modes) = (config.optional::<String>("pooling_mode")?, Vec::new());
        for (mode, name, flag) in MODES {
            modes.extend(named.as_ref().map_or(config.flag(flag)?, |named| named == name).then_some(mode));
        }
        match modes[..] {
            [mode] => Ok(Pooling { mode, normalises }),
            _ => Err(config.unsupported(format!("pooling in {} ways", modes.len()), "one at a time")),
        }
    }

    /// There is at least one row. Sums run in order, in double precision.
    pub fn apply(&self, rows: &[Row]) -> Vec<f32> {
        let count = rows.len() as f64;
        let column = |index: usize| {
            let numbers = rows.iter().map(|row| f64::from(row[index]));
            match self.mode {
                Mode::First => rows[0][index].into(),
                Mode::Last => rows[rows.len() - 1][index].into(),
                Mode::Max => numbers.fold(f64::MIN, f64::max),
                Mode::Mean => numbers.sum::<f64>() / count,
                Mode::RootMean => numbers.sum::<f64>() / count.sqrt(),
            }
        };
        let pooled: Vec<f64> = (0..rows[0].len()).map(column).collect();
        let length = if self.normalises { pooled.iter().map(|x| x * x).sum::<f64>().sqrt().max(1e-12) } else { 1.0 };
        pooled.into_iter().map(|number| (number / length) as f32).collect()
    }

    pub(super) fn hash_into(&self, hasher: &mut blake3::Hasher) {
        hasher.update(&[self.mode as u8, self.normalises.into()]);
    }
}
