//! The register tile behind matrix products and both halves of attention.

use std::ops::Range;

use crate::simd::{Lanes, Number, Simd};

/// Sums for `ROWS` rows of operands against `WIDE` panels, which the compiler keeps in registers.
pub struct Tile<S: Simd, const ROWS: usize, const WIDE: usize> {
    simd: S,
    pub sums: [[S::Vector; WIDE]; ROWS],
}

// Index loops with constant bounds unroll fully, and need no closure that might miss the instruction set.
#[allow(clippy::needless_range_loop)]
impl<S: Simd, const ROWS: usize, const WIDE: usize> Tile<S, ROWS, WIDE> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Tile { simd, sums: [[simd.splat(0.0); WIDE]; ROWS] }
    }

    /// Adds one term to every sum: each row's operand times each panel's vector.
    #[inline(always)]
    pub fn add_term<N: Number>(&mut self, operand: impl Fn(usize) -> f32, vectors: [&Lanes<N>; WIDE]) {
        let simd = self.simd;
        let mut loaded = [simd.splat(0.0); WIDE];
        for panel in 0..WIDE {
            loaded[panel] = N::load(simd, vectors[panel]);
        }
        for row in 0..ROWS {
            let operand = simd.splat(operand(row));
            for panel in 0..WIDE {
                self.sums[row][panel] = simd.mul_add(operand, loaded[panel], self.sums[row][panel]);
            }
        }
    }
}

/// Work that is compiled once for each shape of tile.
pub trait Shaped {
    fn run<const ROWS: usize, const WIDE: usize>(self);
}

/// The most panels that a tile of `rows` rows can take at once. Each is a stream for the memory system to work on.
pub fn widest<S: Simd>(rows: usize) -> usize {
    match rows {
        1 => 4,
        _ if rows <= S::WIDE_TILE_ROWS => 2,
        _ => 1,
    }
}

/// Runs `work` with a tile of `rows` rows by `panels` panels: a power of two, up to [`widest`].
#[inline(always)]
pub fn with_shape<S: Simd>(simd: S, rows: usize, panels: usize, work: impl Shaped) {
    macro_rules! shapes {
        ($($rows:literal)*) => {
            match (rows, panels) {
                (1, 4) => simd.enable(#[inline(always)] || work.run::<1, 4>()),
                $(($rows, 2) if const { $rows <= S::WIDE_TILE_ROWS } => {
                    simd.enable(#[inline(always)] || work.run::<$rows, 2>())
                })*
                $(($rows, 1) if const { $rows <= S::TILE_ROWS } => {
                    simd.enable(#[inline(always)] || work.run::<$rows, 1>())
                })*
                _ => unreachable!("no tile is {rows} by {panels}"),
            }
        };
    }
    shapes!(1 2 3 4 5 6 7 8 9 10 11 12)
}

/// A count divided into the fewest parts of at most some size, as evenly as it can be.
#[derive(Clone, Copy)]
pub struct Parts {
    total: usize,
    pub count: usize,
}

impl Parts {
    pub fn new(total: usize, largest: usize) -> Self {
        Parts { total, count: total.div_ceil(largest) }
    }

    #[inline(always)]
    pub fn get(&self, part: usize) -> Range<usize> {
        let start = |part: usize| (part as u64 * self.total as u64 / self.count as u64) as usize;
        start(part)..start(part + 1)
    }

    /// The same for a range, whose parts keep their places.
    pub fn of(range: &Range<usize>, largest: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let start = range.start;
        Parts::new(range.len(), largest).iter().map(move |part| start + part.start..start + part.end)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |part| self.get(part))
    }
}
