//! Matrix products with quantised weights, on integer dot products.
//!
//! Layout: the input is first quantised (see `operands`). Weights are panels (see `weights`).
//!
//! Threads: a task is a batch of rows against a group of panels. It unpacks one block of a vector of outputs into
//! registers, and runs every row of the batch over it, with the sums in the nearest cache. So one loop serves any number
//! of rows, and unpacking costs nothing once there are many.
//!
//! Order: each block's integer sums are exact. Each output adds its segments' scaled blocks in order from zero, then the
//! segments in order, then the bias.
// Index loops with constant bounds unroll fully, and need no closure that might miss the instruction set.
#![allow(clippy::needless_range_loop)]

mod operands;
mod unpacked;

use lockstep_core::{
    arithmetic::segment_blocks,
    quant::{BLOCK_TERMS, Quant},
    with_quant,
};
use operands::{Operand, quantise};
use unpacked::{Unpacked, is_flipped};

use super::{
    Machine,
    linear::{BLOCK_ROWS, Finisher, Linear, RowSums},
    tile::Parts,
};
use crate::{
    memory::Shared,
    simd::{Lanes, Simd, WithWords, Words},
    weights::GROUP_PANELS,
};

/// Rows in a task. The other half of a worker's sums is for the segment under way.
const BATCH_ROWS: usize = BLOCK_ROWS / 2;
/// How many vectors ahead of each panel's codes to prefetch.
const LEAD: usize = 16;

type Kernel<W> = fn(W, &[Lanes<u32>], &[Operand], &mut [RowSums], &mut [RowSums]);

pub fn run<S: Simd>(machine: &mut Machine<S>, linear: Linear<'_>, quant: Quant) {
    struct Work<'a, S>(&'a mut Machine<S>, Linear<'a>, Quant);
    impl<S: Simd> WithWords for Work<'_, S> {
        fn run(self, words: impl Words) {
            multiply(self.0, self.1, self.2, words);
        }
    }
    machine.simd.with_words(Work(machine, linear, quant));
}

fn multiply<W: Words>(machine: &mut Machine<impl Simd>, linear: Linear<'_>, quant: Quant, words: W) {
    let Linear { input, weights, matrix, bias, epilogue, grouping, output, operands, sums } = linear;
    let (scheme, blocks) = (quant.scheme(), matrix.depth / BLOCK_TERMS);
    let batches =
        grouping.runs.iter().flat_map(|(expert, rows)| Parts::of(rows, BATCH_ROWS).map(|rows| (*expert, rows)));
    let (experts, batches): (Vec<_>, Vec<_>) = batches.unzip();
    let operands = &mut bytemuck::cast_slice_mut::<_, u8>(operands)[..output.rows * blocks * size_of::<Operand>()];
    let operands = bytemuck::cast_slice_mut(operands);
    quantise(
        machine,
        (input, grouping),
        &batches,
        &scheme,
        if is_flipped::<W>(&scheme) { 0 } else { scheme.zero },
        operands,
    );

    let (simd, sums, operands) = (machine.simd, Shared::new(sums), &*operands);
    let (groups, vectors) = (matrix.panels / GROUP_PANELS, weights.words(&matrix));
    let (group_length, finisher) =
        (GROUP_PANELS * matrix.panel_length(), Finisher { bias, epilogue, grouping, output, groups });
    let kernel = with_quant!(quant, |Q| if const { W::ROOMY } {
        sum::<W, Q, 2> as Kernel<W>
    } else {
        sum::<W, Q, 1> as Kernel<W>
    });
    machine.pool.run(batches.len() * groups, |task, worker| {
        let (rows, group) = (&batches[task / groups], experts[task / groups] * groups + task % groups);
        // SAFETY: a worker runs one task at a time.
        let (totals, segment) = unsafe { sums.part(worker, 1)[0][..2 * rows.len()].split_at_mut(rows.len()) };
        let operands = &operands[rows.start * blocks..rows.end * blocks];
        kernel(words, &vectors[group * group_length..][..group_length], operands, totals, segment);
        finisher.finish(simd, totals, rows.start, group);
    });
}

/// Fills `totals` for a batch of rows against a group of panels, `WIDE` vectors of outputs at a time.
fn sum<W: Words, const Q: usize, const WIDE: usize>(
    words: W,
    group: &[Lanes<u32>],
    operands: &[Operand],
    totals: &mut [RowSums],
    segment: &mut [RowSums],
) {
    words.enable(
        #[inline(always)]
        move || {
            let (rows, per_row) = (totals.len(), size_of::<RowSums>() / size_of::<W::Vector>());
            let (blocks, panel_length, per_panel) =
                (operands.len() / rows, group.len() / GROUP_PANELS, per_row / GROUP_PANELS);

            let totals = bytemuck::cast_slice_mut::<_, W::Vector>(totals);
            // The first segment's sums are the totals so far.
            let (segment, segment_blocks) = (bytemuck::cast_slice_mut::<_, W::Vector>(segment), segment_blocks(blocks));
            for first in (0..blocks).step_by(segment_blocks) {
                let sums = if first == 0 { &mut *totals } else { &mut *segment };
                sums.fill(words.splat(0));
                for block in first..blocks.min(first + segment_blocks) {
                    prefetch::<Q>(words, group, block, blocks);
                    for column in (0..per_row).step_by(WIDE) {
                        let mut weights = [Unpacked::<W>::zero(words); WIDE];
                        for i in 0..WIDE {
                            let panel = &group[(column + i) / per_panel * panel_length..][..panel_length];
                            weights[i] = Unpacked::of::<Q>(words, panel, (column + i) % per_panel, block, blocks);
                        }
                        add_block::<W, Q, WIDE>(words, &weights, &operands[block * rows..][..rows], sums, column);
                    }
                }
                if first > 0 {
                    for (total, &sum) in totals.iter_mut().zip(&*segment) {
                        *total = words.add_floats(*total, sum);
                    }
                }
            }
        },
    );
}

/// A row's sums are scaled during the next row's dot products. The two are long chains, and overlap well.
#[inline(always)]
fn add_block<W: Words, const Q: usize, const WIDE: usize>(
    words: W,
    weights: &[Unpacked<W>; WIDE],
    operands: &[Operand],
    sums: &mut [W::Vector],
    column: usize,
) {
    let mut dots = [[words.splat(0); 2]; WIDE];
    let mut scale;
    let mut rows = sums.chunks_exact_mut(size_of::<RowSums>() / size_of::<W::Vector>());
    macro_rules! multiply {
        ($operand:expr) => {
            scale = $operand.scale;
            for i in 0..WIDE {
                dots[i] = weights[i].dot::<Q>(words, $operand);
            }
        };
    }
    macro_rules! add {
        ($sums:expr) => {
            for i in 0..WIDE {
                $sums[column + i] = words.add_floats($sums[column + i], weights[i].term::<Q>(words, dots[i], scale));
            }
        };
    }
    let (Some((first, later)), Some(last)) = (operands.split_first(), rows.next_back()) else { return };
    multiply!(first);
    for (operand, sums) in later.iter().zip(rows) {
        add!(sums);
        multiply!(operand);
    }
    add!(last);
}

/// Past the end of a panel's codes or scales, the next to be read are those of the next group.
#[inline(always)]
fn prefetch<const Q: usize>(words: impl Words, group: &[Lanes<u32>], block: usize, blocks: usize) {
    let (scheme, panel_length) = (const { Quant::ALL[Q].scheme() }, group.len() / GROUP_PANELS);
    let onward = |at: usize, length: usize| if at < length { at } else { at - length + group.len() };
    let code_words = blocks * scheme.bits;
    let codes = onward(block * scheme.bits + LEAD, code_words);
    let scales = code_words + onward(scheme.steps_at(block) / 32 + LEAD / 4, panel_length - code_words);
    for panel in 0..GROUP_PANELS {
        let start = group.as_ptr().wrapping_add(panel * panel_length);
        for word in 0..scheme.bits {
            words.prefetch(start.wrapping_add(codes + word).cast());
        }
        words.prefetch(start.wrapping_add(scales).cast());
    }
}
