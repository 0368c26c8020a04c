//! Low-rank adapters, in the terms of a program's products.
//!
//! A product that adapters may change is a **site**, and each of the modules stacked in its matrix is a **part**. An
//! adapter gives a part two thin matrices. Each row goes down through one and up through the other, and the result is
//! added to the product's.

use std::{fmt, ops::Range, sync::Arc};

use half::bf16;

use crate::{arithmetic::flush, ids::index_type};

/// The way down sums its terms in this many lanes.
pub const LANES: usize = 64;
/// In a part's header: its rank, the end of its columns, and where its two matrices begin.
const HEADER_WORDS: usize = 4;

index_type! {
    /// One of a program's sites.
    SiteId
}

/// The shape of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Numbers in the product's input.
    pub depth: usize,
    /// Its outputs, by part.
    pub parts: Vec<Range<usize>>,
}

/// The room that a program has for adapters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// Adapters on the device at once.
    pub slots: usize,
    /// The greatest rank of any part.
    pub rank: usize,
}

/// What an adapter does to one part. The default does nothing.
#[derive(Clone, Default)]
pub struct Delta {
    rank: usize,
    down: Vec<bf16>,
    up: Vec<bf16>,
}

/// An adapter for one program.
pub struct Adapter {
    deltas: Vec<Vec<Delta>>,
    encoder: Option<Arc<Adapter>>,
    digest: [u8; blake3::OUT_LEN],
}

impl Delta {
    /// `down` is `[rank][input]` and `up` is `[rank][output]`. Both are rounded to bf16.
    pub fn new(rank: usize, down: &[f32], up: &[f32]) -> Self {
        let [down, up] = [down, up].map(|numbers| numbers.iter().map(|&x| bf16::from_f32(flush(x))).collect());
        Delta { rank, down, up }
    }

    /// Zero if it does nothing.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The rows of the way down, and those of the way up.
    pub fn rows(&self) -> [impl Iterator<Item = &[bf16]>; 2] {
        [&self.down, &self.up].map(|numbers| numbers.chunks(numbers.len().checked_div(self.rank).unwrap_or(1)))
    }
}

impl Adapter {
    /// With a delta for each part of each site.
    pub fn new(deltas: Vec<Vec<Delta>>) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("Lockstep adapter");
        for Delta { rank, down, up } in deltas.iter().flatten() {
            hasher.update(&(*rank as u64).to_le_bytes());
            hasher.update(bytemuck::cast_slice(down)).update(bytemuck::cast_slice(up));
        }
        Adapter { deltas, encoder: None, digest: hasher.finalize().into() }
    }

    /// The same with one for the model's encoder.
    pub fn with_encoder(self, encoder: Adapter) -> Self {
        let digest = blake3::keyed_hash(&self.digest, &encoder.digest).into();
        Adapter { encoder: Some(Arc::new(encoder)), digest, ..self }
    }

    /// See [`with_encoder`](Self::with_encoder).
    pub fn encoder(&self) -> Option<&Arc<Adapter>> {
        self.encoder.as_ref()
    }

    /// A hash of all its numbers.
    pub fn digest(&self) -> &[u8; blake3::OUT_LEN] {
        &self.digest
    }

    /// The deltas of one site's parts.
    pub fn deltas(&self, site: SiteId) -> &[Delta] {
        &self.deltas[site.index()]
    }

    /// Whether it has the shapes of these sites, and no rank above `rank`.
    pub fn fits(&self, sites: &[Site], rank: usize) -> bool {
        let fits = |(deltas, site): (&Vec<Delta>, &Site)| {
            let sizes = |(delta, part): (&Delta, &Range<usize>)| {
                delta.rank <= rank
                    && [delta.down.len(), delta.up.len()] == [site.depth, part.len()].map(|n| n * delta.rank)
            };
            deltas.len() == site.parts.len() && deltas.iter().zip(&site.parts).all(sizes)
        };
        self.deltas.len() == sites.len() && self.deltas.iter().zip(sites).all(fits)
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adapter({})", blake3::Hash::from(self.digest))
    }
}

impl Site {
    /// Words in a slot that [`words`](Self::words) may fill, for ranks up to `rank`.
    pub fn most_words(&self, rank: usize) -> usize {
        let each = |part: &Range<usize>| {
            HEADER_WORDS + rank * (self.depth.next_multiple_of(LANES) + part.len().next_multiple_of(LANES)) / 2
        };
        self.parts.iter().map(each).sum()
    }

    /// Deltas as GPU kernels read them: a header for each part, and then their matrices, with each row padded with zeros
    /// to whole lanes. Offsets count words from the start.
    pub fn words(&self, deltas: &[Delta]) -> Vec<u32> {
        let mut words = vec![0; HEADER_WORDS * deltas.len()];
        for (index, (delta, part)) in deltas.iter().zip(&self.parts).enumerate() {
            let [down, up] = delta.rows().map(|rows| {
                let start = words.len();
                for row in rows {
                    let at = words.len();
                    words.resize(at + row.len().next_multiple_of(LANES) / 2, 0);
                    bytemuck::cast_slice_mut(&mut words[at..])[..row.len()].copy_from_slice(row);
                }
                start
            });
            let header = [delta.rank, part.end, down, up].map(|word| word as u32);
            words[HEADER_WORDS * index..][..HEADER_WORDS].copy_from_slice(&header);
        }
        words
    }
}
