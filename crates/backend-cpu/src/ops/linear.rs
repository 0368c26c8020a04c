//! Matrix products with weights in floats.
//!
//! Layout: the input is first rounded and regrouped so that each tile of rows reads it front to back, as
//! `[chunk][row][term]`. Weights are panels (see `weights`).
//!
//! Threads: a task is a block of rows against a group of panels. It takes one strip of a panel at a time, small
//! enough for the nearest cache, and runs every tile of the block over it while prefetching the next strip at an even
//! pace. So the loads hide behind the arithmetic. A lone row has none to hide behind, and streams four panels at once.
//!
//! With experts, the rows are first put in order of expert, and a block has only one.
//!
//! Order: each output sums its segments' terms in order from zero, then adds the segments in order, then the bias.

use std::ops::Range;

use lockstep_core::{
    Epilogue,
    arithmetic::{CHUNK, flush, round_operand, segment_chunks},
};

use super::{
    Input, Machine, Output,
    experts::Grouping,
    stride,
    tile::{Parts, Shaped, Tile, widest, with_shape},
};
use crate::{
    math::{LANES, gate},
    memory::Shared,
    simd::{Lanes, Number, Simd},
    weights::{GROUP_PANELS, Packed, Weights},
};

/// Rows in a task. Their operands for one strip fit the second-level cache.
pub const BLOCK_ROWS: usize = 96;
/// A strip is as many whole segments as fit in this many terms, when there are rows enough to reuse it.
const STRIP_TERMS: usize = 768;
/// How many bytes ahead a lone tile prefetches. Further ahead, it would fetch what another thread is about to read.
const STREAM_LEAD: usize = 384;

type Chunk = [f32; CHUNK];

/// One row's sums against a group of panels.
pub type RowSums = [Lanes; GROUP_PANELS];
/// One task's.
pub type Sums = [RowSums; BLOCK_ROWS];

pub struct Linear<'a> {
    pub input: Input<'a>,
    pub weights: &'a Weights,
    pub matrix: Packed,
    /// In packed order, padded to whole panels.
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue<Input<'a>>,
    pub grouping: &'a Grouping,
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
    let Linear { input, weights, matrix, bias, epilogue, grouping, output, operands, sums } = linear;
    let (mut tiles, mut blocks) = (Vec::new(), Vec::new());
    for (expert, rows) in &grouping.runs {
        let first = tiles.len();
        tiles.extend(Parts::of(rows, S::TILE_ROWS));
        blocks.extend(Parts::of(&(first..tiles.len()), BLOCK_ROWS / S::TILE_ROWS).map(|block| (*expert, block)));
    }
    regroup(machine, input, grouping, &tiles, operands);

    let (simd, sums, groups) = (machine.simd, Shared::new(sums), matrix.panels / GROUP_PANELS);
    let product = Product { simd, operands, weights: weights.vectors::<N>(&matrix).as_chunks().0, depth: matrix.depth };
    let finisher = Finisher { bias, epilogue, grouping, output, groups };
    machine.pool.run(blocks.len() * groups, |task, worker| {
        let (expert, block) = &blocks[task / groups];
        let (block, group) = (&tiles[block.clone()], expert * groups + task % groups);
        let rows = block[0].start..block[block.len() - 1].end;
        // SAFETY: a worker runs one task at a time.
        let sums = unsafe { &mut sums.part(worker, 1)[0][..rows.len()] };
        product.sum(block, group * GROUP_PANELS..(group + 1) * GROUP_PANELS, sums);
        finisher.finish(simd, sums, rows.start, group);
    });
}

fn regroup(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    grouping: &Grouping,
    tiles: &[Range<usize>],
    operands: &mut [Chunk],
) {
    let (simd, operands, chunks) = (machine.simd, Shared::new(operands), input.width.div_ceil(CHUNK));
    machine.pool.run(tiles.len(), |tile, _| {
        let rows = &tiles[tile];
        // SAFETY: tiles have no row in common.
        let target = unsafe { operands.part(rows.start * chunks, rows.len() * chunks) };
        simd.enable(
            #[inline(always)]
            || {
                for (offset, row) in rows.clone().enumerate() {
                    let (whole, rest) = input.row(grouping.source(row)).as_chunks::<CHUNK>();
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
    weights: &'a [[Lanes<N>; CHUNK]],
    depth: usize,
}

impl<S: Simd, N: Number> Product<'_, S, N> {
    /// Fills `sums` for a block of tiles against a group of panels.
    fn sum(&self, tiles: &[Range<usize>], panels: Range<usize>, sums: &mut [RowSums]) {
        let (chunks, segment_chunks) = (self.depth.div_ceil(CHUNK), segment_chunks(self.depth, 0).len());
        let (wide, first_row) = (widest::<S>(tiles.iter().map(Range::len).fold(1, usize::max)), tiles[0].start);
        let strip_chunks = match tiles.len() {
            ..=4 => chunks,
            _ => (STRIP_TERMS / CHUNK / segment_chunks).max(1) * segment_chunks,
        };
        let lead = if tiles.len() == 1 { STREAM_LEAD } else { wide * chunks * size_of_val(&self.weights[0]) };
        let pace = (2 * size_of::<Lanes<N>>()).div_ceil(tiles.len());
        for start in (0..chunks).step_by(strip_chunks) {
            let strip = start..chunks.min(start + strip_chunks);
            for panel in panels.clone().step_by(wide) {
                let next = self.weights[panel * chunks + start..].as_ptr().cast::<u8>().wrapping_add(lead);
                for (turn, rows) in tiles.iter().enumerate() {
                    let work = Strip {
                        simd: self.simd,
                        operands: &self.operands[rows.start * chunks + start * rows.len()..]
                            [..strip.len() * rows.len()],
                        weights: &self.weights[panel * chunks + start..],
                        panel_chunks: chunks,
                        segment_chunks,
                        opens: start == 0,
                        sums: &mut sums[rows.start - first_row..rows.end - first_row],
                        column: panel - panels.start,
                        ahead: next.wrapping_add(turn * pace * strip.len() * CHUNK / 2),
                        pace,
                    };
                    with_shape(self.simd, rows.len(), wide, work);
                }
            }
        }
    }
}

/// One tile of rows against some whole segments of up to four panels.
struct Strip<'a, S, N> {
    simd: S,
    operands: &'a [Chunk],
    /// From where the strip begins in the first panel.
    weights: &'a [[Lanes<N>; CHUNK]],
    panel_chunks: usize,
    segment_chunks: usize,
    /// Whether this is the product's first strip, so that `sums` holds nothing yet.
    opens: bool,
    sums: &'a mut [RowSums],
    /// The first panel's place in its group.
    column: usize,
    /// This tile's part of the next strip, and how many bytes of it to prefetch for every two terms.
    ahead: *const u8,
    pace: usize,
}

impl<S: Simd, N: Number> Shaped for Strip<'_, S, N> {
    #[inline(always)]
    fn run<const ROWS: usize, const WIDE: usize>(self) {
        let Strip { simd, mut ahead, mut opens, column, .. } = self;
        let (operands, sums) = (self.operands.as_chunks::<ROWS>().0, &mut self.sums[..ROWS]);
        let panels: [_; WIDE] =
            std::array::from_fn(|panel| &self.weights[panel * self.panel_chunks..][..operands.len()]);
        assert!(column <= GROUP_PANELS - WIDE);
        let mut chunk = 0;
        while chunk < operands.len() {
            let (mut tile, end) = (Tile::<S, ROWS, WIDE>::zero(simd), operands.len().min(chunk + self.segment_chunks));
            while chunk < end {
                macro_rules! terms {
                    ($($term:literal)*) => {$(
                        if $term % 2 == 0 {
                            for panel in 0..WIDE {
                                simd.prefetch(ahead.wrapping_add(panel * self.panel_chunks * size_of_val(&panels[0][0])));
                            }
                            ahead = ahead.wrapping_add(self.pace);
                        }
                        tile.add_term(|row| operands[chunk][row][$term], panels.map(|panel| &panel[chunk][$term]));
                    )*};
                }
                terms!(0 1 2 3 4 5 6 7);
                chunk += 1;
            }
            for (sums, added) in sums.iter_mut().zip(tile.sums) {
                for (sum, added) in sums[column..column + WIDE].iter_mut().zip(added) {
                    *sum = simd.store(if opens { added } else { simd.add(simd.load(sum), added) });
                }
            }
            opens = false;
        }
    }
}

/// Applies the bias and the epilogue to a task's sums, and stores them.
pub struct Finisher<'a> {
    pub bias: Option<&'a [f32]>,
    pub epilogue: Epilogue<Input<'a>>,
    pub grouping: &'a Grouping,
    pub output: Output<'a>,
    /// Groups of panels in each expert's matrix.
    pub groups: usize,
}

impl Finisher<'_> {
    /// The sums begin at `first_place`. `group` counts through all experts.
    pub fn finish(&self, simd: impl Simd, sums: &mut [RowSums], first_place: usize, group: usize) {
        let (bias, start) =
            (self.bias.map(|bias| &bias[group * GROUP_PANELS * LANES..]), group % self.groups * GROUP_PANELS * LANES);
        simd.enable(
            #[inline(always)]
            || {
                for (place, sums) in (first_place..).zip(sums) {
                    finish_row(
                        simd,
                        sums.as_flattened_mut(),
                        bias,
                        &self.epilogue,
                        &self.output,
                        self.grouping.target(place),
                        start,
                    );
                }
            },
        );
    }
}

#[inline(always)]
fn finish_row(
    simd: impl Simd,
    sums: &mut [f32],
    bias: Option<&[f32]>,
    epilogue: &Epilogue<Input<'_>>,
    output: &Output<'_>,
    row: usize,
    start: usize,
) {
    if let Some(bias) = bias {
        sums.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
    }
    for sum in &mut *sums {
        *sum = flush(*sum);
    }
    let shrink = if matches!(epilogue, Epilogue::Gate(_)) { 2 } else { 1 };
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
                *target = simd.store(simd.flush(simd.add(simd.load(sums), simd.load(other))));
            }
        }
        Epilogue::Gate(activation) => {
            let curve = activation.curve();
            for (target, [gates, values]) in target.iter_mut().zip(sums.as_chunks::<2>().0) {
                let mut gated = *gates;
                for lane in 0..LANES {
                    gated[lane] = gate(&curve, gated[lane], values[lane]);
                }
                *target = gated;
            }
        }
    }
}
