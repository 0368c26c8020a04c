//! Measures the GPU's memory bandwidth and the rate of its `mma`.

use std::time::{Duration, Instant};

use lockstep_core::{Ceilings, DeviceError};

use crate::{
    compiled::Kernels,
    driver::{Context, Memory, Stream},
    kernel::{COLUMN_THREADS, Variant},
    launch::Arguments,
};

/// Far more than any second-level cache.
const LARGEST_READ: u64 = 2 << 30;
/// The work doubles until one run takes this long.
const LONG_ENOUGH: Duration = Duration::from_millis(30);
const RUNS: usize = 5;
const BLOCKS_PER_PROCESSOR: usize = 4;
const FLOPS_PER_ROUND: f64 = 8.0 * 2.0 * 16.0 * 8.0 * 16.0;

pub fn measure(context: &Context, kernels: &mut Kernels) -> Result<Ceilings, DeviceError> {
    let memory = Memory::new(context, LARGEST_READ.min(context.free_memory()? / 4), "measuring bandwidth")?;
    let (stream, blocks) = (Stream::new(context)?, BLOCKS_PER_PROCESSOR * context.properties().processors);
    stream.zero(&memory)?;
    // Units of the probe's count in a second.
    let mut rate = |variant, first: u64, most: u64| {
        let function = kernels.get(variant)?;
        let time = |count| {
            let arguments = Arguments::default().long(memory.address()).long(count).finish();
            stream.wait()?;
            let started = Instant::now();
            // SAFETY: neither probe reads a step, and the count of chunks is within the memory.
            unsafe { stream.launch(&function, [blocks, 1, 1], 0, &arguments) }?;
            stream.wait().map(|()| started.elapsed())
        };
        let mut count = first.min(most);
        while 2 * count <= most && time(count)? < LONG_ENOUGH {
            count *= 2;
        }
        let best = (0..RUNS).try_fold(Duration::MAX, |best, _| time(count).map(|time| best.min(time)))?;
        Ok::<_, DeviceError>(count as f64 / best.as_secs_f64())
    };
    Ok(Ceilings {
        bytes_per_second: 16.0 * rate(Variant::ProbeBandwidth, 1 << 16, memory.bytes() as u64 / 16)?,
        flops_per_second: (blocks * COLUMN_THREADS / 32) as f64
            * FLOPS_PER_ROUND
            * rate(Variant::ProbeMatrixRate, 1, 1 << 30)?,
    })
}
