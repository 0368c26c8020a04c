//! Integer dot products on NEON, with the dot-product extension or with widening multiplies.
//!
//! The only thing unsafe about each block here is that it needs the instruction set, and `self` is the proof of that.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::{aarch64::*, asm};

use bytemuck::cast;

use super::Words;

#[derive(Clone, Copy, Debug)]
pub struct Words128<const DOT: bool>(());

impl<const DOT: bool> Words128<DOT> {
    pub fn detect() -> Option<Self> {
        (!DOT || std::arch::is_aarch64_feature_detected!("dotprod")).then_some(Words128(()))
    }
}

/// The intrinsic for this instruction is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sum
}

impl<const DOT: bool> Words for Words128<DOT> {
    type Vector = int32x4_t;

    const SIGNED: bool = true;
    const ROOMY: bool = true;

    #[inline(always)]
    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        if DOT { unsafe { enabled(body) } } else { body() }
    }

    #[inline(always)]
    fn splat(self, word: u32) -> int32x4_t {
        cast([word; 4])
    }

    #[inline(always)]
    fn and(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { vandq_s32(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { veorq_s32(a, b) }
    }

    #[inline(always)]
    fn shift_down(self, a: int32x4_t, bits: usize) -> int32x4_t {
        unsafe { cast(vshlq_u32(cast(a), vdupq_n_s32(-(bits as i32)))) }
    }

    #[inline(always)]
    fn shift_up(self, a: int32x4_t, bits: usize) -> int32x4_t {
        unsafe { vshlq_s32(a, vdupq_n_s32(bits as i32)) }
    }

    #[inline(always)]
    fn add(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { vaddq_s32(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { vmulq_s32(a, b) }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], codes: int32x4_t) -> int32x4_t {
        unsafe { cast(vqtbl1q_u8(cast(table), cast(codes))) }
    }

    #[inline(always)]
    fn to_float(self, a: int32x4_t) -> int32x4_t {
        unsafe { cast(vcvtq_f32_s32(a)) }
    }

    #[inline(always)]
    fn widen_half(self, a: int32x4_t) -> int32x4_t {
        unsafe { cast(vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(a)))) }
    }

    #[inline(always)]
    fn add_floats(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { cast(vaddq_f32(cast(a), cast(b))) }
    }

    #[inline(always)]
    fn mul_floats(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { cast(vmulq_f32(cast(a), cast(b))) }
    }

    #[inline(always)]
    fn dot_halves(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        let (a, b): (int16x8_t, int16x8_t) = (cast(a), cast(b));
        unsafe { vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)) }
    }

    #[inline(always)]
    fn dot(self, mut sum: int32x4_t, weights: &[int32x4_t], operands: &[int32x4_t], _largest: u32) -> int32x4_t {
        for quad in 0..weights.len() {
            let (a, b): (int8x16_t, int8x16_t) = (cast(weights[quad]), cast(operands[quad]));
            sum = match DOT {
                true => unsafe { signed_dot(sum, weights[quad], operands[quad]) },
                false => unsafe {
                    vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
                },
            };
        }
        sum
    }
}
