//! Quantises a product's input, as `[block][row]` for each batch of rows.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use lockstep_core::{
    arithmetic::reciprocal,
    quant::{BLOCK_TERMS, Operands, Scheme},
};

use crate::{
    math::LANES,
    memory::Shared,
    ops::{Input, Machine, experts::Grouping, tile::Parts},
    simd::Simd,
};

/// Fewer blocks than this are not worth handing to another thread.
const TASK_BLOCKS: usize = 512;

/// One block of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Operand {
    pub quads: [u32; 8],
    pub scale: f32,
    /// With two groups, the sum of each as a half. With one, its sum as a float if there are mins, and otherwise what
    /// takes the weights' zero out of a dot product.
    pub sums: u32,
}

/// `zero` is the byte that stands for a level of zero among the unpacked weights.
pub fn quantise(
    machine: &mut Machine<impl Simd>,
    (input, grouping): (Input<'_>, &Grouping),
    batches: &[Range<usize>],
    scheme: &Scheme,
    zero: i32,
    operands: &mut [Operand],
) {
    let (simd, blocks, operands) = (machine.simd, input.width / BLOCK_TERMS, Shared::new(operands));
    let largest = batches.iter().map(Range::len).fold(1, usize::max);
    let (shares, sums) =
        (Parts::new(blocks, TASK_BLOCKS.div_ceil(largest).max(LANES)), (scheme.steps().0, scheme.mins));
    machine.pool.run(batches.len() * shares.count, |task, _| {
        let (rows, share) = (&batches[task / shares.count], shares.get(task % shares.count));
        // SAFETY: each task has its own blocks of its own batch.
        let target = unsafe { operands.part(rows.start * blocks + share.start * rows.len(), share.len() * rows.len()) };
        simd.enable(
            #[inline(always)]
            || {
                for (offset, row) in rows.clone().enumerate() {
                    for (run, numbers) in
                        input.row(grouping.source(row)).as_chunks().0[share.clone()].chunks(LANES).enumerate()
                    {
                        fill(numbers, &mut target[run * LANES * rows.len() + offset..], rows.len());
                    }
                }
                for operand in target {
                    let [a, b, c, d] = bytemuck::cast(operand.quads);
                    let (low, high) = (sum_of_bytes(a, b), sum_of_bytes(c, d));
                    operand.sums = match sums {
                        (1, false) => (-zero * (low + high)) as u32,
                        (1, true) => ((low + high) as f32).to_bits(),
                        _ => (high << 16 | low & 0xffff) as u32,
                    };
                }
            },
        );
    });
}

/// Takes up to a vector of blocks, so that their reciprocals are one chain of operations and not one each.
#[inline(always)]
fn fill(blocks: &[[f32; BLOCK_TERMS]], target: &mut [Operand], stride: usize) {
    let (mut scales, mut inverses) = ([1.0; LANES], [0.0; LANES]);
    for (scale, block) in scales.iter_mut().zip(blocks) {
        // Left to itself, the compiler vectorises across blocks, with gathers.
        *scale = Operands::scale(std::hint::black_box(block));
    }
    for lane in 0..LANES {
        inverses[lane] = reciprocal(scales[lane]);
    }
    for (lane, block) in blocks.iter().enumerate() {
        let operand = &mut target[lane * stride];
        (operand.quads, operand.scale) = (bytemuck::cast(Operands::levels(block, inverses[lane])), scales[lane]);
    }
}

/// Of sixteen signed bytes.
#[inline(always)]
fn sum_of_bytes(a: u64, b: u64) -> i32 {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let (a, b) = (a ^ 0x8080_8080_8080_8080, b ^ 0x8080_8080_8080_8080);
    let pairs = (a & EVEN) + (a >> 8 & EVEN) + (b & EVEN) + (b >> 8 & EVEN);
    (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as i32 - 16 * 128
}
