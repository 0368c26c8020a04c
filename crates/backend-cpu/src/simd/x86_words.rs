//! Integer dot products on AVX2 and AVX-512, each with or without VNNI.
//!
//! VNNI multiplies four bytes and adds them to a lane in one instruction. Without it, a byte multiply adds pairs into 16
//! bits, and as many of those as cannot overflow are added before they are widened. A pair of operands sums to 128 at
//! most, so that is one for 8-bit weights and a whole block for 5-bit ones.
//!
//! The only thing unsafe about each block here is that it needs the instruction set, and `self` is the proof of that.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::Words;

macro_rules! words {
    (
        $name:ident: $vector:ty, $lanes:literal lanes, $features:literal, $vnni_features:literal,
        $and:ident $xor:ident $down:ident $up:ident $add:ident $mul:ident $shuffle:ident $to_float:ident
        $add_floats:ident $mul_floats:ident $dot_halves:ident $dot_bytes:ident $add_halves:ident $vnni:ident,
        |$a:ident| $widen_half:expr
    ) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name<const VNNI: bool>(());

        impl<const VNNI: bool> $name<VNNI> {
            /// # Safety
            /// The processor must have the instruction set.
            pub unsafe fn new() -> Self {
                $name(())
            }
        }

        impl<const VNNI: bool> Words for $name<VNNI> {
            type Vector = $vector;

            const ROOMY: bool = $lanes == 16;

            #[inline(always)]
            fn enable<T>(self, body: impl FnOnce() -> T) -> T {
                #[target_feature(enable = $features)]
                #[inline(never)]
                fn plain<T>(body: impl FnOnce() -> T) -> T {
                    body()
                }
                #[target_feature(enable = $features)]
                #[target_feature(enable = $vnni_features)]
                #[inline(never)]
                fn with_vnni<T>(body: impl FnOnce() -> T) -> T {
                    body()
                }
                unsafe { if VNNI { with_vnni(body) } else { plain(body) } }
            }

            #[inline(always)]
            fn splat(self, word: u32) -> $vector {
                cast([word; $lanes])
            }

            #[inline(always)]
            fn and(self, a: $vector, b: $vector) -> $vector {
                unsafe { $and(a, b) }
            }

            #[inline(always)]
            fn xor(self, a: $vector, b: $vector) -> $vector {
                unsafe { $xor(a, b) }
            }

            #[inline(always)]
            fn shift_down(self, a: $vector, bits: usize) -> $vector {
                unsafe { $down(a, self.splat(bits as u32)) }
            }

            #[inline(always)]
            fn shift_up(self, a: $vector, bits: usize) -> $vector {
                unsafe { $up(a, self.splat(bits as u32)) }
            }

            #[inline(always)]
            fn add(self, a: $vector, b: $vector) -> $vector {
                unsafe { $add(a, b) }
            }

            #[inline(always)]
            fn mul(self, a: $vector, b: $vector) -> $vector {
                unsafe { $mul(a, b) }
            }

            #[inline(always)]
            fn look_up(self, table: [u8; 16], codes: $vector) -> $vector {
                unsafe { $shuffle(cast([table; $lanes / 4]), codes) }
            }

            #[inline(always)]
            fn to_float(self, a: $vector) -> $vector {
                unsafe { cast($to_float(a)) }
            }

            #[inline(always)]
            fn widen_half(self, $a: $vector) -> $vector {
                unsafe { cast($widen_half) }
            }

            #[inline(always)]
            fn add_floats(self, a: $vector, b: $vector) -> $vector {
                unsafe { cast($add_floats(cast(a), cast(b))) }
            }

            #[inline(always)]
            fn mul_floats(self, a: $vector, b: $vector) -> $vector {
                unsafe { cast($mul_floats(cast(a), cast(b))) }
            }

            #[inline(always)]
            fn dot_halves(self, a: $vector, b: $vector) -> $vector {
                unsafe { $dot_halves(a, b) }
            }

            #[inline(always)]
            fn dot(self, mut sum: $vector, weights: &[$vector], operands: &[$vector], largest: u32) -> $vector {
                let (run, mut pairs) = ((1 << (255 / largest).ilog2()).min(weights.len()), self.splat(0));
                for quad in 0..weights.len() {
                    if VNNI {
                        sum = unsafe { $vnni(sum, weights[quad], operands[quad]) };
                        continue;
                    }
                    pairs = unsafe { $add_halves(pairs, $dot_bytes(weights[quad], operands[quad])) };
                    if (quad + 1) % run == 0 {
                        (sum, pairs) = (self.add(sum, self.dot_halves(pairs, self.splat(0x1_0001))), self.splat(0));
                    }
                }
                sum
            }

            #[inline(always)]
            fn stepped_dot(self, sum: $vector, weights: &[$vector], operands: &[$vector], step: $vector) -> $vector {
                if VNNI {
                    return self.add(sum, self.mul(step, self.dot(self.splat(0), weights, operands, 63)));
                }
                let mut pairs = self.splat(0);
                for quad in 0..weights.len() {
                    pairs = unsafe { $add_halves(pairs, $dot_bytes(weights[quad], operands[quad])) };
                }
                self.add(sum, self.dot_halves(pairs, step))
            }

            #[inline(always)]
            fn prepare_step(self, step: $vector) -> $vector {
                if VNNI { step } else { self.halves(step, step) }
            }

            #[inline(always)]
            fn prefetch(self, address: *const u8) {
                unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
            }
        }
    };
}

words! {
    Words256: __m256i, 8 lanes, "avx2,fma,f16c", "avxvnni",
    _mm256_and_si256 _mm256_xor_si256 _mm256_srlv_epi32 _mm256_sllv_epi32 _mm256_add_epi32 _mm256_mullo_epi32
    _mm256_shuffle_epi8 _mm256_cvtepi32_ps _mm256_add_ps _mm256_mul_ps _mm256_madd_epi16 _mm256_maddubs_epi16
    _mm256_add_epi16 _mm256_dpbusd_avx_epi32,
    |a| _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256::<1>(a)))
}

words! {
    Words512: __m512i, 16 lanes, "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c", "avx512vnni",
    _mm512_and_si512 _mm512_xor_si512 _mm512_srlv_epi32 _mm512_sllv_epi32 _mm512_add_epi32 _mm512_mullo_epi32
    _mm512_shuffle_epi8 _mm512_cvtepi32_ps _mm512_add_ps _mm512_mul_ps _mm512_madd_epi16 _mm512_maddubs_epi16
    _mm512_add_epi16 _mm512_dpbusd_epi32,
    |a| _mm512_cvtph_ps(_mm512_cvtepi32_epi16(a))
}
