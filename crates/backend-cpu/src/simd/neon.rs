//! NEON, which every 64-bit Arm processor has.
//!
//! The only thing unsafe about each block here is that it needs the instruction set. Memory is reached through
//! references and `bytemuck` casts, never through pointers.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::{arch::aarch64::*, array::from_fn};

use bytemuck::cast;
use half::{bf16, f16};

use super::{Lanes, Simd, WithWords, neon_words::Words128};

/// Thirty-two registers: twenty-four sums, four of weights and the operands.
#[derive(Clone, Copy, Debug)]
pub struct Neon(pub Option<Words128<true>>);

impl Simd for Neon {
    type Vector = [float32x4_t; 4];

    const TILE_ROWS: usize = 6;
    const WIDE_TILE_ROWS: usize = 2;

    #[inline(never)]
    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    fn with_words(self, work: impl WithWords) {
        match self.0 {
            Some(words) => work.run(words),
            None => work.run(Words128::<false>::detect().expect("it needs only NEON")),
        }
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Vector {
        unsafe { [vdupq_n_f32(x); 4] }
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Self::Vector {
        cast(*from)
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Vector {
        let quarters: [uint16x4_t; 4] = cast(*from);
        from_fn(|i| unsafe { vcvt_f32_f16(vreinterpret_f16_u16(quarters[i])) })
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Vector {
        let [a, b]: [uint32x4_t; 2] = cast(*from);
        unsafe {
            let high = vdupq_n_u32(!0xffff);
            cast([vshlq_n_u32::<16>(a), vshlq_n_u32::<16>(b), vandq_u32(a, high), vandq_u32(b, high)])
        }
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector) -> Lanes {
        cast(vector)
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| unsafe { vaddq_f32(a[i], b[i]) })
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|i| unsafe { vmulq_f32(a[i], b[i]) })
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        from_fn(|i| unsafe { vfmaq_f32(c[i], a[i], b[i]) })
    }
}
