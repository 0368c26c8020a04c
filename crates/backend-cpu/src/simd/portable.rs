//! Arrays, for the compiler to vectorise as far as the target's baseline allows.

use std::array::from_fn;

use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{Lanes, Number, Simd, WithWords, words::Arrays};

#[derive(Clone, Copy, Debug)]
pub struct Portable<const TILE_ROWS: usize, const WIDE_TILE_ROWS: usize>;

impl<const TILE_ROWS: usize, const WIDE_TILE_ROWS: usize> Simd for Portable<TILE_ROWS, WIDE_TILE_ROWS> {
    type Vector = Lanes;

    const TILE_ROWS: usize = TILE_ROWS;
    const WIDE_TILE_ROWS: usize = WIDE_TILE_ROWS;

    fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    fn with_words(self, work: impl WithWords) {
        if const { WIDE_TILE_ROWS > 1 } { work.run(Arrays::<true>) } else { work.run(Arrays::<false>) }
    }

    #[inline]
    fn splat(self, x: f32) -> Lanes {
        [x; _]
    }

    #[inline]
    fn load(self, from: &Lanes) -> Lanes {
        *from
    }

    #[inline]
    fn load_f16(self, from: &Lanes<f16>) -> Lanes {
        let mut lanes = [0.0; _];
        from.convert_to_f32_slice(&mut lanes);
        lanes
    }

    #[inline]
    fn load_bf16(self, from: &Lanes<bf16>) -> Lanes {
        from_fn(|lane| from[bf16::slot(lane)].widen())
    }

    #[inline]
    fn store(self, vector: Lanes) -> Lanes {
        vector
    }

    #[inline]
    fn add(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline]
    fn mul(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline]
    fn mul_add(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes {
        from_fn(|lane| a[lane] * b[lane] + c[lane])
    }
}
