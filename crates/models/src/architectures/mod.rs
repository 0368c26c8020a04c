//! The supported architectures. Adding one takes a file here and a row in [`ARCHITECTURES`].

mod bert;
mod deepseek_v3;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod idefics3;
mod llama;
mod m2m_100;
mod mistral;
mod qwen;
mod qwen3_5;
mod qwen3_5_vision;
mod smollm3;
mod t5;

use serde_json::json;

use crate::{Error, Intake, blocks::Built, checkpoint::Checkpoint, config::Config, fp8, intake::Processor};

/// A checked config.
pub trait Architecture {
    /// The longest sequence that the model was made for.
    fn context(&self) -> usize;

    /// The model from tokens to logits, taking its weights from `checkpoint`.
    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error>;

    /// What it reads, and any encoder that comes before the graph. It is called first.
    fn encoder(&self, _checkpoint: &mut Checkpoint) -> Encoded {
        Ok((None, Intake::Text))
    }

    /// Whether it continues a text.
    fn continues_text(&self) -> bool {
        true
    }
}

/// A text model, and the config of the whole that it is part of.
struct Seeing {
    text: Box<dyn Architecture>,
    tower: Tower,
    tensor: &'static str,
    config: Config,
}

impl Architecture for Seeing {
    fn context(&self) -> usize {
        self.text.context()
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        self.text.graph(checkpoint)
    }

    /// A folder that lacks the tower, or does not say how images are prepared, has a text model and no more.
    fn encoder(&self, checkpoint: &mut Checkpoint) -> Encoded {
        let is_there = checkpoint.wanted.tower && checkpoint.has(self.tensor);
        match is_there.then(|| Processor::read(&checkpoint.path)).transpose()?.flatten() {
            Some(processor) => (self.tower)(&self.config, &processor, checkpoint),
            None => Ok((None, Intake::Text)),
        }
    }
}

type Read = Result<Box<dyn Architecture>, Error>;
type Encoded = Result<(Option<Built>, Intake), Error>;
type Tower = fn(&Config, &Processor, &mut Checkpoint) -> Encoded;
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
    (&["idefics3", "smolvlm"], llama::read),
    (&["t5"], t5::read),
    (&["m2m_100"], m2m_100::read),
    (&["bert"], bert::read),
];

/// The multimodal models whose images are read, each with one of its tower's tensors.
const TOWERS: &[(&[&str], Tower, &str)] = &[
    (&["idefics3", "smolvlm"], idefics3::tower, "vision_model.post_layernorm.weight"),
    (&["qwen3_5", "qwen3_5_moe"], qwen3_5_vision::tower, "visual.pos_embed.weight"),
];

pub fn find(config: &Config) -> Read {
    let model_type: String = config.required("model_type", Config::optional)?;
    let read = reader(config, &model_type)?;
    fp8::block(config)?;
    let Some(mut text) = config.section("text_config")? else { return read(config) };
    if config.flag("tie_word_embeddings")? {
        text = text.with(json!({"tie_word_embeddings": true}));
    }
    let text = text.optional::<String>("model_type")?.map_or(Ok(read), |own| reader(config, &own))?(&text)?;
    Ok(match TOWERS.iter().find(|(names, ..)| names.contains(&&*model_type)) {
        Some(&(_, tower, tensor)) => Box::new(Seeing { text, tower, tensor, config: config.clone() }),
        None => text,
    })
}

fn reader(config: &Config, model_type: &str) -> Result<Reader, Error> {
    ARCHITECTURES.iter().find(|(names, _)| names.contains(&model_type)).map(|(_, read)| *read).ok_or_else(|| {
        let names: Vec<&str> = ARCHITECTURES.iter().flat_map(|(names, _)| *names).copied().collect();
        config.unsupported(format!("architecture {model_type:?}"), names.join(", "))
    })
}
