//! Quantised weights.
//!
//! Every stored type is a case of one [`Scheme`]. A row is blocks of 32 weights, each cut into one or two groups, and
//!
//! ```text
//! weight = factor × step[group] × level(code) + min_factor × min[group]
//! ```
//!
//! where the factors are floats and all else is small integers. So a backend has one kernel, specialised by a scheme's
//! constants. [`Quant::read`] takes a block out of a file's layout, and [`PackedRow`] lays blocks out for kernels in
//! the same number of bits.

mod operands;
mod packed;
mod stored;
#[cfg(test)]
mod tests;

use half::f16;
pub use operands::Operands;
pub use packed::{PackedRow, pack_quads};

/// Weights in a block. A product's input is quantised in blocks of the same size.
pub const BLOCK_TERMS: usize = 32;
/// Blocks in a span, which is what shares one pair of factors under [`Scale::Stepped`].
pub const SPAN_BLOCKS: usize = 8;

/// A quantised type, by its name in GGUF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, non_camel_case_types, clippy::upper_case_acronyms, reason = "GGUF defines these names")]
pub enum Quant {
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
}

/// How a type's bits stand for weights.
#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    /// In one code.
    pub bits: usize,
    /// If there is one, a code stands for its entry here.
    pub table: Option<[u8; 16]>,
    /// A level is the code, or its entry, less this.
    pub zero: i32,
    /// Whether there are mins.
    pub mins: bool,
    /// Where the factors and steps are.
    pub scale: Scale,
}

/// Where a block's scale comes from. Unless it is stepped, a block is one group whose step and min are 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Each block has an f16 factor, and another if there are mins.
    Half,
    /// Each block has a byte `e`, and its factor is `2^(e - 128)`.
    Power,
    /// Each span has such f16 factors. Each block has a field for each group's step, and then one for each group's min.
    Stepped {
        /// In a block.
        groups: usize,
        /// In a field.
        bits: usize,
        /// A step is its field less this.
        zero: i32,
    },
}

/// One block, with the bits that belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// One for each weight.
    pub codes: [u8; BLOCK_TERMS],
    /// The factor, and above it the mins' factor.
    pub factors: u32,
    /// The fields of [`Scale::Stepped`], from the low bits up.
    pub steps: u32,
}

const NON_LINEAR: [u8; 16] = [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];
/// Twice each 4-bit float, plus 12.
const FLOAT_4: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

impl Quant {
    /// Every type, at the index that it casts to.
    pub const ALL: [Quant; 13] = {
        use Quant::*;
        [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4]
    };

    /// What its bits mean.
    #[inline(always)]
    pub const fn scheme(self) -> Scheme {
        const fn stepped(groups: usize, bits: usize, zero: i32) -> Scale {
            Scale::Stepped { groups, bits, zero }
        }
        let (bits, table, zero, mins, scale) = match self {
            Quant::Q8_0 => (8, None, 128, false, Scale::Half),
            Quant::Q4_0 => (4, None, 8, false, Scale::Half),
            Quant::Q4_1 => (4, None, 0, true, Scale::Half),
            Quant::Q5_0 => (5, None, 16, false, Scale::Half),
            Quant::Q5_1 => (5, None, 0, true, Scale::Half),
            Quant::Q2_K => (2, None, 0, true, stepped(2, 4, 0)),
            Quant::Q3_K => (3, None, 4, false, stepped(2, 6, 32)),
            Quant::Q4_K => (4, None, 0, true, stepped(1, 6, 0)),
            Quant::Q5_K => (5, None, 0, true, stepped(1, 6, 0)),
            Quant::Q6_K => (6, None, 32, false, stepped(2, 8, 128)),
            Quant::IQ4_NL => (4, Some(NON_LINEAR), 128, false, Scale::Half),
            Quant::IQ4_XS => (4, Some(NON_LINEAR), 128, false, stepped(1, 6, 32)),
            Quant::MXFP4 => (4, Some(FLOAT_4), 12, false, Scale::Power),
        };
        Scheme { bits, table, zero, mins, scale }
    }

    /// A row's length is a multiple of this.
    pub const fn unit(self) -> usize {
        if self.scheme().is_stepped() { SPAN_BLOCKS * BLOCK_TERMS } else { BLOCK_TERMS }
    }

    /// The size of that many weights, in a file and once packed.
    pub const fn unit_bytes(self) -> usize {
        let scheme = self.scheme();
        (self.unit() * scheme.bits + scheme.span_bits() * self.unit() / (SPAN_BLOCKS * BLOCK_TERMS)) / 8
    }
}

/// Evaluates an expression with a constant that is a [`Quant`]'s index, so that it is compiled once for each scheme.
#[macro_export]
macro_rules! with_quant {
    ($quant:expr, |$index:ident| $body:expr) => {
        $crate::with_quant!($quant, $index, $body, Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4)
    };
    ($quant:expr, $index:ident, $body:expr, $($name:ident)+) => {
        match $quant {$(
            $crate::quant::Quant::$name => {
                const $index: usize = $crate::quant::Quant::$name as usize;
                $body
            }
        )+}
    };
}

impl Scheme {
    /// Whether its scale is [`Scale::Stepped`].
    #[inline(always)]
    pub const fn is_stepped(&self) -> bool {
        matches!(self.scale, Scale::Stepped { .. })
    }

    /// Groups in a block, bits in a step or a min, and the field of a step of zero.
    #[inline(always)]
    pub const fn steps(&self) -> (usize, usize, i32) {
        match self.scale {
            Scale::Stepped { groups, bits, zero } => (groups, bits, zero),
            Scale::Half | Scale::Power => (1, 0, 0),
        }
    }

    /// Bits in [`Block::factors`].
    #[inline(always)]
    pub const fn factors_bits(&self) -> usize {
        (if matches!(self.scale, Scale::Power) { 8 } else { 16 }) << self.mins as usize
    }

    /// Bits in [`Block::steps`].
    #[inline(always)]
    pub const fn steps_bits(&self) -> usize {
        (self.steps().0 * self.steps().1) << self.mins as usize
    }

    /// Bits of factors and steps in a span.
    #[inline(always)]
    pub const fn span_bits(&self) -> usize {
        self.factors_bits() * if self.is_stepped() { 1 } else { SPAN_BLOCKS } + SPAN_BLOCKS * self.steps_bits()
    }

    /// The scheme as named numbers, for specialising a GPU kernel. A table's words hold its levels as signed bytes.
    pub fn constants(&self) -> [(&'static str, usize); 18] {
        let (groups, step_bits, step_zero) = self.steps();
        let table = |word: u8| u32::from_le_bytes([0, 1, 2, 3].map(|byte| self.level(4 * word + byte) as u8)) as usize;
        [
            ("BITS", self.bits),
            ("LOW_BITS", self.low_bits()),
            ("ZERO", self.zero as usize),
            ("HAS_TABLE", self.table.is_some().into()),
            ("TABLE_0", table(0)),
            ("TABLE_1", table(1)),
            ("TABLE_2", table(2)),
            ("TABLE_3", table(3)),
            ("HAS_MINS", self.mins.into()),
            ("IS_POWER", (self.scale == Scale::Power).into()),
            ("IS_STEPPED", self.is_stepped().into()),
            ("STEP_GROUPS", groups),
            ("STEP_BITS", step_bits),
            ("STEP_ZERO", step_zero as usize),
            ("FACTORS_BITS", self.factors_bits()),
            ("STEPS_BITS", self.steps_bits()),
            ("SPAN_BITS", self.span_bits()),
            ("SPAN_BLOCKS", SPAN_BLOCKS),
        ]
    }

    /// The integer that a code stands for.
    pub fn level(&self, code: u8) -> i32 {
        i32::from(self.table.map_or(code, |table| table[usize::from(code)])) - self.zero
    }

    /// A block's factor, and its mins' factor.
    pub fn factors(&self, block: &Block) -> [f32; 2] {
        match (self.scale, block.factors) {
            (Scale::Power, exponent @ 0..2) => [f32::from_bits(0x0020_0000 << exponent), 0.0],
            (Scale::Power, exponent) => [f32::from_bits((exponent - 1) << 23), 0.0],
            (_, halves) => [halves as u16, (halves >> 16) as u16].map(|bits| f16::from_bits(bits).to_f32()),
        }
    }

    /// The step and the min of the group that weight `term` of a block is in.
    pub fn step_and_min(&self, block: &Block, term: usize) -> [i32; 2] {
        let Scale::Stepped { groups, bits, zero } = self.scale else { return [1, 1] };
        let field = |index: usize| (block.steps >> (index * bits) & ((1 << bits) - 1)) as i32;
        let group = term * groups / BLOCK_TERMS;
        [field(group) - zero, field(groups + group)]
    }

    /// A block's weights. Only the addition of a min rounds.
    pub fn decode(&self, block: &Block) -> [f32; BLOCK_TERMS] {
        let [factor, min_factor] = self.factors(block);
        std::array::from_fn(|term| {
            let [step, min] = self.step_and_min(block, term);
            let scaled = factor * step as f32 * self.level(block.codes[term]) as f32;
            if self.mins { scaled + min_factor * min as f32 } else { scaled }
        })
    }
}
