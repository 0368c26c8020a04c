//! Internal to Lockstep: the CUDA backend, for NVIDIA GPUs from Ampere on.
//!
//! The driver and NVRTC are opened at run time, so one binary builds with no toolkit and runs with or without them.
//! Loading a program allocates everything and captures the decode graphs. A step then synchronises once, in `wait`,
//! and allocates nothing unless its draws outgrow those of every step before it.
#![allow(unsafe_code)]

mod compiled;
mod driver;
mod executor;
mod kernel;
mod launch;
mod layout;
mod nvrtc;
mod places;
mod plan;
mod probe;
mod product;
mod swap;
#[cfg(test)]
mod tests;
mod weights;

use std::path::PathBuf;

use compiled::Kernels;
use driver::{Context, Properties};
use executor::CudaExecutor;
use lockstep_core::{Capacity, Ceilings, Device, DeviceError, Executor, Fusion, Limits, Program};
use nvrtc::Nvrtc;

/// Tensor cores for bf16, and `cp.async`, came with compute capability 8.0.
const OLDEST_ARCHITECTURE: u32 = 80;
const DEFAULT_UTILIZATION: f64 = 0.9;
/// Enough rows that the matrix products of a large model fill the GPU.
const DEFAULT_STEP_TOKENS: usize = 2048;
/// For modules, graphs, and the driver's rounding of allocations.
const HEADROOM: u64 = 256 << 20;

/// Why CUDA cannot be used. Each message ends with what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Missing {
    #[error(
        "no NVIDIA driver was found; if there is an NVIDIA GPU, install one, as with `sudo ubuntu-drivers install`"
    )]
    Driver,
    #[error("the NVIDIA driver found no usable GPU ({0}); check with `nvidia-smi`")]
    Gpu(String),
    #[error(
        "the NVIDIA driver is too old for CUDA 12; install version 525 or later, as with `sudo ubuntu-drivers install`"
    )]
    NewerDriver,
    #[error("{name} has compute capability {}.{}, and 8.0 is the oldest supported; use it with --device wgpu", .architecture / 10, .architecture % 10)]
    NewerGpu { name: String, architecture: u32 },
    #[error("NVRTC, NVIDIA's run-time compiler, was not found for CUDA {cuda}; install it with `pip install {}`", nvrtc::wheel(*.cuda))]
    Nvrtc { cuda: u32 },
    #[error("NVRTC {found} cannot compile for sm_{architecture} under CUDA {cuda}; install another with `pip install --upgrade {}`", nvrtc::wheel(*.cuda))]
    OtherNvrtc { found: String, architecture: u32, cuda: u32 },
}

/// One NVIDIA GPU.
#[derive(Clone, Debug)]
pub struct Cuda {
    properties: Properties,
    nvrtc: Nvrtc,
    utilization: f64,
    exact: bool,
    cache_folder: Option<PathBuf>,
}

impl Cuda {
    /// Every GPU in the driver's order, or what keeps each from being used.
    pub fn all() -> Result<Vec<Result<Cuda, Missing>>, Missing> {
        let cuda = driver::initialise()?;
        let open = |properties: Properties| {
            if properties.architecture < OLDEST_ARCHITECTURE {
                return Err(Missing::NewerGpu { name: properties.name, architecture: properties.architecture });
            }
            let nvrtc = Nvrtc::find(cuda, properties.architecture)?;
            Ok(Cuda {
                properties,
                nvrtc,
                utilization: DEFAULT_UTILIZATION,
                exact: false,
                cache_folder: compiled::cache_folder(),
            })
        };
        Ok(Properties::all().map_err(|cause| Missing::Gpu(cause.to_string()))?.into_iter().map(open).collect())
    }

    /// The share of the GPU's memory that weights, scratch and the default KV pool may take together.
    pub fn with_utilization(self, utilization: f64) -> Self {
        Cuda { utilization, ..self }
    }

    /// Whether to give the reference's bits. Products with floats and attention then leave the tensor cores.
    pub fn with_exact(self, exact: bool) -> Self {
        Cuda { exact, ..self }
    }

    /// Plans as if it had this many multiprocessors, so that small tests reach the kernels that large models do.
    pub fn shrunk(mut self, processors: usize) -> Self {
        self.properties.processors = processors;
        self
    }

    fn kernels(&self, context: &Context) -> Kernels {
        Kernels::new(context, self.nvrtc, self.properties.architecture, self.cache_folder.clone(), self.exact)
    }
}

impl Device for Cuda {
    fn memory(&self) -> Option<u64> {
        Some((self.properties.memory as f64 * self.utilization) as u64)
    }

    fn name(&self) -> String {
        let Properties { name, architecture, memory, .. } = &self.properties;
        format!("{name}, sm_{architecture}, {:.0} GiB, NVRTC {}", *memory as f64 / f64::from(1 << 30), self.nvrtc)
    }

    fn fusions(&self) -> &'static [Fusion] {
        Fusion::ALL
    }

    fn capacity(&self, program: &Program) -> Capacity {
        // A GPU that will not open says why when the program is loaded.
        let free = Context::open(&self.properties).and_then(|context| context.free_memory()).ok();
        let allowed = (self.properties.memory as f64 * self.utilization) as u64;
        let room = free.map(|free| allowed.min(free.saturating_sub(HEADROOM)));
        Capacity {
            free_memory: room,
            weight_bytes: weights::total_bytes(program, self.exact),
            page_bytes: layout::page_bytes(program),
            default_cache_bytes: if room.is_some() { u64::MAX } else { 1 << 30 },
            default_step_tokens: DEFAULT_STEP_TOKENS,
            ceiling: layout::CEILING,
        }
    }

    fn scratch_bytes(&self, program: &Program, limits: &Limits) -> u64 {
        layout::scratch_bytes(program, limits, self.exact)
    }

    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        let context = Context::open(&self.properties)?;
        Ok(Box::new(CudaExecutor::load(self.kernels(&context), context, program, limits)?))
    }

    fn measure(&self) -> Result<Ceilings, DeviceError> {
        let context = Context::open(&self.properties)?;
        probe::measure(&context, &mut self.kernels(&context))
    }
}
