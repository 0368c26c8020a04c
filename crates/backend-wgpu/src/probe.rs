//! Measures the GPU's memory bandwidth and its multiply-add rate.

use std::time::{Duration, Instant};

use lockstep_core::{Ceilings, DeviceError};

use crate::{
    context::Context,
    kernel::{Compiler, Spec},
    upload::StepBinding,
};

/// Far more than any cache.
const LARGEST_READ: u64 = 1 << 30;
const GROUPS: u32 = 1024;
const THREADS: u64 = 256 * GROUPS as u64;
/// The work doubles until one run takes this long, which is far short of any watchdog.
const LONG_ENOUGH: Duration = Duration::from_millis(50);
const RUNS: usize = 3;
const BYTES_PER_ROUND: u64 = 16;
const FLOPS_PER_ROUND: f64 = 64.0;

pub fn measure(context: &Context) -> Result<Ceilings, DeviceError> {
    let memory = context.storage("a probe", context.binding_bytes.min(LARGEST_READ))?;
    let mut step = StepBinding::new(context, 1)?;
    let layout = step.layout.clone();
    // Rounds in a second, over all threads.
    let mut rate = |reads: bool, most: u64| {
        let spec = Spec::new(lockstep_shaders::PROBE).constant("READS", reads).writes(&memory);
        let kernel = Compiler::new(context, &layout).kernel(spec);
        let mut time = |rounds: u64| {
            step.write(context, &[rounds as u32])?;
            let mut encoder = context.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&kernel.pipeline);
            pass.set_bind_group(0, &step.group, &[0]);
            pass.set_bind_group(1, &kernel.buffers, &[]);
            pass.dispatch_workgroups(GROUPS, 1, 1);
            drop(pass);
            let (commands, started) = (encoder.finish(), Instant::now());
            context.wait(Some(context.queue.submit([commands]))).map(|()| started.elapsed())
        };
        // The first run also compiles the kernel and clears the memory.
        time(1)?;
        let mut rounds = 1;
        while 2 * rounds <= most && time(rounds)? < LONG_ENOUGH {
            rounds *= 2;
        }
        let best = (0..RUNS).try_fold(Duration::MAX, |best, _| time(rounds).map(|time| best.min(time)))?;
        Ok::<_, DeviceError>((rounds * THREADS) as f64 / best.as_secs_f64())
    };
    Ok(Ceilings {
        bytes_per_second: BYTES_PER_ROUND as f64 * rate(true, memory.size() / BYTES_PER_ROUND / THREADS)?,
        flops_per_second: FLOPS_PER_ROUND * rate(false, 1 << 15)?,
    })
}
