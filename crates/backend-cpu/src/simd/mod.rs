//! One vector of 16 floats, on every instruction set.
//!
//! A vector is one register under AVX-512, two under AVX2 and four under NEON. So packed layouts, kernels and
//! summation orders are the same everywhere, and only the number of vectors that a kernel keeps in registers differs.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "aarch64")]
mod neon_words;
mod portable;
mod words;
#[cfg(target_arch = "x86_64")]
mod x86;
#[cfg(target_arch = "x86_64")]
mod x86_words;

use half::{bf16, f16, slice::HalfFloatSliceExt};
use lockstep_core::arithmetic::flush;
use portable::Portable;
pub use words::{WithWords, Words};

use crate::math::{LANES, fold_lanes, larger};

/// The numbers of one vector in memory.
pub type Lanes<T = f32> = [T; LANES];

/// An instruction set. Holding a value proves that the processor has it.
pub trait Simd: Copy + Send + Sync + 'static {
    type Vector: Copy;

    /// The most rows that a register tile one vector wide can have.
    const TILE_ROWS: usize;
    /// The most rows that a register tile two vectors wide can have.
    const WIDE_TILE_ROWS: usize;

    /// Runs `body` with this instruction set enabled. Mark the closure, and all that it calls, `#[inline(always)]`.
    fn enable<T>(self, body: impl FnOnce() -> T) -> T;

    /// Runs `work` with the best integer instructions that go with this set.
    fn with_words(self, work: impl WithWords);

    fn splat(self, x: f32) -> Self::Vector;
    fn load(self, from: &Lanes) -> Self::Vector;
    fn load_f16(self, from: &Lanes<f16>) -> Self::Vector;
    /// Expects the order of [`Number::slot`].
    fn load_bf16(self, from: &Lanes<bf16>) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> Lanes;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, fused or not. For a rounded operand and a 16-bit number the two are the same.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// Each byte as a number from 0 to 255.
    #[inline(always)]
    fn load_bytes(self, from: &Lanes<u8>) -> Self::Vector {
        let mut lanes = [0.0; LANES];
        for (lane, &byte) in lanes.iter_mut().zip(from) {
            *lane = byte.into();
        }
        self.load(&lanes)
    }

    /// Rounds to nearest.
    #[inline(always)]
    fn store_f16(self, vector: Self::Vector) -> Lanes<f16> {
        let mut narrow = [f16::ZERO; LANES];
        narrow.convert_from_f32_slice(&self.store(vector));
        narrow
    }

    /// [`larger`], lane by lane.
    #[inline(always)]
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let (a, b) = (self.store(a), self.store(b));
        self.load(&std::array::from_fn(|lane| larger(a[lane], b[lane])))
    }

    /// [`flush`], lane by lane.
    #[inline(always)]
    fn flush(self, vector: Self::Vector) -> Self::Vector {
        let mut lanes = self.store(vector);
        for lane in &mut lanes {
            *lane = flush(*lane);
        }
        self.load(&lanes)
    }

    /// Adds the lanes in the order of [`fold_lanes`].
    #[inline(always)]
    fn sum_lanes(self, vector: Self::Vector) -> f32 {
        fold_lanes(self.store(vector), |a, b| a + b)
    }

    #[inline(always)]
    fn max_lanes(self, vector: Self::Vector) -> f32 {
        fold_lanes(self.store(vector), larger)
    }

    /// Asks for a cache line. Any address will do.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

/// A type that weights are kept in.
pub trait Number: bytemuck::Pod + Send + Sync {
    /// Where in memory a lane's number goes.
    fn slot(lane: usize) -> usize {
        lane
    }

    fn widen(self) -> f32;

    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Vector;
}

impl Number for f32 {
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Vector {
        simd.load(from)
    }
}

impl Number for f16 {
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Vector {
        simd.load_f16(from)
    }
}

impl Number for bf16 {
    /// Lanes `i` and `i + 8` share a 32-bit word, so a shift widens one and a mask the other, with no shuffle.
    #[inline(always)]
    fn slot(lane: usize) -> usize {
        lane % 8 * 2 + lane / 8
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: &Lanes<Self>) -> S::Vector {
        simd.load_bf16(from)
    }
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Kind);

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable(Portable<3, 1>),
    #[cfg(feature = "wide-tiles")]
    WideTiles(Portable<12, 12>),
}

impl Isa {
    /// All that this processor has, fastest first. The last is always the portable one.
    pub fn available() -> Vec<Isa> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect(true).map(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect(false).map(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect(true).map(Kind::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect(false).map(Kind::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon_words::Words128::detect().map(|words| Kind::Neon(neon::Neon(Some(words)))),
            #[cfg(target_arch = "aarch64")]
            Some(Kind::Neon(neon::Neon(None))),
            Some(Kind::Portable(Portable)),
        ];
        kinds.into_iter().flatten().map(Isa).collect()
    }

    /// Portable code with the register tiles of AVX-512, so that any machine can test those shapes.
    #[cfg(feature = "wide-tiles")]
    pub const WIDE_TILES: Isa = Isa(Kind::WideTiles(Portable));

    /// The usual name.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(simd) => {
                if simd.has_vnni() {
                    "AVX-512 with VNNI"
                } else {
                    "AVX-512"
                }
            }
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(simd) => {
                if simd.has_vnni() {
                    "AVX2 with VNNI"
                } else {
                    "AVX2"
                }
            }
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(simd) => {
                if simd.0.is_some() {
                    "NEON with dot products"
                } else {
                    "NEON"
                }
            }
            Kind::Portable(_) => "portable",
            #[cfg(feature = "wide-tiles")]
            Kind::WideTiles(_) => "portable with wide tiles",
        }
    }
}

/// Evaluates an expression that is generic over [`Simd`], with the value that an [`Isa`] holds.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Kind::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Kind::Neon($simd) => $body,
            $crate::simd::Kind::Portable($simd) => $body,
            #[cfg(feature = "wide-tiles")]
            $crate::simd::Kind::WideTiles($simd) => $body,
        }
    };
}
pub(crate) use with_simd;
