//! The pools of pages.
//!
//! A page holds every layer of its pool, so one that is never used is never resident. Within a layer, each head has its keys and
//! then its values, both as panels for the same register tile that matrix products use:
//!
//! - keys: one vector for each dimension, with lanes across the page's 16 positions;
//! - values: for each 16 dimensions, one vector for each position, with lanes across those dimensions.
//!
//! So a head is squares of 16 dimensions by 16 positions. A quantised square is a scale for each position, and then its
//! codes in the same order. At 4 bits, dimensions `i` and `i + 8` share a byte, so that no two tokens do.
//!
//! A latent head has only its keys. A trace is rows of bf16, in a region of its own.

use half::f16;
use lockstep_core::{
    CacheLayer, DeviceError, Heads, KvFormat, PAGE_TOKENS, PageId, Pools, Program, StateKind, StateLayer,
    kv::{GROUP, widen_scale},
};

use crate::{
    math::LANES,
    memory::{Region, Shared},
    ops::recurrent::{Passage, States},
    simd::{Lanes, Simd},
};

const _: () = assert!(PAGE_TOKENS == LANES && GROUP == LANES, "a square is one vector wide either way");

pub struct Cache {
    regions: Vec<Region>,
    /// With its share of a page of the first pool.
    trace: (Region, usize),
    layers: Vec<Layout>,
    /// Where each recurrent layer begins in a page.
    states: Vec<usize>,
    pub pages: Pools<usize>,
    /// In `regions`.
    page_bytes: Pools<u64>,
}

/// Where one layer's vectors are, counted as if they were in f16.
#[derive(Clone, Copy)]
pub struct Layout {
    pub heads: Heads,
    pub format: KvFormat,
    first_page: usize,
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
        head_length(&self.heads)
    }

    /// The first vector of a head's keys.
    #[inline(always)]
    pub fn keys(&self, page: PageId, head: usize) -> usize {
        (page.index() - self.first_page) * self.page_length + self.start + head * self.head_length()
    }

    /// The first vector of one panel of a head's values.
    #[inline(always)]
    pub fn values(&self, page: PageId, head: usize, panel: usize) -> usize {
        self.keys(page, head) + self.heads.key_width + panel * PAGE_TOKENS
    }

    /// Whether attention reads its pages as they are, with no need to [`widen`](Self::widen) them.
    pub fn is_plain(&self) -> bool {
        self.format == KvFormat::F16 && !self.heads.latent
    }

    /// The layout of pages that hold one head in f16, as [`widen`](Self::widen) makes them.
    pub fn widened(&self) -> Layout {
        let heads = Heads { latent: false, ..self.heads };
        Layout { heads, format: KvFormat::F16, first_page: 0, page_length: head_length(&heads), start: 0 }
    }

    /// Where a head begins, and its size.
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

    /// Turns one head of one page into keys and values in f16, which holds its numbers exactly.
    #[inline(always)]
    pub fn widen(&self, simd: impl Simd, head: &[u8], target: &mut [Lanes<f16>]) {
        let (stored, values) = target.split_at_mut(self.head_length());
        match self.format {
            KvFormat::F16 => stored.copy_from_slice(bytemuck::cast_slice(head)),
            _ => self.dequantise(simd, head, stored),
        }
        let latent = stored[stored.len() - values.len()..].as_chunks::<LANES>().0;
        for (square, values) in latent.iter().zip(values.as_chunks_mut().0) {
            *values = transposed(square);
        }
    }

    #[inline(always)]
    fn dequantise(&self, simd: impl Simd, head: &[u8], target: &mut [Lanes<f16>]) {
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

/// Each round of interleaving the halves moves one bit of an index from the row to the column.
#[inline(always)]
fn transposed(square: &[Lanes<f16>; LANES]) -> [Lanes<f16>; LANES] {
    let mut numbers: [u16; LANES * LANES] = bytemuck::cast(*square);
    for _ in 0..LANES.ilog2() {
        let before = numbers;
        let (early, late) = before.split_at(before.len() / 2);
        for ((pair, &early), &late) in numbers.as_chunks_mut().0.iter_mut().zip(early).zip(late) {
            *pair = [early, late];
        }
    }
    bytemuck::cast(numbers)
}

fn head_length(heads: &Heads) -> usize {
    heads.key_width + heads.stored_value_width().div_ceil(LANES) * PAGE_TOKENS
}

/// One page of each pool.
pub fn page_bytes(program: &Program) -> Pools<u64> {
    program.page_bytes(|heads| program.kv_format().bytes(heads.kv * head_length(heads) * LANES) as u64)
}

impl Cache {
    pub fn new(program: &Program, pages: Pools<usize>) -> Result<Self, DeviceError> {
        let (format, mut page_bytes, mut lengths) = (program.kv_format(), page_bytes(program), Pools([0; 3]));
        page_bytes[StateKind::Full] -= program.trace_bytes();
        let trace = program.trace_bytes() as usize;
        let mut take = |kind: StateKind, length: usize| {
            lengths[kind] += length;
            lengths[kind] - length
        };
        let states = program.states().iter().map(|&numbers| take(StateKind::Recurrent, numbers)).collect();
        let starts: Vec<_> =
            program.layers().iter().map(|heads| take(heads.kind(), heads.kv * head_length(heads))).collect();
        let layers = program.layers().iter().zip(starts).map(|(&heads, start)| Layout {
            heads,
            format,
            first_page: pages.id(heads.kind(), 0).index(),
            page_length: lengths[heads.kind()],
            start,
        });
        let regions = StateKind::ALL.map(|kind| Region::new(pages[kind] * page_bytes[kind] as usize, "the KV cache"));
        Ok(Cache {
            regions: regions.into_iter().collect::<Result<_, _>>()?,
            trace: (Region::new(pages[StateKind::Full] * trace, "the KV cache")?, trace),
            layers: layers.collect(),
            states,
            pages,
            page_bytes,
        })
    }

    /// A page's layers, and its trace.
    ///
    /// # Panics
    /// If the page is in no pool.
    pub fn page_mut(&mut self, page: PageId) -> [&mut [u8]; 2] {
        let (kind, index) = self.pages.locate(page).expect("the checker has seen the page");
        let (size, trace) = (self.page_bytes[kind] as usize, if kind == StateKind::Full { self.trace.1 } else { 0 });
        [
            &mut self.regions[kind as usize].get_mut()[index * size..][..size],
            &mut self.trace.0.get_mut()[index * trace..][..trace],
        ]
    }

    /// Likewise, from one page to another of its pool.
    pub fn copy(&mut self, pages: [PageId; 2]) {
        let [(kind, from), (_, to)] = pages.map(|page| self.pages.locate(page).expect("the checker has seen the page"));
        let (size, trace) = (self.page_bytes[kind] as usize, if kind == StateKind::Full { self.trace.1 } else { 0 });
        for (region, size) in [(&mut self.regions[kind as usize], size), (&mut self.trace.0, trace)] {
            region.get_mut::<u8>().copy_within(from * size..(from + 1) * size, to * size);
        }
    }

    /// What is kept of one token, in a page of the first pool.
    pub fn trace_mut(&mut self, page: PageId, position: usize) -> &mut [u16] {
        let length = self.trace.1 / size_of::<u16>() / PAGE_TOKENS;
        &mut self.trace.0.get_mut()[(page.index() * PAGE_TOKENS + position % PAGE_TOKENS) * length..][..length]
    }

    pub fn layer(&self, layer: CacheLayer) -> (Layout, &[u8]) {
        let layout = self.layers[layer.index()];
        (layout, self.regions[layout.heads.kind() as usize].get())
    }

    pub fn layer_mut(&mut self, layer: CacheLayer) -> (Layout, &mut [u8]) {
        let layout = self.layers[layer.index()];
        (layout, self.regions[layout.heads.kind() as usize].get_mut())
    }

    pub fn states<'a>(&'a mut self, layer: StateLayer, passages: &'a [Passage]) -> States<'a> {
        let numbers = Shared::new(self.regions[StateKind::Recurrent as usize].get_mut());
        let page_length = self.page_bytes[StateKind::Recurrent] as usize / size_of::<f32>();
        States { numbers, page_length, start: self.states[layer.index()], passages }
    }
}
