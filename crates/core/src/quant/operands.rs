//! The input of a product with quantised weights, which is quantised too so that dot products are on integers.

use super::BLOCK_TERMS;
use crate::arithmetic::reciprocal;

/// A block is scaled as if its peak were at least this, which keeps every product clear of subnormal numbers.
const LEAST_PEAK: f32 = 1e-18;

/// 32 consecutive numbers of a row, as `scale × level`.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    /// From -127 to 127. Each even one and the next also sum to between -128 and 128.
    pub levels: [i8; BLOCK_TERMS],
    /// Not finite if any of the numbers was not.
    pub scale: f32,
}

impl Operands {
    /// Quantises a block. The steps are also offered apart, so that a kernel can take many blocks through each.
    pub fn of(block: &[f32; BLOCK_TERMS]) -> Self {
        let scale = Self::scale(block);
        Operands { levels: Self::levels(block, reciprocal(scale)), scale }
    }

    /// The peak over 127. The peak is the greatest magnitude of any number, or of any pair's sum. Bounding pairs costs a
    /// fraction of a bit, and lets x86's byte multiply, which adds pairs in 16 bits, take whole bytes of weights.
    #[inline(always)]
    pub fn scale(block: &[f32; BLOCK_TERMS]) -> f32 {
        // Magnitudes order as their bits do, with a NaN above all.
        let mut peak = LEAST_PEAK.to_bits();
        for [even, odd] in block.as_chunks().0 {
            peak = peak.max(even.abs().to_bits().max(odd.abs().to_bits()).max((even + odd).abs().to_bits()));
        }
        f32::from_bits(peak) * (1.0 / 127.0)
    }

    /// `inverse` is the [`reciprocal`] of the scale.
    #[inline(always)]
    pub fn levels(block: &[f32; BLOCK_TERMS], inverse: f32) -> [i8; BLOCK_TERMS] {
        let mut levels = [0; BLOCK_TERMS];
        for (level, x) in levels.iter_mut().zip(block) {
            // Adding 1.5 × 2^23 rounds to the nearest even integer, and leaves it in the low bits.
            *level = (x * inverse + 12_582_912.0).to_bits() as i8;
        }
        levels
    }
}
