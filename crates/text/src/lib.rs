//! Internal to Lockstep, with no stable API: tokenizers, incremental decoding, stop strings and chat templates.
//!
//! Prompts get the bytes and the token ids that transformers gives them. Output text does not depend on how it was
//! split into tokens or chunks. Nothing here knows about models, devices or requests.

mod config;
mod decoder;
mod error;
mod stop;
mod template;
mod tokenizer;

pub use decoder::Decoder;
pub use error::Error;
pub use stop::{Scanned, StopMatcher};
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;
