//! A GGUF file in transformers' terms, so that an architecture is written once for both formats.

mod configs;
mod keys;
mod names;

use std::sync::Arc;

pub use configs::config;
use keys::ROPE_DIVISORS;
use lockstep_gguf::Gguf;
pub use names::Naming;

use crate::{
    Error, Generation, Precision,
    checkpoint::{Checkpoint, Entry, Kind, Origin},
};

/// A file has one end-of-sequence id where a checkpoint has several. These end a turn in the usual templates.
const TURN_ENDS: [&str; 13] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    MESSAGE_END,
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    HARMONY_ENDS[0],
    HARMONY_ENDS[1],
];
/// A vocabulary with both is gpt-oss's. Its replies are several messages, so the end of one does not end the turn.
const HARMONY_ENDS: [&str; 2] = ["<|return|>", "<|call|>"];
const MESSAGE_END: &str = "<|end|>";

pub fn generation(file: &Gguf) -> Result<Generation, Error> {
    let tokens: Vec<String> = file.get("tokenizer.ggml.tokens")?.unwrap_or_default();
    let mut named = Vec::new();
    for role in ["eos", "eot", "eom"] {
        named
            .extend(file.get::<u64>(&format!("tokenizer.ggml.{role}_token_id"))?.and_then(|id| u32::try_from(id).ok()));
    }
    // Converters copy these as they find them, so one that is no number counts as absent.
    let number = |key| file.get::<f64>(&format!("general.sampling.{key}")).ok().flatten().map(|number| number as f32);
    Ok(Generation {
        forced_bos_token: None,
        eos_tokens: turn_ends(&tokens, named),
        temperature: number("temp"),
        top_k: number("top_k").map(|k| k as u32),
        top_p: number("top_p"),
        min_p: number("min_p"),
        repetition_penalty: number("penalty_repeat"),
    })
}

/// The usual ones in this vocabulary, and then those that the file has `named`.
fn turn_ends(tokens: &[String], named: Vec<u32>) -> Vec<u32> {
    let usual = (0..).zip(tokens).filter(|(_, token)| TURN_ENDS.contains(&token.as_str())).map(|(id, _)| id);
    let is_harmony = HARMONY_ENDS.iter().all(|end| tokens.iter().any(|token| token == end));
    let goes_on = |id: u32| is_harmony && tokens.get(id as usize).is_some_and(|token| token == MESSAGE_END);
    usual.chain(named).filter(|&id| !goes_on(id)).collect()
}

pub fn checkpoint(mut file: Gguf, precision: Precision) -> Result<Checkpoint, Error> {
    let (format, keys) = configs::format(&file)?;
    let (naming, ahead) = (Naming::of(format, &keys)?, keys.layers()?..keys.size("block_count")?);
    let tensors = std::mem::take(&mut file.tensors).into_iter().filter(|(name, _)| name != ROPE_DIVISORS);
    let entries = tensors.map(|(name, tensor)| {
        (name, Entry { kind: Kind::Usable(tensor.dtype), shape: tensor.shape, data: Arc::new(tensor.data) })
    });
    let mut checkpoint = Checkpoint::new(file.path(), Origin::Gguf(naming), entries.collect(), precision);
    checkpoint.ignore_layers(ahead);
    Ok(checkpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_message_ends_a_turn_but_for_gpt_oss() {
        let ends = |tokens: &[&str], named| turn_ends(&Vec::from_iter(tokens.iter().map(|&token| token.into())), named);
        assert_eq!(ends(&["a", "<|end|>", "<|call|>"], vec![0]), [1, 2, 0]);
        assert_eq!(ends(&["a", "<|end|>", "<|call|>", "<|return|>"], vec![1]), [2, 3]);
        assert_eq!(ends(&["<|turn>", "<turn|>", "<|tool_response>", "<tool_response|>"], vec![]), [1, 2]);
    }
}
