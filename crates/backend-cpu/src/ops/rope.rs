//! Rotates queries and keys, and writes keys and values into their pages.

use half::f16;
use lockstep_core::{Heads, PAGE_TOKENS, PageId, kv::hadamard};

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
}

pub fn run(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    table: &[f32],
    places: &[Place],
    (layout, cache): (Layout, &mut [u8]),
    output: Output<'_>,
) {
    let (heads, cache) = (layout.heads, Shared::new(bytemuck::cast_slice_mut::<_, f16>(cache)));
    let (simd, width) = (machine.simd, heads.key_width);
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, queries| {
            let (source, Place { position, page }) = (input.row(row), places[row]);
            let (angles, slot) = (&table[position * width..][..width], position % PAGE_TOKENS);
            for (query, head) in queries.chunks_exact_mut(width).zip(source.chunks_exact(width)) {
                rotate(simd, head, angles, query);
            }
            let mut wide = [0.0; Heads::MAX_WIDTH];
            for head in 0..heads.kv {
                let values = &mut wide[..heads.value_width];
                values.copy_from_slice(&source[heads.values_start() + head * heads.value_width..][..heads.value_width]);
                let poisoned = clear_nans(values);
                for (panel, values) in values.chunks(LANES).enumerate() {
                    // SAFETY: this vector is the token's own.
                    unsafe { cache.part((layout.values(page, head, panel) + slot) * LANES, LANES) }
                        .copy_from_slice(&saturate(simd, values));
                }
                rotate(simd, &source[heads.keys_start() + head * width..][..width], angles, &mut wide[..width]);
                if poisoned {
                    wide[0] = f32::NAN;
                }
                for (panel, keys) in wide[..width].chunks(LANES).enumerate() {
                    // SAFETY: other tokens write this square meanwhile, but only in their own lanes.
                    unsafe {
                        cache.scatter(
                            (layout.keys(page, head) + panel * LANES) * LANES + slot,
                            LANES,
                            &saturate(simd, keys)[..keys.len()],
                        )
                    };
                }
            }
        },
    );
}

/// The same for a quantised cache, with a gain for each column of the queries and keys.
pub fn run_quantised(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    (table, gains): (&[f32], &[f32]),
    places: &[Place],
    (layout, cache): (Layout, &mut [u8]),
    output: Output<'_>,
) {
    let (heads, cache) = (layout.heads, Shared::new(cache));
    let (simd, width) = (machine.simd, heads.key_width);
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, queries| {
            let (source, Place { position, page }) = (input.row(row), places[row]);
            let mut numbers = [0.0; 2 * Heads::MAX_WIDTH];
            for head in 0..heads.queries + heads.kv {
                let (rotated, values) = numbers[..width + heads.value_width].split_at_mut(width);
                rotate(simd, &source[head * width..][..width], &table[position * width..][..width], rotated);
                rotated.iter_mut().zip(&gains[head * width..]).for_each(|(x, gain)| *x *= gain);
                let Some(head) = head.checked_sub(heads.queries) else {
                    let groups = queries[head * width..].as_chunks_mut().0.iter_mut().zip(rotated.as_chunks().0);
                    for (target, &group) in groups {
                        *target = hadamard(group);
                    }
                    continue;
                };
                values.copy_from_slice(&source[heads.values_start() + head * heads.value_width..][..heads.value_width]);
                if clear_nans(values) {
                    rotated[0] = f32::NAN;
                }
                for (group, numbers) in numbers[..width + heads.value_width].as_chunks().0.iter().enumerate() {
                    // SAFETY: the slot is the token's own.
                    unsafe { layout.store(&cache, (page, position % PAGE_TOKENS), head, group, numbers) };
                }
            }
        },
    );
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
    let half = head.len() / 2;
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
