//! The pipeline for a model that has no tokenizer of its own.

use tokenizers::Tokenizer;
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::models::bpe::{BPE, Vocab};

/// No character is a token and nothing merges, so every text falls back on its bytes.
pub(super) fn pipeline(vocab_size: usize) -> tokenizers::Result<Tokenizer> {
    let token = |id| if id < 256 { format!("<0x{id:02X}>") } else { format!(" {id}") };
    let vocab: Vocab = (0..vocab_size.max(256) as u32).map(|id| (token(id), id)).collect();
    let mut tokenizer = Tokenizer::new(BPE::builder().vocab_and_merges(vocab, Vec::new()).byte_fallback(true).build()?);
    tokenizer.with_decoder(Some(ByteFallback::new()));
    Ok(tokenizer)
}
