//! A row's words as kernels read them. A backend interleaves the words of many rows, with lanes across rows.
//!
//! **Codes.** A quad is four consecutive codes, one in each byte of a word, as an integer dot product takes them. A
//! block's eight quads fill as many words as a code has bits, in one or two planes: 8, 4 + 2, 4 + 1, 4, 2 + 1 or 2. In a
//! plane of `p` bits, quad `j` is in word `j % p`, shifted up by `j / p * p`. So a shift and a mask unpack it.
//!
//! **Scales** are one stream of bits with no padding, from the low bit of the first word up. It is each block's
//! factors, or for each span its factors and then its blocks' steps.

use super::{BLOCK_TERMS, Block, Quant, SPAN_BLOCKS, Scheme};
use crate::with_quant;

/// Reusable room for one row.
#[derive(Default)]
pub struct PackedRow {
    /// [`Scheme::bits`] words for each block.
    pub codes: Vec<u32>,
    /// [`Scheme::scale_words`] words.
    pub scales: Vec<u32>,
}

impl Scheme {
    /// The bits of a code that are in its low plane. The rest are in its high one.
    #[inline(always)]
    pub const fn low_bits(&self) -> usize {
        1 << self.bits.ilog2()
    }

    /// Words of scales in a row of this many blocks.
    #[inline(always)]
    pub const fn scale_words(&self, blocks: usize) -> usize {
        (blocks * self.span_bits() / SPAN_BLOCKS).div_ceil(32)
    }

    /// The bit at which a block's factors begin. They never cross into another word.
    #[inline(always)]
    pub const fn factors_at(&self, block: usize) -> usize {
        if self.is_stepped() { block / SPAN_BLOCKS * self.span_bits() } else { block * self.factors_bits() }
    }

    /// The bit at which a block's steps begin. They may.
    #[inline(always)]
    pub const fn steps_at(&self, block: usize) -> usize {
        self.factors_at(block) + self.factors_bits() + block % SPAN_BLOCKS * self.steps_bits()
    }

    /// Quad `quad` of the block whose words are `word(0)` and up.
    #[inline(always)]
    pub fn unpack_quad(&self, quad: usize, word: impl Fn(usize) -> u32) -> u32 {
        let (low, high) = (self.low_bits(), self.bits - self.low_bits());
        let plane = |start, bits| word(start + quad % bits) >> (quad / bits * bits) & plane_mask(bits);
        plane(0, low) | if high == 0 { 0 } else { plane(low, high) << low }
    }

    /// Block `index` of a row, given its words of codes and of scales.
    pub fn unpack(&self, index: usize, codes: impl Fn(usize) -> u32, scales: impl Fn(usize) -> u32) -> Block {
        let quads: [u32; 8] =
            std::array::from_fn(|quad| self.unpack_quad(quad, |word| codes(index * self.bits + word)));
        let field =
            |at: usize, bits| (0..bits).map(|bit| (scales((at + bit) / 32) >> ((at + bit) % 32) & 1) << bit).sum();
        Block {
            codes: bytemuck::cast(quads.map(u32::to_le)),
            factors: field(self.factors_at(index), self.factors_bits()),
            steps: field(self.steps_at(index), self.steps_bits()),
        }
    }
}

#[inline(always)]
const fn plane_mask(bits: usize) -> u32 {
    ((1 << bits) - 1) * 0x0101_0101
}

/// Eight quads as the words of their planes. Those past [`Scheme::bits`] are zero.
#[inline(always)]
pub fn pack_quads(scheme: &Scheme, quads: [u32; 8]) -> [u32; 8] {
    let (low, high, mut words) = (scheme.low_bits(), scheme.bits - scheme.low_bits(), [0; 8]);
    for (index, quad) in quads.into_iter().enumerate() {
        words[index % low] |= (quad & plane_mask(low)) << (index / low * low);
        if let Some(round) = index.checked_div(high) {
            words[low + index % high] |= (quad >> low & plane_mask(high)) << (round * high);
        }
    }
    words
}

impl PackedRow {
    /// Takes the place of what it held.
    pub fn fill(&mut self, quant: Quant, stored: &[u8]) {
        with_quant!(quant, |Q| self.fill_as::<Q>(stored));
    }

    fn fill_as<const Q: usize>(&mut self, stored: &[u8]) {
        let (quant, scheme) = const { (Quant::ALL[Q], Quant::ALL[Q].scheme()) };
        let blocks = stored.len() / quant.unit_bytes() * quant.unit() / BLOCK_TERMS;
        self.codes.resize(blocks * scheme.bits, 0);
        self.scales.clear();
        // A field is written as two words, of which the second may be past the end.
        self.scales.resize(scheme.scale_words(blocks) + 2, 0);
        for (index, words) in self.codes.chunks_exact_mut(scheme.bits).enumerate() {
            let block = quant.read(stored, index);
            let quads = bytemuck::cast::<_, [u32; 8]>(block.codes).map(u32::from_le);
            words.copy_from_slice(&pack_quads(&scheme, quads)[..scheme.bits]);
            self.scales[scheme.factors_at(index) / 32] |= block.factors << (scheme.factors_at(index) % 32);
            if scheme.is_stepped() {
                let (word, shifted) =
                    (scheme.steps_at(index) / 32, u64::from(block.steps) << (scheme.steps_at(index) % 32));
                self.scales[word] |= shifted as u32;
                self.scales[word + 1] |= (shifted >> 32) as u32;
            }
        }
        self.scales.truncate(scheme.scale_words(blocks));
    }

    /// Writes the row as lane `lane` of a panel `lanes` wide, which is all words of codes and then all of scales.
    pub fn interleave(&self, panel: &mut [u32], lane: usize, lanes: usize) {
        let (codes, scales) = panel.split_at_mut(self.codes.len() * lanes);
        for (target, words) in [(codes, &self.codes), (scales, &self.scales)] {
            target.chunks_exact_mut(lanes).zip(words).for_each(|(vector, &word)| vector[lane] = word);
        }
    }
}
