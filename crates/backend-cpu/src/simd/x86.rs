//! AVX2 and AVX-512.
//!
//! The only thing unsafe about each block here is that it needs the instruction set, and `self` is the proof of that.
//! Memory is reached through references and `bytemuck` casts, never through pointers.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::{
    Lanes, Simd, WithWords,
    x86_words::{Words256, Words512},
};

/// Sixteen registers: twelve sums, two of weights, an operand and a mask.
#[derive(Clone, Copy, Debug)]
pub struct Avx2 {
    /// The upper half of a word. Given a constant, the compiler would blend instead of mask, and a blend takes turns
    /// from the multiply-add units.
    high: i32,
    vnni: bool,
}

impl Avx2 {
    pub fn detect(vnni: bool) -> Option<Self> {
        let present = (!vnni || is_x86_feature_detected!("avxvnni"))
            && is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Avx2 { high: std::hint::black_box(!0xffff), vnni })
    }

    pub fn has_vnni(self) -> bool {
        self.vnni
    }
}

/// Folds the upper half of a vector onto the lower until one lane is left.
macro_rules! fold {
    ($halves:expr, $wide:ident, $narrow:ident) => {
        unsafe {
            let [low, high]: [__m128; 2] = cast($wide($halves[0], $halves[1]));
            let four = $narrow(low, high);
            let two = $narrow(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32($narrow(two, _mm_movehdup_ps(two)))
        }
    };
}

impl Simd for Avx2 {
    type Vector = [__m256; 2];

    const TILE_ROWS: usize = 6;
    const WIDE_TILE_ROWS: usize = 2;

    #[inline(always)]
    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        unsafe { enabled(body) }
    }

    fn with_words(self, work: impl WithWords) {
        unsafe { if self.vnni { work.run(Words256::<true>::new()) } else { work.run(Words256::<false>::new()) } }
    }

    #[inline(always)]
    fn store_f16(self, [low, high]: Self::Vector) -> Lanes<f16> {
        unsafe {
            cast([
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
            ])
        }
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Vector {
        unsafe { [_mm256_set1_ps(x); 2] }
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> Self::Vector {
        cast(*from)
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> Self::Vector {
        let [low, high]: [__m128i; 2] = cast(*from);
        unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] }
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Vector {
        let words: __m256i = cast(*from);
        unsafe { [cast(_mm256_slli_epi32::<16>(words)), cast(_mm256_and_si256(words, _mm256_set1_epi32(self.high)))] }
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector) -> Lanes {
        cast(vector)
    }

    #[inline(always)]
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        unsafe { [_mm256_add_ps(a[0], b[0]), _mm256_add_ps(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        unsafe { [_mm256_mul_ps(a[0], b[0]), _mm256_mul_ps(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        unsafe { [_mm256_fmadd_ps(a[0], b[0], c[0]), _mm256_fmadd_ps(a[1], b[1], c[1])] }
    }

    #[inline(always)]
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        unsafe { [_mm256_max_ps(a[0], b[0]), _mm256_max_ps(a[1], b[1])] }
    }

    #[inline(always)]
    fn sum_lanes(self, vector: Self::Vector) -> f32 {
        fold!(vector, _mm256_add_ps, _mm_add_ps)
    }

    #[inline(always)]
    fn max_lanes(self, vector: Self::Vector) -> f32 {
        fold!(vector, _mm256_max_ps, _mm_max_ps)
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

/// Thirty-two registers: up to twenty-four sums.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(Avx2, bool);

impl Avx512 {
    pub fn detect(vnni: bool) -> Option<Self> {
        let present = (!vnni || is_x86_feature_detected!("avx512vnni"))
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        Avx2::detect(false).filter(|_| present).map(|avx2| Avx512(avx2, vnni))
    }

    pub fn has_vnni(self) -> bool {
        self.1
    }
}

impl Simd for Avx512 {
    type Vector = __m512;

    const TILE_ROWS: usize = 12;
    const WIDE_TILE_ROWS: usize = 12;

    #[inline(always)]
    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")]
        #[inline(never)]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        unsafe { enabled(body) }
    }

    fn with_words(self, work: impl WithWords) {
        unsafe { if self.has_vnni() { work.run(Words512::<true>::new()) } else { work.run(Words512::<false>::new()) } }
    }

    #[inline(always)]
    fn store_f16(self, vector: __m512) -> Lanes<f16> {
        unsafe { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector)) }
    }

    #[inline(always)]
    fn splat(self, x: f32) -> __m512 {
        unsafe { _mm512_set1_ps(x) }
    }

    #[inline(always)]
    fn load(self, from: &Lanes) -> __m512 {
        cast(*from)
    }

    #[inline(always)]
    fn load_f16(self, from: &Lanes<f16>) -> __m512 {
        unsafe { _mm512_cvtph_ps(cast(*from)) }
    }

    #[inline(always)]
    fn load_bf16(self, from: &Lanes<bf16>) -> __m512 {
        // Both halves of the register get the eight words, and one byte shuffle moves each word's low number up in
        // the first half and keeps its high number in the second. An index of 0x80 gives a zero byte.
        const PICK: [u32; 16] = {
            let mut pick = [0; 16];
            let mut lane = 0;
            while lane < 16 {
                let byte = (lane % 4 * 4 + lane / 8 * 2) as u32;
                pick[lane] = (byte + 1) << 24 | byte << 16 | 0x8080;
                lane += 1;
            }
            pick
        };
        unsafe { cast(_mm512_shuffle_epi8(_mm512_broadcast_i64x4(cast(*from)), cast(PICK))) }
    }

    #[inline(always)]
    fn store(self, vector: __m512) -> Lanes {
        cast(vector)
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_max_ps(a, b) }
    }

    #[inline(always)]
    fn sum_lanes(self, vector: __m512) -> f32 {
        self.0.sum_lanes(cast(vector))
    }

    #[inline(always)]
    fn max_lanes(self, vector: __m512) -> f32 {
        self.0.max_lanes(cast(vector))
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        self.0.prefetch(address);
    }
}
