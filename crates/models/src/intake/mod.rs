//! What the host does for a model with an encoder: from words or pixels to the rows that it is given, and for an
//! embedding from the rows that it makes to one vector.

mod patches;
mod pooling;
mod vision;
mod words;

use std::sync::Arc;

use lockstep_core::{Tensor, scheduler::Content};
pub use patches::Patching;
pub(crate) use patches::{Patches, Positions};
pub use pooling::{Embedder, Pooling};
pub(crate) use vision::Processor;
pub use vision::{Layout, Vision};
pub use words::Words;

/// What a model reads.
#[derive(Clone, Debug)]
pub enum Intake {
    /// Tokens, which it continues.
    Text,
    /// The same, with images among them.
    Images(Arc<dyn Vision>),
    /// Tokens for its encoder, which it answers.
    Source(Source),
    /// Tokens for its encoder, which is all of it.
    Embedding(Embedder),
}

/// How an encoder-decoder is asked.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its encoder's embeddings.
    pub words: Words,
    /// The most tokens in a source.
    pub longest: usize,
    /// The token that its decoder begins with.
    pub start: u32,
}

/// One input of an encoder.
#[derive(Debug)]
pub struct Tile {
    /// Stands for the content.
    pub digest: [u8; blake3::OUT_LEN],
    /// Makes the rows.
    pub content: Arc<dyn Content>,
}

impl Intake {
    /// Hashes the weights that the host applies, which no graph's fingerprint has.
    pub(crate) fn hash_into(&self, hasher: &mut blake3::Hasher) {
        match self {
            Intake::Text => {}
            Intake::Images(vision) => vision.patching().hash_into(hasher),
            Intake::Source(Source { words, .. }) => words.hash_into(hasher),
            Intake::Embedding(Embedder { words, pooling, .. }) => {
                words.hash_into(hasher);
                pooling.hash_into(hasher);
            }
        }
    }
}

fn row_of(table: &Tensor, index: usize) -> Vec<f32> {
    table.dtype().decode(&table.row(index))
}
