//! Matrix products.
//!
//! Layout: the input is first rounded and regrouped so that each tile of rows reads it front to back, as
//! `[chunk][row][term]`. Weights are panels (see `weights`).
//!
//! Threads: a task is a block of rows against a group of panels. It takes one strip of a panel at a time, small
//! enough for the nearest cache, and runs every tile of the block over it while prefetching the next strip at an even
//! pace. With one row that is a pure stream of weights, and with many the loads hide behind the arithmetic.
//!
//! Order: each output sums its segments' terms in order from zero, then adds the segments in order, then the bias.

use std::ops::Range;

use lockstep_core::{
    Epilogue,
    arithmetic::{CHUNK, SEGMENTS, round_operand, segment_chunks},
};

use super::{
    Input, Machine, Output, stride,
    tile::{Parts, Shaped, Tile, with_shape},
};
use crate::{
    math::{LANES, silu_gate},
    memory::Shared,
    simd::{Lanes, Number, Simd},
    weights::{Packed, Weights},
};

/// Rows in a task. Their operands for one strip fit the second-level cache.
const BLOCK_ROWS: usize = 96;
/// Panels in a task. It is even, so that a task has both halves of a gate.
const GROUP_PANELS: usize = 4;
/// A strip is as many whole segments as fit in this many terms, when there are rows enough to reuse it.
const STRIP_TERMS: usize = 768;

type Chunk = [f32; CHUNK];

/// One task's sums, as `[row][panel]`.
pub type Sums = [[Lanes; GROUP_PANELS]; BLOCK_ROWS];

pub struct Linear<'a> {
    pub input: Input<'a>,
    pub weights: &'a Weights,
    pub matrix: Packed,
    /// In packed order, padded to whole panels.
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue<Input<'a>>,
    pub output: Output<'a>,
    /// Scratch for the regrouped input.
    pub operands: &'a mut [Chunk],
    /// Scratch for each worker.
    pub sums: &'a mut [Sums],
}

pub fn run<N: Number>(machine: &mut Machine<impl Simd>, linear: Linear<'_>) {
    multiply::<_, N>(machine, linear);
}

fn multiply<S: Simd, N: Number>(machine: &mut Machine<S>, linear: Linear<'_>) {
    let Linear { input, weights, matrix, bias, epilogue, output, operands, sums } = linear;
    let tiles = Parts::new(output.rows, S::TILE_ROWS);
    regroup(machine, input, tiles, operands);

    let (simd, sums) = (machine.simd, Shared::new(sums));
    let product = Product { simd, operands, tiles, matrix, vectors: weights.vectors::<N>(&matrix) };
    let blocks = Parts::new(tiles.count, BLOCK_ROWS / S::TILE_ROWS);
    let groups = matrix.panels.div_ceil(GROUP_PANELS);
    machine.pool.run(blocks.count * groups, |task, worker| {
        let (block, first_panel) = (blocks.get(task / groups), task % groups * GROUP_PANELS);
        let panels = first_panel..matrix.panels.min(first_panel + GROUP_PANELS);
        let rows = tiles.get(block.start).start..tiles.get(block.end - 1).end;
        // SAFETY: a worker runs one task at a time.
        let sums = unsafe { &mut sums.part(worker, 1)[0][..rows.len()] };
        product.sum(block, panels, sums);
        simd.enable(
            #[inline(always)]
            || {
                for (row, sums) in rows.zip(sums) {
                    finish(sums.as_flattened_mut(), bias, &epilogue, &output, row, first_panel * LANES);
                }
            },
        );
    });
}

fn regroup<S: Simd>(machine: &mut Machine<S>, input: Input<'_>, tiles: Parts, operands: &mut [Chunk]) {
    let (simd, operands, chunks) = (machine.simd, Shared::new(operands), input.width.div_ceil(CHUNK));
    machine.pool.run(tiles.count, |tile, _| {
        let rows = tiles.get(tile);
        // SAFETY: tiles have no row in common.
        let target = unsafe { operands.part(rows.start * chunks, rows.len() * chunks) };
        simd.enable(
            #[inline(always)]
            || {
                for (offset, row) in rows.clone().enumerate() {
                    let (whole, rest) = input.row(row).as_chunks::<CHUNK>();
                    for (chunk, terms) in whole.iter().enumerate() {
                        target[chunk * rows.len() + offset] = terms.map(round_operand);
                    }
                    if !rest.is_empty() {
                        let padded = std::array::from_fn(|term| rest.get(term).map_or(0.0, |&x| round_operand(x)));
                        target[whole.len() * rows.len() + offset] = padded;
                    }
                }
            },
        );
    });
}

struct Product<'a, S, N> {
    simd: S,
    operands: &'a [Chunk],
    tiles: Parts,
    matrix: Packed,
    vectors: &'a [Lanes<N>],
}

impl<S: Simd, N: Number> Product<'_, S, N> {
    /// Fills `sums` for a block of tiles against a group of panels.
    fn sum(&self, block: Range<usize>, panels: Range<usize>, sums: &mut [[Lanes; GROUP_PANELS]]) {
        let (depth, length) = (self.matrix.depth, self.matrix.panel_length());
        let wide = self.tiles.largest() <= S::WIDE_TILE_ROWS;
        let width = if wide { 2 } else { 1 };
        let strip_segments = match block.len() {
            ..=4 => SEGMENTS,
            _ => (STRIP_TERMS / CHUNK / segment_chunks(depth, 0).len()).max(1),
        };
        let first_row = self.tiles.get(block.start).start;
        for first in (0..SEGMENTS).step_by(strip_segments) {
            let segments = first..SEGMENTS.min(first + strip_segments);
            let terms = segment_chunks(depth, first).start * CHUNK..segment_chunks(depth, segments.end - 1).end * CHUNK;
            for panel in panels.clone().step_by(width) {
                let next = self.vectors.as_ptr().wrapping_add((panel + width) * length + terms.start).cast::<u8>();
                let pace = (2 * size_of::<Lanes<N>>()).div_ceil(block.len());
                for (turn, tile) in block.clone().enumerate() {
                    let rows = self.tiles.get(tile);
                    let strip = Strip {
                        simd: self.simd,
                        operands: &self.operands[rows.start * length / CHUNK..rows.end * length / CHUNK],
                        vectors: &self.vectors[panel * length..(panel + width) * length],
                        depth,
                        segments: segments.clone(),
                        sums: &mut sums[rows.start - first_row..rows.end - first_row],
                        column: panel - panels.start,
                        ahead: next.wrapping_add(turn * pace * terms.len() / 2),
                        pace,
                    };
                    with_shape(self.simd, rows.len(), wide, strip);
                }
            }
        }
    }
}

/// One tile of rows against some segments of one or two panels.
struct Strip<'a, S, N> {
    simd: S,
    operands: &'a [Chunk],
    vectors: &'a [Lanes<N>],
    depth: usize,
    segments: Range<usize>,
    sums: &'a mut [[Lanes; GROUP_PANELS]],
    /// The first panel's place in its group.
    column: usize,
    /// This tile's part of the next strip, and how many bytes of it to prefetch for every two terms.
    ahead: *const u8,
    pace: usize,
}

impl<S: Simd, N: Number> Shaped for Strip<'_, S, N> {
    #[inline(always)]
    fn run<const ROWS: usize, const WIDE: usize>(self) {
        let Strip { simd, mut ahead, column, .. } = self;
        let operands = self.operands.as_chunks::<ROWS>().0;
        let (panel_length, sums) = (self.vectors.len() / WIDE, &mut self.sums[..ROWS]);
        assert!(column + WIDE <= GROUP_PANELS);
        for segment in self.segments {
            let chunks = segment_chunks(self.depth, segment);
            let panels: [_; WIDE] = std::array::from_fn(|panel| {
                &self.vectors[panel * panel_length..].as_chunks::<CHUNK>().0[chunks.clone()]
            });
            let mut tile = Tile::<S, ROWS, WIDE>::zero(simd);
            for (chunk, operands) in operands[chunks].iter().enumerate() {
                macro_rules! terms {
                    ($($term:literal)*) => {$(
                        if $term % 2 == 0 {
                            for panel in 0..WIDE {
                                simd.prefetch(ahead.wrapping_add(panel * panel_length * size_of::<Lanes<N>>()));
                            }
                            ahead = ahead.wrapping_add(self.pace);
                        }
                        tile.add_term(|row| operands[row][$term], panels.map(|panel| &panel[chunk][$term]));
                    )*};
                }
                terms!(0 1 2 3 4 5 6 7);
            }
            for (sums, added) in sums.iter_mut().zip(tile.sums) {
                for (sum, added) in sums[column..column + WIDE].iter_mut().zip(added) {
                    *sum = simd.store(if segment == 0 { added } else { simd.add(simd.load(sum), added) });
                }
            }
        }
    }
}

/// Applies the bias and the epilogue to one row of a task's sums, which begin at packed column `start`.
#[inline(always)]
fn finish(
    sums: &mut [f32],
    bias: Option<&[f32]>,
    epilogue: &Epilogue<Input<'_>>,
    output: &Output<'_>,
    row: usize,
    start: usize,
) {
    if let Some(bias) = bias {
        sums.iter_mut().zip(&bias[start..]).for_each(|(sum, bias)| *sum += bias);
    }
    let shrink = if matches!(epilogue, Epilogue::SiluGate) { 2 } else { 1 };
    let (start, length) = (start / shrink, sums.len() / shrink);
    // SAFETY: tasks that share a row have different panels, and so different columns.
    let target = unsafe { output.columns(row, start, length.min(stride(output.width) - start)) };
    let (target, sums) = (target.as_chunks_mut::<LANES>().0, sums.as_chunks::<LANES>().0);
    match epilogue {
        Epilogue::None => {
            for (target, sums) in target.iter_mut().zip(sums) {
                *target = *sums;
            }
        }
        Epilogue::Add(other) => {
            let other = other.padded_row(row)[start..].as_chunks::<LANES>().0;
            for ((target, sums), other) in target.iter_mut().zip(sums).zip(other) {
                for lane in 0..LANES {
                    target[lane] = sums[lane] + other[lane];
                }
            }
        }
        Epilogue::SiluGate => {
            for (target, [gates, values]) in target.iter_mut().zip(sums.as_chunks::<2>().0) {
                for lane in 0..LANES {
                    target[lane] = silu_gate(gates[lane], values[lane]);
                }
            }
        }
    }
}
