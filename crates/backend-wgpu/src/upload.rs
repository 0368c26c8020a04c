//! The buffer that carries each step's spans, and then its draws, to shaders/shared/step.wgsl. The queue puts a write
//! after all that was submitted before it, so one buffer serves every step in flight.

use lockstep_core::DeviceError;
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBindingType, BufferUsages};

use crate::{
    context::Context,
    kernel::{bind_group, bind_group_layout},
};

/// Attention takes a span in tiles of this many tokens.
pub const TILE_TOKENS: usize = 8;
/// WebGPU's default alignment for a uniform binding's offset.
pub const SLICE_ALIGNMENT: u32 = 256;

/// Bind group 0 of every kernel.
pub struct StepBinding {
    pub layout: BindGroupLayout,
    pub group: BindGroup,
    words: Buffer,
    /// Holds each number up to the most rows, one for each alignment unit. An offset into it picks a slice's start.
    slice_starts: Buffer,
}

impl StepBinding {
    pub fn new(context: &Context, most_rows: usize) -> Result<Self, DeviceError> {
        let kinds = [BufferBindingType::Storage { read_only: true }, BufferBindingType::Uniform];
        let layout = bind_group_layout(&context.device, kinds, true);
        let starts: Vec<_> = (0..most_rows as u32).map(|y| [y; SLICE_ALIGNMENT as usize / 4]).collect();
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let slice_starts = context.buffer("slice starts", size_of_val(&starts[..]) as u64, usage)?;
        context.queue.write_buffer(&slice_starts, 0, bytemuck::cast_slice(starts.as_flattened()));
        let words = context.storage("a step", 0)?;
        Ok(StepBinding { group: bind(context, &layout, &words, &slice_starts), layout, words, slice_starts })
    }

    /// Page tables and adjustments have no fixed size, so the buffer doubles whenever a step outgrows it.
    pub fn write(&mut self, context: &Context, words: &[u32]) -> Result<(), DeviceError> {
        let bytes = size_of_val(words) as u64;
        if bytes > self.words.size() {
            self.words = context.storage("a step", (2 * bytes).min(context.binding_bytes).max(bytes))?;
            self.group = bind(context, &self.layout, &self.words, &self.slice_starts);
        }
        context.queue.write_buffer(&self.words, 0, bytemuck::cast_slice(words));
        Ok(())
    }
}

fn bind(context: &Context, layout: &BindGroupLayout, words: &Buffer, slice_starts: &Buffer) -> BindGroup {
    let start = wgpu::BufferBinding { buffer: slice_starts, offset: 0, size: wgpu::BufferSize::new(16) };
    bind_group(&context.device, layout, [words.as_entire_binding(), wgpu::BindingResource::Buffer(start)])
}
