//! The KV pool, in f16.
//!
//! A page holds every layer, so one that is never used is never resident. Within a layer, each head has its keys and
//! then its values, both as panels for the same register tile that matrix products use:
//!
//! - keys: one vector for each dimension, with lanes across the page's 16 positions;
//! - values: for each 16 dimensions, one vector for each position, with lanes across those dimensions.

use half::f16;
use lockstep_core::{CacheLayer, DeviceError, Heads, PAGE_TOKENS, PageId};

use crate::{math::LANES, memory::Region, simd::Lanes};

const _: () = assert!(PAGE_TOKENS == LANES, "a page of keys is one vector wide");

pub struct Cache {
    region: Region,
    layers: Vec<Layout>,
    page_bytes: usize,
}

/// Where one layer's vectors are.
#[derive(Clone, Copy)]
pub struct Layout {
    pub heads: Heads,
    page_length: usize,
    start: usize,
}

impl Layout {
    /// Panels that a head's values take.
    pub fn value_panels(&self) -> usize {
        self.heads.value_width.div_ceil(LANES)
    }

    /// Vectors in one head's keys and values.
    pub fn head_length(&self) -> usize {
        self.heads.key_width + self.value_panels() * PAGE_TOKENS
    }

    /// The first vector of a head's keys.
    #[inline(always)]
    pub fn keys(&self, page: PageId, head: usize) -> usize {
        page.index() * self.page_length + self.start + head * self.head_length()
    }

    /// The first vector of one panel of a head's values.
    #[inline(always)]
    pub fn values(&self, page: PageId, head: usize, panel: usize) -> usize {
        self.keys(page, head) + self.heads.key_width + panel * PAGE_TOKENS
    }
}

/// Each layer's layout, and the size of a page over all of them.
fn lay_out(layers: &[Heads]) -> (Vec<Layout>, usize) {
    let mut layers: Vec<_> = layers.iter().map(|&heads| Layout { heads, page_length: 0, start: 0 }).collect();
    let mut page_length = 0;
    for layer in &mut layers {
        layer.start = page_length;
        page_length += layer.heads.kv * layer.head_length();
    }
    layers.iter_mut().for_each(|layer| layer.page_length = page_length);
    (layers, page_length * size_of::<Lanes<f16>>())
}

/// One page of all layers.
pub fn page_bytes(layers: &[Heads]) -> u64 {
    lay_out(layers).1 as u64
}

impl Cache {
    pub fn new(layers: &[Heads], pages: usize) -> Result<Self, DeviceError> {
        let (layers, page_bytes) = lay_out(layers);
        Ok(Cache { region: Region::new(pages * page_bytes, "the KV cache")?, layers, page_bytes })
    }

    pub fn page_mut(&mut self, page: PageId) -> &mut [u8] {
        &mut self.region.get_mut()[page.index() * self.page_bytes..][..self.page_bytes]
    }

    pub fn layer(&self, layer: CacheLayer) -> (Layout, &[Lanes<f16>]) {
        (self.layers[layer.index()], self.region.get())
    }

    pub fn layer_mut(&mut self, layer: CacheLayer) -> (Layout, &mut [f16]) {
        (self.layers[layer.index()], self.region.get_mut())
    }
}
