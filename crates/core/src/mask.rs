//! The tokens that a grammar allows next.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::TokenId;

/// A set of tokens: token `t` is bit `t % 32` of word `t / 32`. It has a word for every 32 logits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask(pub Arc<[u32]>);

impl Mask {
    /// These tokens, out of `logits`.
    pub fn of(tokens: impl IntoIterator<Item = TokenId>, logits: usize) -> Self {
        let mut words = vec![0; logits.div_ceil(32)];
        tokens.into_iter().for_each(|token| words[token.index() / 32] |= 1 << (token.0 % 32));
        Mask(words.into())
    }

    /// Whether `token` is in the set.
    pub fn allows(&self, token: TokenId) -> bool {
        self.0[token.index() / 32] >> (token.0 % 32) & 1 != 0
    }

    /// How many tokens are.
    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }
}
