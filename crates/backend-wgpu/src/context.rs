//! An open device. wgpu reports faults through callbacks; this keeps the first, for the next `check` to return.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use lockstep_core::DeviceError;
use wgpu::{Buffer, BufferUsages};

use crate::Gpu;

/// The smallest binding that any kernel accepts.
const SMALLEST_BUFFER: u64 = 32;

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The largest buffer that a kernel can see.
    pub binding_bytes: u64,
    /// The most work that goes in one submission.
    pub submission_flops: f64,
    pub exact: bool,
    fault: Arc<OnceLock<DeviceError>>,
}

/// WebGPU's default limits for compute. Those for drawing are as low as wgpu has, since nothing here draws.
pub fn baseline() -> wgpu::Limits {
    let defaults = wgpu::Limits::defaults();
    wgpu::Limits {
        max_storage_buffers_per_shader_stage: defaults.max_storage_buffers_per_shader_stage,
        max_compute_workgroup_storage_size: defaults.max_compute_workgroup_storage_size,
        max_uniform_buffer_binding_size: defaults.max_uniform_buffer_binding_size,
        ..wgpu::Limits::downlevel_defaults()
    }
}

impl Context {
    pub fn open(gpu: &Gpu) -> Result<Self, DeviceError> {
        let descriptor = wgpu::DeviceDescriptor {
            required_limits: wgpu::Limits {
                max_storage_buffer_binding_size: gpu.binding_bytes,
                max_buffer_size: baseline().max_buffer_size.max(gpu.binding_bytes),
                ..baseline()
            },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(gpu.adapter.request_device(&descriptor)).map_err(|cause| {
            DeviceError::Unavailable(format!("{} would not open ({cause}); try --device cpu", gpu.info.name))
        })?;

        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => DeviceError::OutOfMemory("the weights and the KV cache".into()),
                other => DeviceError::Lost(other.to_string().split_whitespace().collect::<Vec<_>>().join(" ")),
            });
        }));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| {
                DeviceError::Lost(format!("the GPU was lost ({reason:?}) {message}").trim_end().into())
            });
        });
        let Gpu { binding_bytes, submission_flops, exact, .. } = *gpu;
        Ok(Context { device, queue, binding_bytes, submission_flops, exact, fault })
    }

    pub fn check(&self) -> Result<(), DeviceError> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits for one submission, or for all.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), DeviceError> {
        // wgpu panics if the driver reports the loss of the device during a wait.
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        let polled = catch_unwind(AssertUnwindSafe(poll));
        self.check()?;
        match polled {
            Ok(result) => result.map(drop).map_err(|cause| DeviceError::Lost(cause.to_string())),
            Err(_) => Err(DeviceError::Lost("the GPU stopped answering".into())),
        }
    }

    pub fn buffer(&self, label: &str, bytes: u64, usage: BufferUsages) -> Result<Buffer, DeviceError> {
        if usage.contains(BufferUsages::STORAGE) && bytes > self.binding_bytes {
            let limit = self.binding_bytes;
            return Err(DeviceError::Unsupported(format!(
                "{label} of {bytes} bytes, as its limit for one buffer is {limit}"
            )));
        }
        let size = bytes.max(SMALLEST_BUFFER).next_multiple_of(wgpu::MAP_ALIGNMENT);
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: false,
        });
        self.check().map(|()| buffer)
    }

    /// A buffer to copy into and then [`read`](Self::read).
    pub fn readback(&self, label: &str, bytes: u64) -> Result<Buffer, DeviceError> {
        self.buffer(label, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Submits commands that fill `readback`, and has it mapped as soon as they are done.
    pub fn submit_for(&self, encoder: wgpu::CommandEncoder, readback: &Buffer) -> wgpu::SubmissionIndex {
        let submission = self.queue.submit([encoder.finish()]);
        // If mapping fails, so does `read`.
        readback.map_async(wgpu::MapMode::Read, .., drop);
        submission
    }

    /// Waits for a submission from [`submit_for`](Self::submit_for), and for no later one, and reads its buffer.
    pub fn read<T>(
        &self,
        submission: wgpu::SubmissionIndex,
        readback: &Buffer,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, DeviceError> {
        self.wait(Some(submission))?;
        let unreadable = |cause| DeviceError::Lost(format!("its results could not be read ({cause})"));
        let value = read(&readback.get_mapped_range(..).map_err(unreadable)?);
        readback.unmap();
        Ok(value)
    }

    /// A zeroed buffer for kernels.
    pub fn storage(&self, label: &str, bytes: u64) -> Result<Buffer, DeviceError> {
        self.buffer(label, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// A buffer for kernels that holds `contents`. It waits for the copy, so that staging memory does not pile up.
    pub fn upload<T: bytemuck::Pod>(&self, label: &str, contents: &[T]) -> Result<Buffer, DeviceError> {
        self.fill(self.storage(label, size_of_val(contents) as u64)?, contents)
    }

    /// The same, for a uniform binding.
    pub fn uniform(&self, label: &str, contents: &[u8]) -> Result<Buffer, DeviceError> {
        self.fill(self.buffer(label, contents.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?, contents)
    }

    fn fill<T: bytemuck::Pod>(&self, buffer: Buffer, contents: &[T]) -> Result<Buffer, DeviceError> {
        self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(contents));
        self.wait(Some(self.queue.submit([])))?;
        Ok(buffer)
    }
}
