//! The constants that fix every summation order.
//!
//! Each depends on a weight's shape or on an absolute position, and never on the step. That is why a sequence's
//! logits do not change with chunking, batch mates or thread count. docs/arithmetic.md gives the orders in full.

use std::ops::Range;

use crate::quant::SPAN_BLOCKS;

/// Rises with any change to the bits that docs/arithmetic.md defines. Fingerprints carry it.
pub const VERSION: u32 = 1;

/// Consecutive terms of a matrix product that are stored, and loaded, together.
pub const CHUNK: usize = 8;

/// A matrix product sums this many segments of its depth apart, then adds the sums in order.
pub const SEGMENTS: usize = 8;

/// Attention updates its running softmax once for each block of this many positions.
pub const BLOCK: usize = 64;

/// Block `b` of a context belongs to split `b % SPLITS`. Splits are summed apart, then merged in order.
pub const SPLITS: usize = 8;

/// A sum over a row or a vocabulary runs in this many lanes.
pub const ROW_LANES: usize = 1024;

/// A sum over one head, or over the experts, runs in this many.
pub const HEAD_LANES: usize = 32;

/// 2^-40. See [`flush`].
pub const TINY: f32 = 1.0 / (1u64 << 40) as f32;

/// Stands for minus infinity, which shader compilers may assume never occurs.
pub const LOWEST: f32 = -1e30;

/// The chunks that make up one segment of a product with `depth` terms. Late segments may be short or empty.
#[inline]
pub fn segment_chunks(depth: usize, segment: usize) -> Range<usize> {
    let chunks = depth.div_ceil(CHUNK);
    let length = chunks.div_ceil(SEGMENTS);
    (segment * length).min(chunks)..((segment + 1) * length).min(chunks)
}

/// Blocks in each segment of a product with quantised weights: whole spans. Late segments may be short or empty.
#[inline]
pub fn segment_blocks(blocks: usize) -> usize {
    blocks.div_ceil(SPAN_BLOCKS * SEGMENTS) * SPAN_BLOCKS
}

/// `1 / x` to within two units in the last place, for a positive `x` whose inverse is normal. Unlike a division, it
/// has the same bits on every GPU.
#[inline(always)]
pub fn reciprocal(x: f32) -> f32 {
    let mut inverse = f32::from_bits(0x7ef3_11c7_u32.wrapping_sub(x.to_bits()));
    for _ in 0..3 {
        inverse *= 2.0 - x * inverse;
    }
    inverse
}

/// Makes anything under [`TINY`] a positive zero. Products of what is left are never subnormal, so it makes no
/// difference whether a device keeps such numbers.
#[inline(always)]
pub fn flush(x: f32) -> f32 {
    if x.abs() < TINY { 0.0 } else { x }
}

/// How many splits hold a position up to and including `position`.
#[inline]
pub fn splits_at(position: usize) -> usize {
    (position / BLOCK + 1).min(SPLITS)
}

/// The first block of `split` that holds any of `positions`, or else one past them all.
#[inline]
pub fn first_block(split: usize, positions: &Range<usize>) -> usize {
    let first = positions.start / BLOCK;
    first + (split + SPLITS - first % SPLITS) % SPLITS
}

/// Rounds to 12 significant bits, ties away from zero.
///
/// Such an operand times another, or times an f16 or bf16 number, is exact in f32. So it makes no difference whether a
/// compiler fuses the multiplication with the addition that follows.
#[inline(always)]
pub fn round_operand(x: f32) -> f32 {
    // A NaN with its low bits set would otherwise carry over into a zero.
    let bits = (x.to_bits().min(0xffc0_0000) as i32).min(0x7fc0_0000);
    f32::from_bits(((bits + 0x800) & !0xfff) as u32)
}

/// The same to the 8 significant bits of a bf16, as those bits.
#[inline(always)]
pub fn round_kept(x: f32) -> u16 {
    (((x.to_bits().min(0xffc0_0000) as i32).min(0x7fc0_0000) + 0x8000) >> 16) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_cover_the_depth_once_and_in_order() {
        for depth in 1..700usize {
            let chunks: Vec<usize> = (0..SEGMENTS).flat_map(|segment| segment_chunks(depth, segment)).collect();
            assert_eq!(chunks, (0..depth.div_ceil(CHUNK)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_rounded_nan_is_a_nan() {
        assert!(
            [0x7fc0_0000, 0x7fff_ffff, 0xffc0_0000, 0xffff_ffff]
                .iter()
                .all(|&bits| round_operand(f32::from_bits(bits)).is_nan())
        );
    }

    #[test]
    fn a_rounded_operand_times_a_half_is_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let x = random.f32() * 200.0 - 100.0;
            let (operand, weight) = (round_operand(x), half::f16::from_f32(random.f32()).to_f32());
            assert!((operand - x).abs() <= x.abs() / 4096.0);
            assert_eq!(f64::from(operand * weight), f64::from(operand) * f64::from(weight));
        }
    }
}
