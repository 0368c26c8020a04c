//! Rotates queries and keys, and writes keys and values into their pages.

use half::f16;
use lockstep_core::{Heads, KvFormat, PAGE_TOKENS, PageId, Rotary, Turn, kv::hadamard};

use super::{Input, Machine, Output};
use crate::{
    cache::Layout,
    math::LANES,
    memory::Shared,
    simd::{Lanes, Simd},
};

/// Where a token stands in its sequence and in the pool. No two tokens of a step have the same place.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: usize,
    pub page: PageId,
    pub turn: Turn,
}

pub struct Rope<'a> {
    pub input: Input<'a>,
    pub table: &'a [f32],
    pub rotary: &'a Rotary,
    /// For each column of the queries and keys, or empty.
    pub gains: &'a [f32],
    pub places: &'a [Place],
    pub layout: Layout,
    pub stores: bool,
}

pub fn run(machine: &mut Machine<impl Simd>, rope: Rope<'_>, cache: &mut [u8], output: Output<'_>) {
    let Rope { input, table, rotary, gains, places, layout, stores } = rope;
    let (simd, heads, cache) = (machine.simd, layout.heads, Shared::new(cache));
    let (width, stored) = (heads.key_width, heads.stored_value_width());
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, queries| {
            let (source, Place { position, page, turn }) = (input.row(row), places[row]);
            let angles = &*rotary.angles(table, turn);
            macro_rules! rotate_head {
                ($head:expr, $target:expr) => {
                    rotate(simd, &source[$head * width..][..width], angles, $target);
                    ($target)
                        .iter_mut()
                        .zip(gains.get($head * width..).unwrap_or(&[]))
                        .for_each(|(x, gain)| *x *= gain);
                };
            }
            for (head, query) in queries.chunks_exact_mut(width).enumerate() {
                rotate_head!(head, query);
            }
            if layout.format != KvFormat::F16 {
                for group in queries.as_chunks_mut().0 {
                    *group = hadamard(*group);
                }
            }
            let numbers = &mut [0.0; Heads::MAX_WIDTH + Heads::MAX_VALUE_WIDTH][..width + stored];
            for head in 0..if stores { heads.kv } else { 0 } {
                rotate_head!((heads.queries + head), &mut numbers[..width]);
                numbers[width..].copy_from_slice(&source[heads.values_start() + head * stored..][..stored]);
                if clear_nans(&mut numbers[width + stored - heads.value_width..]) {
                    numbers[0] = f32::NAN;
                }
                // SAFETY: the slot is the token's own.
                unsafe { store(simd, &layout, &cache, (page, position % PAGE_TOKENS), head, numbers) };
            }
        },
    );
}

/// `numbers` is a head's key and then its value.
///
/// # Safety
/// Nothing else may use this slot of this page meanwhile.
#[inline(always)]
unsafe fn store(
    simd: impl Simd,
    layout: &Layout,
    cache: &Shared<'_, u8>,
    (page, slot): (PageId, usize),
    head: usize,
    numbers: &[f32],
) {
    if layout.format != KvFormat::F16 {
        for (group, numbers) in numbers.as_chunks().0.iter().enumerate() {
            // SAFETY: passed on to the caller.
            unsafe { layout.store(cache, (page, slot), head, group, numbers) };
        }
        return;
    }
    let (cache, (key, value)) = (cache.cast::<f16>(), numbers.split_at(layout.heads.key_width));
    for (panel, key) in key.chunks(LANES).enumerate() {
        let start = (layout.keys(page, head) + panel * LANES) * LANES + slot;
        // SAFETY: other tokens write this square meanwhile, but only in their own lanes.
        unsafe { cache.scatter(start, LANES, &saturate(simd, key)[..key.len()]) };
    }
    for (panel, value) in value.chunks(LANES).enumerate() {
        // SAFETY: this vector is the token's own.
        unsafe { cache.part((layout.values(page, head, panel) + slot) * LANES, LANES) }
            .copy_from_slice(&saturate(simd, value));
    }
}

/// Attention gives later positions of a tile a weight of zero, which would not stop a NaN. So a NaN moves from the value
/// to the key, whose score is masked by selection. Returns whether there was one.
#[inline(always)]
fn clear_nans(values: &mut [f32]) -> bool {
    let poisoned = values.iter().fold(false, |any, x| any | x.is_nan());
    if poisoned {
        values.fill(0.0);
    }
    poisoned
}

#[inline(always)]
fn rotate(simd: impl Simd, head: &[f32], angles: &[f32], target: &mut [f32]) {
    let half = angles.len() / 2;
    target[2 * half..].copy_from_slice(&head[2 * half..]);
    let (low, high, cosines, sines) = (&head[..half], &head[half..][..half], &angles[..half], &angles[half..][..half]);
    let (new_low, new_high) = target[..2 * half].split_at_mut(half);
    let whole = half / LANES;
    for i in 0..whole {
        let [low, high, cosines, sines] = [low, high, cosines, sines].map(|numbers| &numbers.as_chunks().0[i]);
        let (low, high, cosines, sines) = (simd.load(low), simd.load(high), simd.load(cosines), simd.load(sines));
        let less = simd.mul(simd.mul(high, sines), simd.splat(-1.0));
        new_low.as_chunks_mut().0[i] = simd.store(simd.add(simd.mul(low, cosines), less));
        new_high.as_chunks_mut().0[i] = simd.store(simd.add(simd.mul(high, cosines), simd.mul(low, sines)));
    }
    for i in whole * LANES..half {
        new_low[i] = low[i] * cosines[i] - high[i] * sines[i];
        new_high[i] = high[i] * cosines[i] + low[i] * sines[i];
    }
}

/// Rounds up to a vector of numbers to f16, stopping at its largest number instead of overflowing.
#[inline(always)]
fn saturate(simd: impl Simd, numbers: &[f32]) -> Lanes<f16> {
    const LARGEST: f32 = f16::MAX.to_f32_const();
    let mut lanes = Lanes::try_from(numbers)
        .unwrap_or_else(|_| std::array::from_fn(|lane| numbers.get(lane).copied().unwrap_or(0.0)));
    for x in &mut lanes {
        *x = x.clamp(-LARGEST, LARGEST);
    }
    simd.store_f16(simd.load(&lanes))
}
