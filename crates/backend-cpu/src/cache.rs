//! The KV pool.
//!
//! A page holds every layer, so one that is never used is never resident. Within a layer, each head has its keys and
//! then its values, both as panels for the same register tile that matrix products use:
//!
//! - keys: one vector for each dimension, with lanes across the page's 16 positions;
//! - values: for each 16 dimensions, one vector for each position, with lanes across those dimensions.
//!
//! So a head is squares of 16 dimensions by 16 positions. A quantised square is a scale for each position, and then its
//! codes in the same order. At 4 bits, dimensions `i` and `i + 8` share a byte, so that no two tokens do.

use half::f16;
use lockstep_core::{
    CacheLayer, DeviceError, Heads, KvFormat, PAGE_TOKENS, PageId, Program,
    kv::{GROUP, widen_scale},
};

use crate::{
    math::LANES,
    memory::{Region, Shared},
    simd::{Lanes, Simd},
};

const _: () = assert!(PAGE_TOKENS == LANES && GROUP == LANES, "a square is one vector wide either way");

pub struct Cache {
    region: Region,
    layers: Vec<Layout>,
    page_bytes: usize,
}

/// Where one layer's vectors are, counted as if they were in f16.
#[derive(Clone, Copy)]
pub struct Layout {
    pub heads: Heads,
    pub format: KvFormat,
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

    /// The layout of pages that hold one head in f16, as [`widen`](Self::widen) makes them.
    pub fn widened(&self) -> Layout {
        Layout { heads: self.heads, format: KvFormat::F16, page_length: self.head_length(), start: 0 }
    }

    /// Where a quantised head begins, and its size.
    #[inline(always)]
    pub fn bytes(&self, page: PageId, head: usize) -> (usize, usize) {
        (self.format.bytes(self.keys(page, head) * LANES), self.format.bytes(self.head_length() * LANES))
    }

    /// Quantises one group of a token's key and value, which are numbered together, into its page.
    ///
    /// # Safety
    /// Nothing else may use this slot of this page meanwhile.
    #[inline(always)]
    pub unsafe fn store(
        &self,
        cache: &Shared<'_, u8>,
        (page, slot): (PageId, usize),
        head: usize,
        group: usize,
        numbers: &Lanes,
    ) {
        let (codes, scale) = self.format.encode(numbers);
        let square = self.bytes(page, head).0 + group * self.format.bytes(GROUP * PAGE_TOKENS);
        let (count, is_key) = (GROUP * self.format.bits() / 8, group * GROUP < self.heads.key_width);
        // SAFETY: each of these bytes is the slot's own.
        let set = |at: usize, byte| unsafe { cache.part(square + at, 1)[0] = byte };
        set(slot, scale);
        for (index, &code) in codes[..count].iter().enumerate() {
            let byte = if count < GROUP { code | codes[count + index] << 4 } else { code };
            set(PAGE_TOKENS + if is_key { index * PAGE_TOKENS + slot } else { slot * count + index }, byte);
        }
    }

    /// Turns one quantised head of one page into f16, which holds its numbers exactly.
    #[inline(always)]
    pub fn widen(&self, simd: impl Simd, head: &[u8], target: &mut [Lanes<f16>]) {
        let (size, less) = (self.format.bytes(GROUP * PAGE_TOKENS), simd.splat(-self.format.zero()));
        for (group, (square, target)) in head.chunks_exact(size).zip(target.as_chunks_mut::<LANES>().0).enumerate() {
            let (stored, codes) = square.as_chunks::<LANES>().0.split_first().expect("a square begins with its scales");
            let (mut scales, is_key) = ([0.0; LANES], group * GROUP < self.heads.key_width);
            for slot in 0..LANES {
                scales[slot] = widen_scale(stored[slot]);
            }
            macro_rules! fill {
                (|$vector:ident| $codes:expr, $scales:expr) => {
                    for ($vector, target) in target.iter_mut().enumerate() {
                        *target = simd.store_f16(simd.mul(simd.add(simd.load_bytes(&$codes), less), $scales));
                    }
                };
            }
            let nibbles = |bytes: u64, shift: usize| bytes >> shift & 0x0f0f_0f0f_0f0f_0f0f;
            let halves: &[[u8; 8]] = bytemuck::cast_slice(codes);
            let half = |index: usize| u64::from_ne_bytes(halves[index]);
            let join = |low: u64, high: u64| -> Lanes<u8> { bytemuck::cast([low, high]) };
            match (self.format, is_key) {
                (KvFormat::Q4, true) => fill!(
                    |i| join(nibbles(half(i % 8 * 2), i / 8 * 4), nibbles(half(i % 8 * 2 + 1), i / 8 * 4)),
                    simd.load(&scales)
                ),
                (KvFormat::Q4, false) => {
                    fill!(|i| join(nibbles(half(i), 0), nibbles(half(i), 4)), simd.splat(scales[i]))
                }
                (_, true) => fill!(|i| codes[i], simd.load(&scales)),
                (_, false) => fill!(|i| codes[i], simd.splat(scales[i])),
            }
        }
    }
}

/// Each layer's layout, and the size of a page over all of them.
fn lay_out(program: &Program) -> (Vec<Layout>, usize) {
    let (format, mut page_length) = (program.kv_format(), 0);
    let layers = program.layers().iter().map(|&heads| Layout { heads, format, page_length: 0, start: 0 });
    let mut layers: Vec<_> = layers.collect();
    for layer in &mut layers {
        layer.start = page_length;
        page_length += layer.heads.kv * layer.head_length();
    }
    layers.iter_mut().for_each(|layer| layer.page_length = page_length);
    (layers, format.bytes(page_length * LANES))
}

/// One page of all layers.
pub fn page_bytes(program: &Program) -> u64 {
    lay_out(program).1 as u64
}

impl Cache {
    pub fn new(program: &Program, pages: usize) -> Result<Self, DeviceError> {
        let (layers, page_bytes) = lay_out(program);
        Ok(Cache { region: Region::new(pages * page_bytes, "the KV cache")?, layers, page_bytes })
    }

    pub fn page_mut(&mut self, page: PageId) -> &mut [u8] {
        &mut self.region.get_mut()[page.index() * self.page_bytes..][..self.page_bytes]
    }

    pub fn layer(&self, layer: CacheLayer) -> (Layout, &[u8]) {
        (self.layers[layer.index()], self.region.get())
    }

    pub fn layer_mut(&mut self, layer: CacheLayer) -> (Layout, &mut [u8]) {
        (self.layers[layer.index()], self.region.get_mut())
    }
}
