//! Where GGUF keeps each type's bits.

use std::array::from_fn;

use half::f16;

use super::{BLOCK_TERMS, Block, Quant, SPAN_BLOCKS};

type Codes = [u8; BLOCK_TERMS];

/// Turns the K types' subtraction of a min into an addition.
const NEGATED_MIN: u32 = 1 << 31;

impl Quant {
    /// Block `index` of a stored row.
    #[inline(always)]
    pub fn read(self, row: &[u8], index: usize) -> Block {
        let unit = &row[index * BLOCK_TERMS / self.unit() * self.unit_bytes()..][..self.unit_bytes()];
        // The block's place in its span.
        let i = index % SPAN_BLOCKS;
        let byte = |at: usize| u32::from(unit[at]);
        let half = |at: usize| byte(at) | byte(at + 1) << 8;
        let word = |at: usize| half(at) | half(at + 2) << 16;
        // The low nibbles of 16 bytes, and then their high ones.
        let nibbles = |at: usize| -> Codes {
            let bytes = &unit[at..][..16];
            let mut codes = [0; BLOCK_TERMS];
            (0..16).for_each(|term| (codes[term], codes[term + 16]) = (bytes[term] & 15, bytes[term] >> 4));
            codes
        };
        // The same bits of each of 32 bytes.
        let slice = |at: usize, shift: usize, mask: u8| -> Codes {
            let bytes = &unit[at..][..BLOCK_TERMS];
            from_fn(|term| bytes[term] >> shift & mask)
        };
        let join = |low: Codes, high: Codes, shift: u8| -> Codes { from_fn(|term| low[term] | high[term] << shift) };
        let fifths = |at: usize| -> Codes {
            let bits = word(at);
            from_fn(|term| (bits >> term & 1) as u8)
        };
        let six_bit_pair = || match i {
            0..4 => byte(4 + i) & 63 | (byte(8 + i) & 63) << 6,
            _ => byte(8 + i) & 15 | byte(i) >> 6 << 4 | (byte(8 + i) >> 4 | byte(4 + i) >> 6 << 4) << 6,
        };
        let (codes, factors, steps) = match self {
            Quant::Q8_0 => (slice(2, 0, 255).map(|code| code ^ 128), half(0), 0),
            Quant::Q4_0 | Quant::IQ4_NL => (nibbles(2), half(0), 0),
            Quant::Q4_1 => (nibbles(4), word(0), 0),
            Quant::Q5_0 => (join(nibbles(6), fifths(2), 4), half(0), 0),
            Quant::Q5_1 => (join(nibbles(8), fifths(4), 4), word(0), 0),
            Quant::MXFP4 => (nibbles(1), byte(0), 0),
            Quant::Q2_K => {
                let pair = |shift: u32| byte(2 * i) >> shift & 15 | (byte(2 * i + 1) >> shift & 15) << 4;
                (slice(16 + i / 4 * 32, i % 4 * 2, 3), word(80) ^ NEGATED_MIN, pair(0) | pair(4) << 8)
            }
            Quant::Q3_K => {
                let step =
                    |j: usize| byte(96 + j % 8) >> (j / 8 * 4) & 15 | (byte(104 + j % 4) >> (j / 4 * 2) & 3) << 4;
                let codes = join(slice(32 + i / 4 * 32, i % 4 * 2, 3), slice(0, i, 1), 2);
                (codes, half(108), step(2 * i) | step(2 * i + 1) << 6)
            }
            Quant::Q4_K => (slice(16 + i / 2 * 32, i % 2 * 4, 15), word(0) ^ NEGATED_MIN, six_bit_pair()),
            Quant::Q5_K => {
                let codes = join(slice(48 + i / 2 * 32, i % 2 * 4, 15), slice(16, i, 1), 4);
                (codes, word(0) ^ NEGATED_MIN, six_bit_pair())
            }
            Quant::Q6_K => {
                let low = slice(i / 4 * 64 + i % 2 * 32, i % 4 / 2 * 4, 15);
                (join(low, slice(128 + i / 4 * 32, i % 4 * 2, 3), 4), half(208), half(192 + 2 * i) ^ 0x8080)
            }
            Quant::IQ4_XS => {
                (nibbles(8 + 16 * i), half(0), byte(4 + i / 2) >> (i % 2 * 4) & 15 | (half(2) >> (2 * i) & 3) << 4)
            }
        };
        Block { codes, factors, steps }
    }

    /// Rounds whole blocks of weights to a stored row of Q8_0, as llama.cpp does.
    pub fn round_to_8_bits(weights: &[f32]) -> Vec<u8> {
        encode::<34>(weights, |block, extreme, stored| {
            let inverse = store_factor(extreme.abs() / 127.0, stored);
            stored[2..].iter_mut().zip(block).for_each(|(code, x)| *code = (x * inverse).round() as i8 as u8);
        })
    }

    /// The same for Q4_0, where the weight of the greatest magnitude gets level -8.
    pub fn round_to_4_bits(weights: &[f32]) -> Vec<u8> {
        encode::<18>(weights, |block, extreme, stored| {
            let inverse = store_factor(extreme / -8.0, stored);
            let codes = block.map(|x| ((x * inverse + 8.5) as u8).min(15));
            (0..16).for_each(|term| stored[2 + term] = codes[term] | codes[term + 16] << 4);
        })
    }
}

/// `fill` also gets the block's first weight of the greatest magnitude. A NaN counts as that, and so is not lost.
fn encode<const SIZE: usize>(weights: &[f32], fill: impl Fn(&[f32; BLOCK_TERMS], f32, &mut [u8; SIZE])) -> Vec<u8> {
    let blocks = weights.as_chunks::<BLOCK_TERMS>().0;
    let mut row = vec![[0; SIZE]; blocks.len()];
    for (block, stored) in blocks.iter().zip(&mut row) {
        let greatest = block.iter().fold(0, |greatest, x| x.abs().to_bits().max(greatest));
        fill(block, block.iter().copied().find(|x| x.abs().to_bits() == greatest).unwrap_or(0.0), stored);
    }
    row.into_flattened()
}

/// Returns its inverse.
fn store_factor(factor: f32, stored: &mut [u8]) -> f32 {
    stored[..2].copy_from_slice(&f16::from_f32(factor).to_le_bytes());
    if factor == 0.0 { 0.0 } else { 1.0 / factor }
}
