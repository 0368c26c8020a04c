//! The supported architectures. Adding one takes a file here and a row in [`ARCHITECTURES`].

mod deepseek_v3;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod llama;
mod mistral;
mod qwen;
mod qwen3_5;
mod smollm3;

use serde_json::json;

use crate::{Error, blocks::Built, checkpoint::Checkpoint, config::Config, fp8};

/// A checked config.
pub trait Architecture {
    /// The longest sequence that the model was made for.
    fn context(&self) -> usize;

    /// The model from tokens to logits, taking its weights from `checkpoint`.
    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error>;
}

type Read = Result<Box<dyn Architecture>, Error>;
type Reader = fn(&Config) -> Read;

/// By `model_type`, with those of the multimodal models that have it for their text part.
const ARCHITECTURES: &[(&[&str], Reader)] = &[
    (&["llama"], llama::read),
    (&["mistral", "ministral", "mistral3"], mistral::read),
    (&["smollm3"], smollm3::read),
    (&["qwen2"], qwen::read_2),
    (&["qwen3"], qwen::read_3),
    (&["qwen3_moe"], qwen::read_3_moe),
    (&["qwen3_5", "qwen3_5_text"], qwen3_5::read),
    (&["qwen3_5_moe", "qwen3_5_moe_text"], qwen3_5::read_moe),
    (&["granite"], granite::read),
    (&["granitemoe"], granite::read_moe),
    (&["gemma3", "gemma3_text"], gemma3::read),
    (&["gemma4", "gemma4_text"], gemma4::read),
    (&["gemma4_unified", "gemma4_unified_text"], gemma4::read_unified),
    (&["deepseek_v3"], deepseek_v3::read),
    (&["gpt_oss"], gpt_oss::read),
];

pub fn find(config: &Config) -> Read {
    let read = reader(config, &config.required("model_type", Config::optional::<String>)?)?;
    fp8::block(config)?;
    let Some(mut text) = config.section("text_config")? else { return read(config) };
    if config.flag("tie_word_embeddings")? {
        text = text.with(json!({"tie_word_embeddings": true}));
    }
    text.optional::<String>("model_type")?.map_or(Ok(read), |own| reader(config, &own))?(&text)
}

fn reader(config: &Config, model_type: &str) -> Result<Reader, Error> {
    ARCHITECTURES.iter().find(|(names, _)| names.contains(&model_type)).map(|(_, read)| *read).ok_or_else(|| {
        let names: Vec<&str> = ARCHITECTURES.iter().flat_map(|(names, _)| *names).copied().collect();
        config.unsupported(format!("architecture {model_type:?}"), names.join(", "))
    })
}
