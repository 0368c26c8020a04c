//! Tests of the public API. The answers in `../fixtures` come from transformers, through `scripts/fixtures/text.py`.

mod channels;
mod chat;
mod decoder;
mod gemma;
mod gguf;
mod grammar;
mod languages;
mod reply;
mod stop;
mod support;
mod template;
mod tokenizer;

use lockstep_text::{ChatTemplate, Decoder, Error, StopMatcher, Tokenizer};

#[test]
fn every_type_can_be_shared_between_threads() {
    fn check<T: Send + Sync + 'static>() {}
    check::<(ChatTemplate, Decoder, Error, StopMatcher, Tokenizer)>();
}
