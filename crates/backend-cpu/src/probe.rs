//! Measures the memory bandwidth and the multiply-add rate that this many threads can reach.

use std::{hint::black_box, time::Instant};

use lockstep_core::{Ceilings, DeviceError};

use crate::{
    math::LANES,
    memory::Region,
    ops::Machine,
    simd::{Lanes, Simd},
};

/// Far more than any cache.
const READ_BYTES: usize = 1 << 30;
const TASK_BYTES: usize = 1 << 20;
/// One stream for each thread leaves the memory system waiting.
const STREAMS: usize = 8;
const PREFETCH_BYTES: usize = 512;
const ROUNDS: usize = 1 << 22;
const RUNS: usize = 5;

fn best_seconds(mut run: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        run();
        started.elapsed().as_secs_f64()
    };
    (0..RUNS).map(time).fold(f64::MAX, f64::min)
}

pub fn measure<S: Simd>(Machine { simd, mut pool }: Machine<S>) -> Result<Ceilings, DeviceError> {
    let bytes = crate::free_memory().map_or(READ_BYTES, |free| READ_BYTES.min(free as usize / 4));
    let mut memory = Region::new(bytes.next_multiple_of(TASK_BYTES), "measuring bandwidth")?;
    memory.get_mut::<f32>().fill(1.0);
    let tasks: Vec<&[Lanes]> = memory.get().chunks(TASK_BYTES / size_of::<Lanes>()).collect();
    let reading = best_seconds(|| pool.run(tasks.len(), |task, _| read(simd, tasks[task])));
    let threads = pool.threads();
    let multiplying = best_seconds(|| pool.run(threads, |_, _| multiply(simd)));
    Ok(Ceilings {
        bytes_per_second: (tasks.len() * TASK_BYTES) as f64 / reading,
        flops_per_second: (threads * ROUNDS * S::TILE_ROWS * LANES * 2) as f64 / multiplying,
    })
}

fn read(simd: impl Simd, vectors: &[Lanes]) {
    simd.enable(
        #[inline(always)]
        || {
            let (mut sums, length) = ([simd.splat(0.0); 2], vectors.len() / STREAMS);
            for index in 0..length {
                for stream in 0..STREAMS {
                    let vector = &vectors[stream * length + index];
                    simd.prefetch(vector.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES));
                    sums[stream % 2] = simd.add(sums[stream % 2], simd.load(vector));
                }
            }
            black_box(sums);
        },
    );
}

/// As many independent chains as the tallest register tile has rows.
fn multiply<S: Simd>(simd: S) {
    simd.enable(
        #[inline(always)]
        || {
            let (mut sums, factor) = (black_box([simd.splat(0.0); 12]), simd.splat(black_box(1e-3)));
            for _ in 0..ROUNDS {
                for sum in &mut sums[..S::TILE_ROWS] {
                    *sum = simd.mul_add(factor, factor, *sum);
                }
            }
            black_box(sums);
        },
    );
}
