//! Adapters: down to a few numbers, and up again.
//!
//! Layout: both of a part's matrices are rows of vectors in bf16, padded with zeros to whole runs of four. An adapter is
//! one region in the order that a step reads it, so that prefetching runs on from each matrix into the next.
//!
//! Threads: a task is one part for a few rows with the same adapter. They take turns at each piece of its weights, so
//! that the next piece arrives behind their arithmetic. A worker's tasks follow one another through one adapter.

use std::ops::Range;

use half::bf16;
use lockstep_core::{
    DeviceError,
    adapter::{self, Adapter, Site, SiteId},
    arithmetic::{flush, round_operand},
};

use super::{Input, Machine, Output};
use crate::{
    math::LANES,
    memory::Region,
    simd::{Lanes, Number, Simd},
};

/// Vectors whose sums are under way at once.
const RUN: usize = adapter::LANES / LANES;
/// How far ahead weights are asked for.
const AHEAD_BYTES: usize = 2048;
/// The most rows in a task.
const TASK_ROWS: usize = 8;

type Run = [Lanes<bf16>; RUN];

/// Room for one adapter.
pub struct Slot {
    region: Region,
    /// By site and then by part. There are none until it has been filled.
    deltas: Vec<Vec<Placed>>,
}

/// A delta's runs in its slot. The way down is `[rank][run]`, and the way up `[run][rank]`, as each is read.
struct Placed {
    rank: usize,
    down: Range<usize>,
    up: Range<usize>,
}

/// Rows that have the same adapter, or none.
pub struct Team {
    slot: Option<u8>,
    rows: Vec<usize>,
}

/// The adapters of a step, at one site.
pub struct Adapters<'a> {
    pub slots: &'a [Slot],
    pub teams: &'a [Team],
    pub id: SiteId,
    pub site: &'a Site,
}

impl Slot {
    pub fn new(bytes: usize) -> Result<Self, DeviceError> {
        Ok(Slot { region: Region::new(bytes.next_multiple_of(size_of::<Run>()), "adapters")?, deltas: Vec::new() })
    }

    pub fn fill(&mut self, adapter: &Adapter, sites: usize) {
        let (runs, mut end) = (self.region.get_mut::<Run>(), 0);
        let mut place = |rows: Vec<&[bf16]>, by_run: bool| {
            let (start, length) = (end, rows.first().map_or(0, |row| row.len().div_ceil(adapter::LANES)));
            end += rows.len() * length;
            runs[start..end].fill([[bf16::ZERO; LANES]; RUN]);
            for (index, row) in rows.iter().enumerate() {
                for (run, numbers) in row.chunks(adapter::LANES).enumerate() {
                    let target =
                        &mut runs[start + if by_run { run * rows.len() + index } else { index * length + run }];
                    numbers.iter().enumerate().for_each(|(at, &x)| target[at / LANES][bf16::slot(at % LANES)] = x);
                }
            }
            start..end
        };
        let site = |id| {
            let deltas = adapter.deltas(SiteId(id));
            let down = |delta: &adapter::Delta| {
                let [down, _] = delta.rows();
                place(down.collect(), false)
            };
            let downs: Vec<_> = deltas.iter().map(down).collect();
            let part = |(delta, down): (&adapter::Delta, _)| {
                let [_, up] = delta.rows();
                Placed { rank: delta.rank(), down, up: place(up.collect(), true) }
            };
            deltas.iter().zip(downs).map(part).collect()
        };
        self.deltas = (0..sites as u32).map(site).collect();
    }
}

/// Divides rows into teams, given each one's slot.
pub fn teams(slots: impl Iterator<Item = Option<u8>>) -> Vec<Team> {
    let mut rows: Vec<_> = slots.zip(0..).collect();
    rows.sort_unstable();
    let team = |rows: &[(_, usize)]| Team { slot: rows[0].0, rows: rows.iter().map(|&(_, row)| row).collect() };
    rows.chunk_by(|a, b| a.0 == b.0).flat_map(|rows| rows.chunks(TASK_ROWS)).map(team).collect()
}

/// A delta, and the runs of its slot.
type Held<'a> = (&'a Placed, &'a [Run]);

impl Adapters<'_> {
    fn tasks(&self) -> usize {
        self.teams.len() * self.site.parts.len()
    }

    /// Its rows, its part, and the delta that they have there.
    #[inline(always)]
    fn task(&self, task: usize) -> (&[usize], usize, Option<Held<'_>>) {
        let (team, part) = (&self.teams[task / self.site.parts.len()], task % self.site.parts.len());
        let slot = team.slot.map(|slot| &self.slots[usize::from(slot)]);
        let delta = slot.and_then(|slot| Some((&slot.deltas.get(self.id.index())?[part], slot.region.get())));
        (&team.rows, part, delta.filter(|(delta, _)| delta.rank > 0))
    }
}

pub fn shrink(machine: &mut Machine<impl Simd>, input: Input<'_>, adapters: Adapters<'_>, output: Output<'_>) {
    let (simd, Site { depth, parts }) = (machine.simd, adapters.site);
    let (most, length) = (output.width / parts.len(), depth.div_ceil(adapter::LANES));
    machine.pool.run(adapters.tasks(), |task, _| {
        let (rows, part, delta) = adapters.task(task);
        // SAFETY: each task has its own part of its own rows, and uses one row at a time.
        let reduced = |row| unsafe { output.columns(row, part * most, most) };
        rows.iter().for_each(|&row| reduced(row).fill(0.0));
        let Some((delta, runs)) = delta else { return };
        let mut operands = vec![[[0.0; LANES]; RUN]; rows.len() * length];
        simd.enable(
            #[inline(always)]
            || {
                for (&row, operands) in rows.iter().zip(operands.chunks_exact_mut(length)) {
                    round_into(operands.as_flattened_mut().as_flattened_mut(), input.row(row));
                }
                for (column, weights) in runs[delta.down.clone()].chunks_exact(length).enumerate() {
                    for (&row, operands) in rows.iter().zip(operands.chunks_exact(length)) {
                        let mut sums = [simd.splat(0.0); RUN];
                        for (operands, weights) in operands.iter().zip(weights) {
                            add_run(simd, &mut sums, weights, |index| simd.load(&operands[index]));
                        }
                        let [a, b, c, d] = sums;
                        reduced(row)[column] = flush(simd.sum_lanes(simd.add(simd.add(a, c), simd.add(b, d))));
                    }
                }
            },
        );
    });
}

pub fn expand(
    machine: &mut Machine<impl Simd>,
    [reduced, sums]: [Input<'_>; 2],
    adapters: Adapters<'_>,
    output: Output<'_>,
) {
    let (simd, parts) = (machine.simd, &adapters.site.parts);
    machine.pool.run(adapters.tasks(), |task, _| {
        let (rows, part, delta) = adapters.task(task);
        let (columns, first) = (&parts[part], part * (reduced.width / parts.len()));
        // SAFETY: each task has its own part of its own rows, and uses one row at a time.
        let target = |row, columns: &Range<usize>| unsafe { output.columns(row, columns.start, columns.len()) };
        let Some((delta, runs)) = delta else {
            return rows.iter().for_each(|&row| target(row, columns).copy_from_slice(&sums.row(row)[columns.clone()]));
        };
        let mut operands = vec![0.0; rows.len() * delta.rank];
        simd.enable(
            #[inline(always)]
            || {
                for (&row, operands) in rows.iter().zip(operands.chunks_exact_mut(delta.rank)) {
                    round_into(operands, &reduced.row(row)[first..]);
                }
                let up = runs[delta.up.clone()].chunks_exact(delta.rank);
                for (start, weights) in columns.clone().step_by(adapter::LANES).zip(up) {
                    let run = start..columns.end.min(start + adapter::LANES);
                    for (&row, operands) in rows.iter().zip(operands.chunks_exact(delta.rank)) {
                        let mut totals = [simd.splat(0.0); RUN];
                        for (&operand, weights) in operands.iter().zip(weights) {
                            add_run(simd, &mut totals, weights, |_| simd.splat(operand));
                        }
                        let mut changes = [[0.0; LANES]; RUN];
                        for index in 0..RUN {
                            changes[index] = simd.store(totals[index]);
                        }
                        let terms = sums.row(row)[run.clone()].iter().zip(changes.as_flattened());
                        for (x, (sum, change)) in target(row, &run).iter_mut().zip(terms) {
                            *x = flush(sum + change);
                        }
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn round_into(operands: &mut [f32], numbers: &[f32]) {
    for (operand, &x) in operands.iter_mut().zip(numbers) {
        *operand = round_operand(x);
    }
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
