//! Adapters: down to a few numbers, and up again.
//!
//! Layout: both of a part's matrices are rows of vectors in bf16, padded with zeros to whole runs of four.
//!
//! Threads: a task is one part of one row, so rows with different adapters read their weights side by side.

use half::bf16;
use lockstep_core::{
    adapter::{self, Adapter, Delta, Site, SiteId},
    arithmetic::{flush, round_operand},
};

use super::{Input, Machine, Output};
use crate::{
    math::LANES,
    simd::{Lanes, Number, Simd},
};

/// Vectors whose sums are under way at once.
const RUN: usize = adapter::LANES / LANES;
/// How far ahead weights are asked for.
const AHEAD_BYTES: usize = 2048;

type Run = [Lanes<bf16>; RUN];

/// A delta. The way down is `[rank][run]`, and the way up `[run][rank]`, as each is read.
pub struct Packed {
    rank: usize,
    down: Vec<Run>,
    up: Vec<Run>,
}

/// An adapter, by site and then by part.
pub fn pack(adapter: &Adapter, sites: usize) -> Vec<Vec<Packed>> {
    let runs = |row: &[bf16]| -> Vec<Run> {
        let mut runs = vec![[[bf16::ZERO; LANES]; RUN]; row.len().div_ceil(adapter::LANES)];
        for (at, &x) in row.iter().enumerate() {
            runs.as_flattened_mut()[at / LANES][bf16::slot(at % LANES)] = x;
        }
        runs
    };
    let part = |delta: &Delta| {
        let [down, up]: [Vec<_>; 2] = delta.rows().map(|rows| rows.map(runs).collect());
        let up = (0..up.first().map_or(0, Vec::len)).flat_map(|run| up.iter().map(move |row| row[run])).collect();
        Packed { rank: delta.rank(), down: down.concat(), up }
    };
    (0..sites as u32).map(|site| adapter.deltas(SiteId(site)).iter().map(part).collect()).collect()
}

/// `deltas` gives those of a row's adapter, which are none if it has none.
pub fn shrink<'a, S: Simd>(
    machine: &mut Machine<S>,
    input: Input<'_>,
    site: &Site,
    deltas: impl Fn(usize) -> &'a [Packed] + Sync,
    output: Output<'_>,
) {
    let (simd, parts) = (machine.simd, site.parts.len());
    let (most, length) = (output.width / parts, site.depth.div_ceil(adapter::LANES));
    machine.pool.run(output.rows * parts, |task, _| {
        let (row, part) = (task / parts, task % parts);
        // SAFETY: each task has its own part of its own row.
        let reduced = unsafe { output.columns(row, part * most, most) };
        reduced.fill(0.0);
        let Some(delta) = deltas(row).get(part).filter(|delta| delta.rank > 0) else { return };
        let mut operands = vec![[[0.0; LANES]; RUN]; length];
        simd.enable(
            #[inline(always)]
            || {
                for (operand, &x) in operands.as_flattened_mut().as_flattened_mut().iter_mut().zip(input.row(row)) {
                    *operand = round_operand(x);
                }
                for (reduced, weights) in reduced.iter_mut().zip(delta.down.chunks_exact(length)) {
                    let mut sums = [simd.splat(0.0); RUN];
                    for (operands, weights) in operands.iter().zip(weights) {
                        add_run(simd, &mut sums, weights, |index| simd.load(&operands[index]));
                    }
                    *reduced = flush(simd.sum_lanes(simd.add(simd.add(sums[0], sums[2]), simd.add(sums[1], sums[3]))));
                }
            },
        );
    });
}

pub fn expand<'a, S: Simd>(
    machine: &mut Machine<S>,
    [reduced, sums]: [Input<'_>; 2],
    site: &Site,
    deltas: impl Fn(usize) -> &'a [Packed] + Sync,
    output: Output<'_>,
) {
    let (simd, parts) = (machine.simd, site.parts.len());
    machine.pool.run(output.rows * parts, |task, _| {
        let (row, part) = (task / parts, task % parts);
        let columns = site.parts[part].clone();
        // SAFETY: each task has its own part of its own row.
        let target = unsafe { output.columns(row, columns.start, columns.len()) };
        target.copy_from_slice(&sums.row(row)[columns]);
        let Some(delta) = deltas(row).get(part).filter(|delta| delta.rank > 0) else { return };
        let operands = reduced.row(row)[part * (reduced.width / parts)..][..delta.rank].iter();
        let operands: Vec<f32> = operands.copied().map(round_operand).collect();
        simd.enable(
            #[inline(always)]
            || {
                for (target, weights) in target.chunks_mut(adapter::LANES).zip(delta.up.chunks_exact(delta.rank)) {
                    let mut sums = [simd.splat(0.0); RUN];
                    for (&operand, weights) in operands.iter().zip(weights) {
                        add_run(simd, &mut sums, weights, |_| simd.splat(operand));
                    }
                    let mut changes = [[0.0; LANES]; RUN];
                    for index in 0..RUN {
                        changes[index] = simd.store(sums[index]);
                    }
                    for (x, change) in target.iter_mut().zip(changes.as_flattened()) {
                        *x = flush(*x + change);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn add_run<S: Simd>(simd: S, sums: &mut [S::Vector; RUN], weights: &Run, operand: impl Fn(usize) -> S::Vector) {
    for index in 0..RUN {
        if index % 2 == 0 {
            simd.prefetch(weights[index].as_ptr().cast::<u8>().wrapping_add(AHEAD_BYTES));
        }
        sums[index] = simd.mul_add(operand(index), simd.load_bf16(&weights[index]), sums[index]);
    }
}
