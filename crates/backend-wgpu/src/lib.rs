//! Internal to Lockstep: the wgpu backend, which runs on any GPU with Vulkan, Metal or DirectX 12.
//!
//! The whole forward pass and the sampling run on the device. Pipelines and bind groups are made at load, so a step
//! is two uploads, a list of dispatches and a few words read back for each draw.

mod banks;
mod context;
mod executor;
mod kernel;
mod launch;
mod layout;
mod plan;
mod probe;
mod swap;
mod upload;
mod weights;
#[cfg(test)]
#[path = "tests.rs"]
mod wgpu_tests;

use context::Context;
use executor::GpuExecutor;
use lockstep_core::{Capacity, Ceilings, Device, DeviceError, Executor, Fusion, Limits, Program};
use wgpu::DeviceType;

/// Shaders index with 32 bits, and some drivers with 31.
const LARGEST_BINDING: u64 = 1 << 31;
/// wgpu cannot ask how much memory a GPU has, so the default pool is one that any of them can spare.
const DEFAULT_CACHE_BYTES: u64 = 1 << 30;
/// Older lavapipe silently ends an invocation's loops after 65,535 iterations in all. Attention stays under that up
/// to this many positions.
const SOFTWARE_CONTEXT: usize = 1 << 16;
/// And a scan, up to this many tokens.
const SOFTWARE_SCAN_TOKENS: usize = 512;

/// One GPU, or one software driver.
#[derive(Clone, Debug)]
pub struct Gpu {
    adapter: wgpu::Adapter,
    info: wgpu::AdapterInfo,
    binding_bytes: u64,
    submission_flops: f64,
    host_memory: Option<u64>,
    exact: bool,
}

impl Gpu {
    /// Every adapter that meets WebGPU's default limits: discrete GPUs first, then integrated ones, then software.
    pub fn all() -> Vec<Gpu> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        let capable = adapters.into_iter().filter(|adapter| context::baseline().check_limits(&adapter.limits()));
        let mut gpus: Vec<Gpu> = capable.map(Gpu::new).collect();
        gpus.sort_by_key(|gpu| (gpu.is_software(), gpu.info.device_type != DeviceType::DiscreteGpu));
        gpus
    }

    fn new(adapter: wgpu::Adapter) -> Self {
        let (info, limits) = (adapter.get_info(), adapter.limits());
        // A fifth of a second on the slowest GPU of each kind, where watchdogs fire after two.
        let submission_flops = if info.device_type == DeviceType::DiscreteGpu { 1e11 } else { 2e10 };
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(LARGEST_BINDING);
        Gpu { adapter, info, binding_bytes, submission_flops, host_memory: None, exact: false }
    }

    /// Whether it runs on the processor.
    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// Says how much of the host's memory is free, which bounds a GPU that has none of its own.
    pub fn with_host_memory(self, free: Option<u64>) -> Self {
        Gpu { host_memory: free, ..self }
    }

    /// Whether to keep the driver's compiler from regrouping the long sums of products and attention.
    pub fn with_exact(self, exact: bool) -> Self {
        Gpu { exact, ..self }
    }

    /// Behaves as a much smaller GPU would, so that tests reach the splitting of buffers and of dispatches.
    pub fn shrunk(self, binding_bytes: u64, submission_flops: f64) -> Self {
        Gpu { binding_bytes: binding_bytes.min(self.binding_bytes), submission_flops, ..self }
    }
}

impl Device for Gpu {
    fn memory(&self) -> Option<u64> {
        let shares_memory = matches!(self.info.device_type, DeviceType::IntegratedGpu | DeviceType::Cpu);
        self.host_memory.filter(|_| shares_memory)
    }

    fn name(&self) -> String {
        let wgpu::AdapterInfo { name, backend, driver_info, .. } = &self.info;
        format!("{name}, {backend:?} {driver_info}").trim_end().into()
    }

    fn fusions(&self) -> &'static [Fusion] {
        Fusion::ALL
    }

    fn capacity(&self, program: &Program) -> Capacity {
        let free_memory = self.memory();
        let spare = free_memory.map_or(u64::MAX, |free| free.saturating_sub(program.weight_bytes()) / 2);
        let mut ceiling = layout::ceiling(program, self.binding_bytes);
        if self.is_software() {
            ceiling.context = ceiling.context.min(SOFTWARE_CONTEXT);
            if !program.states().is_empty() {
                ceiling.step_tokens = ceiling.step_tokens.min(SOFTWARE_SCAN_TOKENS);
            }
        }
        let page_bytes = layout::whole_page_bytes(program);
        Capacity::new(program, page_bytes, free_memory, DEFAULT_CACHE_BYTES.min(spare), ceiling)
    }

    fn measure(&self) -> Result<Ceilings, DeviceError> {
        probe::measure(&Context::open(self)?)
    }

    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        Ok(Box::new(GpuExecutor::load(Context::open(self)?, program, limits)?))
    }
}
