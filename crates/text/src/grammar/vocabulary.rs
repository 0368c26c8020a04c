//! A model's tokens as llguidance sees them.

use std::sync::Arc;

use llguidance::{
    ParserFactory,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};

use crate::Tokenizer;

/// Forced text is not tokenized for the model, which picks among all spellings of it as it does anywhere else.
pub(super) fn factory(
    tokenizer: &Tokenizer,
    logits: usize,
    eos: &[u32],
    markers: &[u32],
) -> Result<ParserFactory, String> {
    const SPECIAL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
    let word = |id: u32| match tokenizer.token_bytes(id) {
        bytes if eos.contains(&id) || (tokenizer.is_special(id) && !markers.contains(&id)) => {
            [vec![SPECIAL], bytes].concat()
        }
        // No UTF-8 has this byte.
        bytes if bytes.contains(&SPECIAL) => Vec::new(),
        bytes => bytes,
    };
    // llguidance needs an end token, so a model that has none gets one past its last.
    let spare = logits as u32;
    let words: Vec<_> = (0..spare).map(word).chain([b"\xff<end>".to_vec()]).collect();
    let trie = TokTrie::from(&TokRxInfo::new(spare + 1, spare), &words);
    let trie = if eos.is_empty() { trie } else { trie.with_eos_tokens(eos) };
    let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&environment).map_err(|cause| cause.to_string())?;
    factory.quiet().limits_mut().verbose_errors = false;
    Ok(factory)
}
