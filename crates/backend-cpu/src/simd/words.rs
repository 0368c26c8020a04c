//! One register of 32-bit lanes, for products with quantised weights.
//!
//! Unlike [`Simd`](super::Simd)'s vectors, these have the processor's own width: the kernel keeps a block's weights in
//! registers, and would not have room for 16 lanes of them everywhere. Integer sums are exact, so every instruction set
//! gives the same bits however it groups them.

use std::array::from_fn;

use bytemuck::Pod;
use half::f16;

/// An instruction set's integer side. Holding a value proves that the processor has it.
pub trait Words: Copy + Send + Sync + 'static {
    /// Each lane is an integer, an f32, four bytes or two halves.
    type Vector: Pod;

    /// Whether [`dot`](Self::dot) takes the weights' bytes as signed. Operands' always are.
    const SIGNED: bool = false;
    /// Whether there are registers for two vectors' worth of a block at once.
    const ROOMY: bool;

    /// As [`Simd::enable`](super::Simd::enable).
    fn enable<T>(self, body: impl FnOnce() -> T) -> T;

    fn splat(self, word: u32) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_down(self, a: Self::Vector, bits: usize) -> Self::Vector;
    fn shift_up(self, a: Self::Vector, bits: usize) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Each byte, which is below 16, becomes its entry.
    fn look_up(self, table: [u8; 16], codes: Self::Vector) -> Self::Vector;

    fn to_float(self, a: Self::Vector) -> Self::Vector;
    /// From an f16 in the low half, with zeros above it.
    fn widen_half(self, a: Self::Vector) -> Self::Vector;
    fn add_floats(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_floats(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The products of the signed low halves and of the high halves, added.
    fn dot_halves(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `sum` plus the products of the bytes of each of `weights` and `operands`. No weight is above `largest`.
    fn dot(self, sum: Self::Vector, weights: &[Self::Vector], operands: &[Self::Vector], largest: u32) -> Self::Vector;

    /// `sum` plus `step` times such products, of four vectors of weights under 64. `step` has been through
    /// [`prepare_step`](Self::prepare_step).
    #[inline(always)]
    fn stepped_dot(
        self,
        sum: Self::Vector,
        weights: &[Self::Vector],
        operands: &[Self::Vector],
        step: Self::Vector,
    ) -> Self::Vector {
        self.add(sum, self.mul(step, self.dot(self.splat(0), weights, operands, 63)))
    }

    #[inline(always)]
    fn prepare_step(self, step: Self::Vector) -> Self::Vector {
        step
    }

    /// The low halves of `low` and `high`, side by side.
    #[inline(always)]
    fn halves(self, low: Self::Vector, high: Self::Vector) -> Self::Vector {
        self.xor(self.and(low, self.splat(0xffff)), self.shift_up(high, 16))
    }

    /// Asks for a cache line. Any address will do.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

/// Work that is compiled once for each [`Words`].
pub trait WithWords {
    fn run(self, words: impl Words);
}

/// Arrays, for the compiler to vectorise as far as the target's baseline allows.
#[derive(Clone, Copy)]
pub struct Arrays<const ROOMY: bool>;

type Array = [u32; 4];

#[inline]
fn zip(a: Array, b: Array, combine: impl Fn(u32, u32) -> u32) -> Array {
    from_fn(|lane| combine(a[lane], b[lane]))
}

impl<const ROOMY: bool> Words for Arrays<ROOMY> {
    type Vector = Array;

    const ROOMY: bool = ROOMY;

    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    fn splat(self, word: u32) -> Array {
        [word; _]
    }

    fn and(self, a: Array, b: Array) -> Array {
        zip(a, b, |a, b| a & b)
    }

    fn xor(self, a: Array, b: Array) -> Array {
        zip(a, b, |a, b| a ^ b)
    }

    fn shift_down(self, a: Array, bits: usize) -> Array {
        a.map(|a| a >> bits)
    }

    fn shift_up(self, a: Array, bits: usize) -> Array {
        a.map(|a| a << bits)
    }

    fn add(self, a: Array, b: Array) -> Array {
        zip(a, b, u32::wrapping_add)
    }

    fn mul(self, a: Array, b: Array) -> Array {
        zip(a, b, u32::wrapping_mul)
    }

    fn look_up(self, table: [u8; 16], codes: Array) -> Array {
        bytemuck::cast(bytemuck::cast::<_, [u8; 16]>(codes).map(|code| table[usize::from(code % 16)]))
    }

    fn to_float(self, a: Array) -> Array {
        a.map(|a| (a as i32 as f32).to_bits())
    }

    fn widen_half(self, a: Array) -> Array {
        a.map(|a| f16::from_bits(a as u16).to_f32().to_bits())
    }

    fn add_floats(self, a: Array, b: Array) -> Array {
        zip(a, b, |a, b| (f32::from_bits(a) + f32::from_bits(b)).to_bits())
    }

    fn mul_floats(self, a: Array, b: Array) -> Array {
        zip(a, b, |a, b| (f32::from_bits(a) * f32::from_bits(b)).to_bits())
    }

    fn dot_halves(self, a: Array, b: Array) -> Array {
        zip(a, b, |a, b| (i32::from(a as i16) * i32::from(b as i16) + (a as i32 >> 16) * (b as i32 >> 16)) as u32)
    }

    #[inline]
    fn dot(self, sum: Array, weights: &[Array], operands: &[Array], _largest: u32) -> Array {
        let mut products = [0i32; 16];
        for (&weights, &operands) in weights.iter().zip(operands) {
            let (weights, operands): ([u8; 16], [i8; 16]) = (bytemuck::cast(weights), bytemuck::cast(operands));
            (0..16).for_each(|byte| products[byte] += i32::from(i16::from(weights[byte]) * i16::from(operands[byte])));
        }
        from_fn(|lane| sum[lane].wrapping_add_signed(products[4 * lane..][..4].iter().sum()))
    }
}
