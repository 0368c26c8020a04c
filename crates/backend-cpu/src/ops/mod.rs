//! The tuned kernels, one op a file. Each computes exactly what its namesake in `reference` does.

pub mod adapt;
pub mod attention;
pub mod experts;
pub mod linear;
pub mod map;
pub mod quantised;
pub mod recurrent;
pub mod rope;
pub mod rowwise;
pub mod sample;
mod tile;

use lockstep_core::arithmetic::ROW_LANES;

use crate::{
    math::{LANES, fold_lanes, larger},
    memory::Shared,
    pool::Pool,
    simd::Simd,
};

/// The threads and the instruction set that kernels run on.
pub struct Machine<S> {
    pub simd: S,
    pub pool: Pool,
}

/// Rows are padded to whole vectors. What the padding holds is undefined, and no kernel lets it reach a result.
pub fn stride(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// A value to read.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub numbers: &'a [f32],
    pub width: usize,
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.padded_row(row)[..self.width]
    }

    #[inline(always)]
    pub fn padded_row(&self, row: usize) -> &'a [f32] {
        &self.numbers[row * stride(self.width)..][..stride(self.width)]
    }
}

/// A value to write.
pub struct Output<'a> {
    pub numbers: Shared<'a, f32>,
    pub rows: usize,
    pub width: usize,
}

impl<'a> Output<'a> {
    /// # Safety
    /// Nothing else may use these columns of this row while the result lives.
    #[inline(always)]
    pub unsafe fn columns(&self, row: usize, start: usize, length: usize) -> &'a mut [f32] {
        // SAFETY: passed on to the caller.
        unsafe { self.numbers.part(row * stride(self.width) + start, length) }
    }
}

impl<S: Simd> Machine<S> {
    /// Calls `fill` with the index and the numbers of each row of `output`. Mark it `#[inline(always)]`.
    pub fn fill_rows(&mut self, output: Output<'_>, fill: impl Fn(usize, &mut [f32]) + Sync) {
        /// A task smaller than this many numbers is not worth handing to another thread.
        const TASK_NUMBERS: usize = 4096;
        let (simd, task_rows) = (self.simd, TASK_NUMBERS.div_ceil(output.width));
        self.pool.run(output.rows.div_ceil(task_rows), |task, _| {
            simd.enable(
                #[inline(always)]
                || {
                    for row in task * task_rows..output.rows.min((task + 1) * task_rows) {
                        // SAFETY: each row belongs to one task.
                        fill(row, unsafe { output.columns(row, 0, output.width) });
                    }
                },
            );
        });
    }
}

/// Combines `term(x)` over a row in the fixed order of `N` lanes.
#[inline(always)]
fn reduce<const N: usize>(
    row: &[f32],
    start: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = [start; N];
    let (runs, rest) = row.as_chunks::<N>();
    for run in runs {
        for lane in 0..N {
            lanes[lane] = combine(lanes[lane], term(run[lane]));
        }
    }
    for (lane, &x) in lanes.iter_mut().zip(rest) {
        *lane = combine(*lane, term(x));
    }
    fold_lanes(lanes, combine)
}

#[inline(always)]
fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce::<ROW_LANES>(row, 0.0, term, |a, b| a + b)
}

#[inline(always)]
fn maximum(row: &[f32]) -> f32 {
    reduce::<LANES>(row, f32::MIN, |x| x, larger)
}
