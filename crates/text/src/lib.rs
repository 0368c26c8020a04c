//! Internal to Lockstep, with no stable API: tokenizers, chat templates, grammars, and the way back from tokens to
//! text, thinking and tool calls.
//!
//! Prompts get the bytes and the token ids that transformers gives them. Output does not depend on how it was split
//! into tokens or chunks. Nothing here knows about models, devices or requests.

mod chat;
mod config;
mod decoder;
mod error;
mod gguf;
mod grammar;
mod reply;
mod stop;
mod template;
mod tokenizer;

pub use chat::{CallFormat, Chat, Dialect, IMAGE_MARK, ThinkingTags, Tool, VIDEO_MARK};
pub use decoder::Decoder;
pub use error::Error;
pub use grammar::{CallRules, Format, Grammar, Grammars, Matcher};
pub use reply::{Part, ReplyParser, Start};
pub use stop::{Scanned, StopMatcher};
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;

/// The tokenizer and the chat template of a folder in transformers' format, or of a GGUF file.
pub fn open(path: &std::path::Path) -> Result<(Tokenizer, Option<ChatTemplate>), Error> {
    if path.is_dir() { Ok((Tokenizer::from_dir(path)?, ChatTemplate::from_dir(path)?)) } else { gguf::open(path) }
}
