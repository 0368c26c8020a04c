//! Matrix products with quantised weights, on integer dot products.
//!
//! Layout: the input is first quantised, as `[block][row]` for each batch of rows. Weights are panels (see `weights`).
//!
//! Threads: a task is a batch of rows against a group of panels. It unpacks one block of a vector of outputs into
//! registers, and runs every row of the batch over it, with the sums in the nearest cache. So one loop serves any number
//! of rows, and unpacking costs nothing once there are many.
//!
//! Order: each block's integer sums are exact. Each output adds its segments' scaled blocks in order from zero, then the
//! segments in order, then the bias.
// Index loops with constant bounds unroll fully, and need no closure that might miss the instruction set.
#![allow(clippy::needless_range_loop)]

use bytemuck::{Pod, Zeroable};
use lockstep_core::{
    arithmetic::segment_blocks,
    quant::{BLOCK_TERMS, Operands, Quant, Scale, Scheme},
    with_quant,
};

use super::{
    Input, Machine,
    linear::{BLOCK_ROWS, Linear, RowSums, finish},
    tile::Parts,
};
use crate::{
    math::LANES,
    memory::Shared,
    simd::{Lanes, Simd, WithWords, Words},
    weights::GROUP_PANELS,
};

/// Rows in a task. The other half of a worker's sums is for the segment under way.
const BATCH_ROWS: usize = BLOCK_ROWS / 2;
/// How many vectors ahead of each panel's codes to prefetch.
const LEAD: usize = 16;

type Kernel<W> = fn(W, &[Lanes<u32>], &[Operand], &mut [RowSums], &mut [RowSums]);

/// One block of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Operand {
    quads: [u32; 8],
    scale: f32,
    /// What the weights' zero or mins are multiplied by. See [`Operand::new`].
    sums: u32,
}

impl Operand {
    /// `zero` is the byte that stands for a level of zero among the unpacked weights.
    #[inline(always)]
    fn new(numbers: &[f32; BLOCK_TERMS], scheme: &Scheme, zero: i32) -> Self {
        let Operands { levels, scale } = Operands::of(numbers);
        let (mut low, mut high) = (0, 0);
        for term in 0..BLOCK_TERMS / 2 {
            (low, high) = (low + i32::from(levels[term]), high + i32::from(levels[term + BLOCK_TERMS / 2]));
        }
        let sums = match (scheme.steps().0, scheme.mins) {
            (1, false) => (-zero * (low + high)) as u32,
            (1, true) => ((low + high) as f32).to_bits(),
            _ => (high << 16 | low & 0xffff) as u32,
        };
        Operand { quads: bytemuck::cast(levels), scale, sums }
    }
}

pub fn run<S: Simd>(machine: &mut Machine<S>, linear: Linear<'_>, quant: Quant) {
    struct Work<'a, S>(&'a mut Machine<S>, Linear<'a>, Quant);
    impl<S: Simd> WithWords for Work<'_, S> {
        fn run(self, words: impl Words) {
            multiply(self.0, self.1, self.2, words);
        }
    }
    machine.simd.with_words(Work(machine, linear, quant));
}

/// Whether unpacked weights have their top bit flipped, to make signed bytes of them.
#[inline(always)]
const fn is_flipped<W: Words>(scheme: &Scheme) -> bool {
    W::SIGNED && scheme.zero == 128
}

fn multiply<W: Words>(machine: &mut Machine<impl Simd>, linear: Linear<'_>, quant: Quant, words: W) {
    let Linear { input, weights, matrix, bias, epilogue, output, operands, sums } = linear;
    let (scheme, blocks, batches) = (quant.scheme(), matrix.depth / BLOCK_TERMS, Parts::new(output.rows, BATCH_ROWS));
    let operands = &mut bytemuck::cast_slice_mut::<_, u8>(operands)[..output.rows * blocks * size_of::<Operand>()];
    let operands = bytemuck::cast_slice_mut(operands);
    quantise(machine, input, batches, &scheme, if is_flipped::<W>(&scheme) { 0 } else { scheme.zero }, operands);

    let (simd, sums, operands) = (machine.simd, Shared::new(sums), &*operands);
    let (groups, vectors) = (matrix.panels / GROUP_PANELS, weights.words(&matrix));
    let group_length = vectors.len() / groups;
    let kernel = with_quant!(quant, |Q| if const { W::ROOMY } {
        sum::<W, Q, 2> as Kernel<W>
    } else {
        sum::<W, Q, 1> as Kernel<W>
    });
    machine.pool.run(batches.count * groups, |task, worker| {
        let (rows, group) = (batches.get(task / groups), task % groups);
        // SAFETY: a worker runs one task at a time.
        let (totals, segment) = unsafe { sums.part(worker, 1)[0][..2 * rows.len()].split_at_mut(rows.len()) };
        let operands = &operands[rows.start * blocks..rows.end * blocks];
        kernel(words, &vectors[group * group_length..][..group_length], operands, totals, segment);
        finish(simd, totals, bias, &epilogue, &output, rows.start, group * GROUP_PANELS * LANES);
    });
}

fn quantise(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    batches: Parts,
    scheme: &Scheme,
    zero: i32,
    operands: &mut [Operand],
) {
    /// Fewer blocks than this are not worth handing to another thread.
    const TASK_BLOCKS: usize = 256;
    let (simd, blocks, operands) = (machine.simd, input.width / BLOCK_TERMS, Shared::new(operands));
    let shares = Parts::new(blocks, TASK_BLOCKS.div_ceil(batches.largest()));
    machine.pool.run(batches.count * shares.count, |task, _| {
        let (rows, share) = (batches.get(task / shares.count), shares.get(task % shares.count));
        // SAFETY: each task has its own blocks of its own batch.
        let target = unsafe { operands.part(rows.start * blocks + share.start * rows.len(), share.len() * rows.len()) };
        simd.enable(
            #[inline(always)]
            || {
                for (offset, row) in rows.clone().enumerate() {
                    for (block, numbers) in input.row(row).as_chunks().0[share.clone()].iter().enumerate() {
                        target[block * rows.len() + offset] = Operand::new(numbers, scheme, zero);
                    }
                }
            },
        );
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
        || {
            let (rows, panel_length) = (totals.len(), group.len() / GROUP_PANELS);
            let (blocks, per_row) = (operands.len() / rows, size_of::<RowSums>() / size_of::<W::Vector>());
            let (segment_blocks, per_panel) = (segment_blocks(blocks), per_row / GROUP_PANELS);
            totals.fill(RowSums::zeroed());
            segment.fill(RowSums::zeroed());
            for (first, operands) in (0..).step_by(segment_blocks).zip(operands.chunks(segment_blocks * rows)) {
                for (block, operands) in (first..).zip(operands.chunks_exact(rows)) {
                    for column in (0..per_row).step_by(WIDE) {
                        let mut weights = [Unpacked::<W>::zero(words); WIDE];
                        for i in 0..WIDE {
                            let panel = &group[(column + i) / per_panel * panel_length..][..panel_length];
                            weights[i] = Unpacked::of::<Q>(words, panel, (column + i) % per_panel, block, blocks);
                        }
                        for (operand, sums) in operands.iter().zip(segment.iter_mut()) {
                            let sums = &mut bytemuck::cast_slice_mut::<_, W::Vector>(sums)[column..column + WIDE];
                            for i in 0..WIDE {
                                sums[i] = words.add_floats(sums[i], weights[i].times::<Q>(words, operand));
                            }
                        }
                    }
                }
                let sums = bytemuck::cast_slice_mut::<_, W::Vector>(segment);
                for (total, sum) in bytemuck::cast_slice_mut::<_, W::Vector>(totals).iter_mut().zip(sums) {
                    (*total, *sum) = (words.add_floats(*total, *sum), words.splat(0));
                }
            }
        },
    );
}

/// One block of one vector of outputs.
#[derive(Clone, Copy)]
struct Unpacked<W: Words> {
    quads: [W::Vector; 8],
    /// With one group, these include its step and its min. That product is exact.
    factors: [W::Vector; 2],
    /// With two: their steps, and as halves either their mins or their steps times minus the zero.
    steps: [W::Vector; 2],
    offsets: W::Vector,
}

impl<W: Words> Unpacked<W> {
    #[inline(always)]
    fn zero(w: W) -> Self {
        Unpacked { quads: [w.splat(0); 8], factors: [w.splat(0); 2], steps: [w.splat(0); 2], offsets: w.splat(0) }
    }

    /// `part` says which of a panel's lanes, if a vector has fewer.
    #[inline(always)]
    fn of<const Q: usize>(w: W, panel: &[Lanes<u32>], part: usize, block: usize, blocks: usize) -> Self {
        let (scheme, mut unpacked) = (const { Quant::ALL[Q].scheme() }, Self::zero(w));
        let (codes, scales) = panel.split_at(blocks * scheme.bits);
        let (codes, low, high) =
            (&codes[block * scheme.bits..][..scheme.bits], scheme.low_bits(), scheme.bits - scheme.low_bits());
        if part == 0 {
            // Past the end of this panel's codes or scales, the next to be read are those of the next group.
            let onward = |stream: *const Lanes<u32>, at: usize, length: usize| {
                stream.wrapping_add(if at < length { at } else { at - length + GROUP_PANELS * panel.len() })
            };
            let ahead = onward(panel.as_ptr(), block * scheme.bits + LEAD, blocks * scheme.bits);
            for word in 0..scheme.bits {
                w.prefetch(ahead.wrapping_add(word).cast());
            }
            w.prefetch(onward(scales.as_ptr(), scheme.steps_at(block) / 32 + LEAD / 4, scales.len()).cast());
        }
        for quad in 0..8 {
            let mut bytes = load::<W>(&codes[quad % low], part);
            if low < 8 {
                bytes = w.and(w.shift_down(bytes, quad / low * low), w.splat(((1 << low) - 1) * 0x0101_0101));
            }
            if let Some(round) = quad.checked_div(high) {
                let (word, at) = (load::<W>(&codes[low + quad % high], part), round * high);
                let moved = if at < low { w.shift_up(word, low - at) } else { w.shift_down(word, at - low) };
                bytes = w.xor(bytes, w.and(moved, w.splat((((1 << high) - 1) * 0x0101_0101) << low)));
            }
            if let Some(table) = scheme.table {
                bytes = w.look_up(table, bytes);
            }
            unpacked.quads[quad] = if is_flipped::<W>(&scheme) { w.xor(bytes, w.splat(0x8080_8080)) } else { bytes };
        }
        unpacked.scale::<Q>(w, scales, part, block);
        unpacked
    }

    #[inline(always)]
    fn scale<const Q: usize>(&mut self, w: W, scales: &[Lanes<u32>], part: usize, block: usize) {
        let scheme = const { Quant::ALL[Q].scheme() };
        let at = scheme.factors_at(block);
        let factors = w.shift_down(load::<W>(&scales[at / 32], part), at % 32);
        self.factors = match scheme.scale {
            Scale::Power => [power(w, field(w, factors, 0, 8)), w.splat(0)],
            _ => [w.widen_half(field(w, factors, 0, 16)), w.widen_half(w.shift_down(factors, 16))],
        };
        let Scale::Stepped { groups, bits, zero } = scheme.scale else { return };
        let at = scheme.steps_at(block);
        let mut fields = w.shift_down(load::<W>(&scales[at / 32], part), at % 32);
        if at % 32 + scheme.steps_bits() > 32 {
            fields = w.xor(fields, w.shift_up(load::<W>(&scales[at / 32 + 1], part), 32 - at % 32));
        }
        let (first, second, less) = (field(w, fields, 0, bits), field(w, fields, 1, bits), w.splat(-zero as u32));
        if groups == 1 {
            let [factor, min_factor] = self.factors;
            self.factors =
                [w.mul_floats(factor, w.to_float(w.add(first, less))), w.mul_floats(min_factor, w.to_float(second))];
            return;
        }
        let (first, second, level) = (w.add(first, less), w.add(second, less), w.splat(-scheme.zero as u32));
        self.steps = [w.prepare_step(first), w.prepare_step(second)];
        self.offsets = match scheme.mins {
            true => w.halves(field(w, fields, 2, bits), field(w, fields, 3, bits)),
            false => w.halves(w.mul(first, level), w.mul(second, level)),
        };
    }

    /// What the block adds to each output.
    #[inline(always)]
    fn times<const Q: usize>(&self, w: W, operand: &Operand) -> W::Vector {
        let scheme = const { Quant::ALL[Q].scheme() };
        let (mut quads, sums, nothing) = ([w.splat(0); 8], w.splat(operand.sums), w.splat(0));
        for quad in 0..8 {
            quads[quad] = w.splat(operand.quads[quad]);
        }
        let (levels, mins) = if scheme.steps().0 == 1 {
            let largest = if scheme.table.is_some() { (2 * scheme.zero).min(255) } else { (1 << scheme.bits) - 1 };
            (w.dot(if scheme.mins { nothing } else { sums }, &self.quads, &quads, largest as u32), sums)
        } else {
            let offset = w.dot_halves(self.offsets, sums);
            let first =
                w.stepped_dot(if scheme.mins { nothing } else { offset }, &self.quads[..4], &quads[..4], self.steps[0]);
            (w.stepped_dot(first, &self.quads[4..], &quads[4..], self.steps[1]), w.to_float(offset))
        };
        let mut term = w.mul_floats(w.to_float(levels), self.factors[0]);
        if scheme.mins {
            term = w.add_floats(term, w.mul_floats(mins, self.factors[1]));
        }
        w.mul_floats(term, w.splat(operand.scale.to_bits()))
    }
}

#[inline(always)]
fn load<W: Words>(lanes: &Lanes<u32>, part: usize) -> W::Vector {
    let width = size_of::<W::Vector>() / size_of::<u32>();
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&lanes[part * width..][..width]))
}

#[inline(always)]
fn field<W: Words>(w: W, fields: W::Vector, index: usize, bits: usize) -> W::Vector {
    w.and(w.shift_down(fields, index * bits), w.splat((1 << bits) - 1))
}

/// `2^(exponent - 128)`, as the product of two halves so that the smallest come out subnormal.
#[inline(always)]
fn power<W: Words>(w: W, exponent: W::Vector) -> W::Vector {
    let (low, high) = (w.shift_down(exponent, 1), w.shift_down(w.add(exponent, w.splat(1)), 1));
    w.mul_floats(w.shift_up(w.add(low, w.splat(63)), 23), w.shift_up(w.add(high, w.splat(63)), 23))
}
