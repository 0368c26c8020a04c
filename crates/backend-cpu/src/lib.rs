//! Internal to Lockstep: the CPU backend, and the reference that every backend is tested against.
//!
//! [`Cpu`] is the tuned path. [`Reference`] is the same arithmetic in plain loops; the two give the same bits on
//! every instruction set.
#![allow(unsafe_code)]

mod batch;
mod cache;
mod executor;
mod math;
mod memory;
mod ops;
mod pool;
mod probe;
mod reference;
mod routing;
mod runner;
mod simd;
mod weights;

use std::num::NonZeroUsize;

use lockstep_core::{Capacity, Ceilings, Device, DeviceError, Executor, Fusion, Limits, Pools, Program};
pub use memory::free_memory;
pub use reference::Reference;
pub use simd::Isa;

use crate::{executor::CpuExecutor, ops::Machine, pool::Pool, simd::with_simd};

/// The processor, with a choice of threads and instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    threads: NonZeroUsize,
    isa: Isa,
}

impl Default for Cpu {
    /// One thread for each physical core that this process may use, and the widest instruction set.
    fn default() -> Self {
        let allowed = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let cores = sysinfo::System::physical_core_count().and_then(NonZeroUsize::new).unwrap_or(allowed);
        Cpu { threads: allowed.min(cores), isa: Isa::available()[0] }
    }
}

impl Cpu {
    /// Computes on this many threads. The caller's is not one of them.
    pub fn with_threads(self, threads: NonZeroUsize) -> Self {
        Cpu { threads, ..self }
    }

    /// Uses one of [`Isa::available`].
    pub fn with_isa(self, isa: Isa) -> Self {
        Cpu { isa, ..self }
    }
}

impl Device for Cpu {
    fn memory(&self) -> Option<u64> {
        free_memory()
    }

    fn name(&self) -> String {
        let plural = if self.threads.get() == 1 { "" } else { "s" };
        format!("CPU, {}, {} thread{plural}", self.isa.name(), self.threads)
    }

    fn fusions(&self) -> &'static [Fusion] {
        Fusion::ALL
    }

    fn capacity(&self, program: &Program) -> Capacity {
        host_capacity(program, cache::page_bytes(program))
    }

    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        let pool = Pool::new(self.threads)?;
        let executor = with_simd!(self.isa, |simd| CpuExecutor::load(Machine { simd, pool }, program, limits))?;
        Ok(Box::new(executor))
    }

    fn measure(&self) -> Result<Ceilings, DeviceError> {
        let pool = Pool::new(self.threads)?;
        with_simd!(self.isa, |simd| probe::measure(Machine { simd, pool }))
    }
}

/// Pages of the pool become resident only when first used, so a generous default costs nothing until then.
fn host_capacity(program: &Program, page_bytes: Pools<u64>) -> Capacity {
    const FALLBACK_CACHE_BYTES: u64 = 1 << 30;
    let free_memory = free_memory();
    let any = u32::MAX as usize;
    let spare = free_memory.map_or(FALLBACK_CACHE_BYTES, |free| free.saturating_sub(program.weight_bytes()) / 2);
    Capacity::new(
        program,
        page_bytes,
        free_memory,
        spare,
        Limits { step_tokens: 1 << 20, step_draws: 1 << 20, context: any, pages: Pools([any / 3; 3]) },
    )
}
