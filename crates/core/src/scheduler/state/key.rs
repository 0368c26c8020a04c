//! Names for the contents of pages.
//!
//! A page's key hashes the key before it with its own tokens, so it stands for the whole prefix. The hash is
//! cryptographic, because a collision would give one request another's state.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{PAGE_TOKENS, SequenceId, TokenId, adapter::Adapter, scheduler::Input};

/// Stands for a prefix of whole pages, and for who may share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u8; blake3::OUT_LEN]);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..8]);
    }
}

impl Key {
    /// The root for all who give this salt.
    pub fn shared(salt: &str) -> Self {
        Key(blake3::derive_key("Lockstep shared prefix", salt.as_bytes()))
    }

    /// The same root, for those who also have this adapter.
    pub fn adapted(self, adapter: &Adapter) -> Self {
        Key(blake3::keyed_hash(&self.0, adapter.digest()).into())
    }

    /// What the encoder makes of an input, for those who share this root.
    pub fn encoded(self, input: &Input) -> Self {
        Key(blake3::Hasher::new_keyed(&self.0).update(b"encoded").update(&input.digest).finalize().into())
    }

    /// The root for one sequence and its forks.
    pub fn private(owner: SequenceId) -> Self {
        Key(blake3::derive_key("Lockstep private prefix", &owner.0.to_le_bytes()))
    }
}

/// The keys of one sequence's pages, worked out as they are first needed.
#[derive(Clone, Debug)]
pub(super) struct Chain {
    root: Key,
    /// Each is part of the key of the page where it begins.
    inputs: Arc<[Input]>,
    keys: Vec<Key>,
}

impl Chain {
    pub fn new(root: Key, inputs: Arc<[Input]>) -> Self {
        Chain { root, inputs, keys: Vec::new() }
    }

    /// `tokens` reach to the end of the page.
    pub fn key(&mut self, page: usize, tokens: &[TokenId]) -> Key {
        for next in self.keys.len()..=page {
            let words: [_; PAGE_TOKENS] = std::array::from_fn(|at| tokens[next * PAGE_TOKENS + at].0.to_le_bytes());
            let parent = self.keys.last().unwrap_or(&self.root);
            let mut key = Key(blake3::keyed_hash(&parent.0, words.as_flattened()).into());
            for input in self.inputs.iter().filter(|input| input.start / PAGE_TOKENS == next) {
                key = Key(blake3::keyed_hash(&key.encoded(input).0, &(input.start as u64).to_le_bytes()).into());
            }
            self.keys.push(key);
        }
        self.keys[page]
    }

    pub fn root(&self) -> String {
        blake3::Hash::from(self.root.0).to_string()
    }

    pub fn known(&self) -> &[Key] {
        &self.keys
    }
}
