//! A block of weights in registers, and its product with a block of operands.

use lockstep_core::quant::{Quant, Scale, Scheme};

use super::operands::Operand;
use crate::simd::{Lanes, Words};

/// Whether unpacked weights have their top bit flipped, to make signed bytes of them.
#[inline(always)]
pub const fn is_flipped<W: Words>(scheme: &Scheme) -> bool {
    W::SIGNED && scheme.zero == 128
}

/// One block of one vector of outputs.
#[derive(Clone, Copy)]
pub struct Unpacked<W: Words> {
    quads: [W::Vector; 8],
    /// With one group, these include its step and its min. That product is exact.
    factors: [W::Vector; 2],
    /// With two: their steps, and as halves either their mins or their steps times minus the zero.
    steps: [W::Vector; 2],
    offsets: W::Vector,
}

impl<W: Words> Unpacked<W> {
    #[inline(always)]
    pub fn zero(w: W) -> Self {
        Unpacked { quads: [w.splat(0); 8], factors: [w.splat(0); 2], steps: [w.splat(0); 2], offsets: w.splat(0) }
    }

    /// `part` says which of a panel's lanes, if a vector has fewer.
    #[inline(always)]
    pub fn of<const Q: usize>(w: W, panel: &[Lanes<u32>], part: usize, block: usize, blocks: usize) -> Self {
        let (scheme, mut unpacked) = (const { Quant::ALL[Q].scheme() }, Self::zero(w));
        let (codes, scales) = panel.split_at(blocks * scheme.bits);
        let (codes, low, high) =
            (&codes[block * scheme.bits..][..scheme.bits], scheme.low_bits(), scheme.bits - scheme.low_bits());
        for quad in 0..8 {
            let mut bytes = load::<W>(&codes[quad % low], part);
            if low < 8 {
                bytes = w.and(w.shift_down(bytes, quad / low * low), w.splat(((1 << low) - 1) * 0x0101_0101));
            }
            if let Some(round) = quad.checked_div(high) {
                let (word, at) = (load::<W>(&codes[low + quad % high], part), round * high);
                let moved = if at < low { w.shift_up(word, low - at) } else { w.shift_down(word, at - low) };
                bytes = w.xor(bytes, w.and(moved, w.splat((((1 << high) - 1) * 0x0101_0101) << low)));
            }
            if let Some(table) = scheme.table {
                bytes = w.look_up(table, bytes);
            }
            unpacked.quads[quad] = if is_flipped::<W>(&scheme) { w.xor(bytes, w.splat(0x8080_8080)) } else { bytes };
        }
        unpacked.scale::<Q>(w, scales, part, block);
        unpacked
    }

    #[inline(always)]
    fn scale<const Q: usize>(&mut self, w: W, scales: &[Lanes<u32>], part: usize, block: usize) {
        let scheme = const { Quant::ALL[Q].scheme() };
        let at = scheme.factors_at(block);
        let factors = w.shift_down(load::<W>(&scales[at / 32], part), at % 32);
        self.factors = match scheme.scale {
            Scale::Power => [power(w, field(w, factors, 0, 8)), w.splat(0)],
            _ => [w.widen_half(field(w, factors, 0, 16)), w.widen_half(w.shift_down(factors, 16))],
        };
        let Scale::Stepped { groups, bits, zero } = scheme.scale else { return };
        let at = scheme.steps_at(block);
        let mut fields = w.shift_down(load::<W>(&scales[at / 32], part), at % 32);
        if at % 32 + scheme.steps_bits() > 32 {
            fields = w.xor(fields, w.shift_up(load::<W>(&scales[at / 32 + 1], part), 32 - at % 32));
        }
        let (first, second, less) = (field(w, fields, 0, bits), field(w, fields, 1, bits), w.splat(-zero as u32));
        if groups == 1 {
            let [factor, min_factor] = self.factors;
            self.factors =
                [w.mul_floats(factor, w.to_float(w.add(first, less))), w.mul_floats(min_factor, w.to_float(second))];
            return;
        }
        let (first, second, level) = (w.add(first, less), w.add(second, less), w.splat(-scheme.zero as u32));
        self.steps = [w.prepare_step(first), w.prepare_step(second)];
        self.offsets = match scheme.mins {
            true => w.halves(field(w, fields, 2, bits), field(w, fields, 3, bits)),
            false => w.halves(w.mul(first, level), w.mul(second, level)),
        };
    }

    /// The block's exact sums for each output: of its stepped levels as an integer, and of its mins as a float.
    #[inline(always)]
    pub fn dot<const Q: usize>(&self, w: W, operand: &Operand) -> [W::Vector; 2] {
        let scheme = const { Quant::ALL[Q].scheme() };
        let (mut quads, sums, nothing) = ([w.splat(0); 8], w.splat(operand.sums), w.splat(0));
        for quad in 0..8 {
            quads[quad] = w.splat(operand.quads[quad]);
        }
        if scheme.steps().0 == 1 {
            let largest = if scheme.table.is_some() { (2 * scheme.zero).min(255) } else { (1 << scheme.bits) - 1 };
            return [w.dot(if scheme.mins { nothing } else { sums }, &self.quads, &quads, largest as u32), sums];
        }
        let offset = w.dot_halves(self.offsets, sums);
        let first =
            w.stepped_dot(if scheme.mins { nothing } else { offset }, &self.quads[..4], &quads[..4], self.steps[0]);
        [w.stepped_dot(first, &self.quads[4..], &quads[4..], self.steps[1]), w.to_float(offset)]
    }

    /// What those add to each output.
    #[inline(always)]
    pub fn term<const Q: usize>(&self, w: W, [levels, mins]: [W::Vector; 2], scale: f32) -> W::Vector {
        let mut term = w.mul_floats(w.to_float(levels), self.factors[0]);
        if const { Quant::ALL[Q].scheme().mins } {
            term = w.add_floats(term, w.mul_floats(mins, self.factors[1]));
        }
        w.mul_floats(term, w.splat(scale.to_bits()))
    }
}

#[inline(always)]
fn load<W: Words>(lanes: &Lanes<u32>, part: usize) -> W::Vector {
    let width = size_of::<W::Vector>() / size_of::<u32>();
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lanes[part * width..][..width]))
}

#[inline(always)]
fn field<W: Words>(w: W, fields: W::Vector, index: usize, bits: usize) -> W::Vector {
    w.and(w.shift_down(fields, index * bits), w.splat((1 << bits) - 1))
}

/// `2^(exponent - 128)`, as the product of two halves so that the smallest come out subnormal.
#[inline(always)]
fn power<W: Words>(w: W, exponent: W::Vector) -> W::Vector {
    let (low, high) = (w.shift_down(exponent, 1), w.shift_down(w.add(exponent, w.splat(1)), 1));
    w.mul_floats(w.shift_up(w.add(low, w.splat(63)), 23), w.shift_up(w.add(high, w.splat(63)), 23))
}
