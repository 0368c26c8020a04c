//! An encoder's embeddings. They are looked up on the host, so that every encoder begins with given rows.

use std::sync::Arc;

use lockstep_core::{Row, Tensor, arithmetic::flush, scheduler::Content};

use super::{Tile, row_of};

/// The tables. Clones share them.
#[derive(Clone, Debug)]
pub struct Words {
    table: Tensor,
    scale: f32,
    /// Each has a row for each position, to be added in turn.
    by_position: Arc<[Tensor]>,
}

#[derive(Debug)]
struct Sentence(Words, Vec<u32>);

impl Words {
    pub(crate) fn new(table: Tensor, scale: f32, by_position: Vec<Tensor>) -> Self {
        Words { table, scale, by_position: by_position.into() }
    }

    /// Token ids are below this.
    pub fn vocabulary(&self) -> usize {
        self.table.shape()[0]
    }

    /// For ids in the vocabulary, and no more of them than there are positions.
    pub fn tile(&self, ids: &[u32]) -> Tile {
        let bytes: Vec<u8> = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
        Tile { digest: blake3::hash(&bytes).into(), content: Arc::new(Sentence(self.clone(), ids.into())) }
    }

    pub(super) fn hash_into(&self, hasher: &mut blake3::Hasher) {
        hasher.update(&self.scale.to_le_bytes());
        for table in self.by_position.iter().chain([&self.table]) {
            (0..table.shape()[0]).for_each(|row| _ = hasher.update(&table.row(row)));
        }
    }
}

impl Content for Sentence {
    fn rows(&self) -> Vec<Row> {
        let Sentence(Words { table, scale, by_position }, ids) = self;
        let row = |(position, &id): (usize, &u32)| {
            let mut row = row_of(table, id as usize);
            row.iter_mut().for_each(|number| *number *= scale);
            for table in by_position.iter() {
                row.iter_mut().zip(row_of(table, position)).for_each(|(number, more)| *number += more);
            }
            row.into_iter().map(flush).collect()
        };
        ids.iter().enumerate().map(row).collect()
    }
}
