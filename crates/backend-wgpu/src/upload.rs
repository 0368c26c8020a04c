//! A step as the words that shaders/shared/step.wgsl reads, and the buffer that carries them.

use lockstep_core::{Choice, DeviceError, Draw, Limits, PAGE_TOKENS, Step};
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBindingType, BufferUsages};

use crate::{
    context::Context,
    kernel::{bind_group, bind_group_layout},
};

/// Attention takes a span in tiles of this many tokens.
pub const TILE_TOKENS: usize = 8;
/// WebGPU's default alignment for a uniform binding's offset.
pub const SLICE_ALIGNMENT: u32 = 256;

const DRAW_WORDS: usize = 12;
const NO_LOGPROBS: u32 = u32::MAX;

/// Bind group 0 of every kernel.
pub struct StepBinding {
    pub layout: BindGroupLayout,
    pub group: BindGroup,
    words: Buffer,
    /// Holds each number up to the most rows, one for each alignment unit. An offset into it picks a slice's start.
    slice_starts: Buffer,
}

impl StepBinding {
    pub fn new(context: &Context, limits: &Limits) -> Result<Self, DeviceError> {
        let kinds = [BufferBindingType::Storage { read_only: true }, BufferBindingType::Uniform];
        let layout = bind_group_layout(&context.device, kinds);
        let starts: Vec<_> = (0..limits.step_tokens as u32).map(|y| [y; SLICE_ALIGNMENT as usize / 4]).collect();
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let slice_starts = context.buffer("slice starts", size_of_val(&starts[..]) as u64, usage)?;
        context.queue.write_buffer(&slice_starts, 0, bytemuck::cast_slice(starts.as_flattened()));
        let words = context.storage("a step", 0)?;
        Ok(StepBinding { group: bind(context, &layout, &words, &slice_starts), layout, words, slice_starts })
    }

    /// Page tables and adjustments have no fixed size, so the buffer doubles whenever a step outgrows it.
    pub fn write(&mut self, context: &Context, step: &Step) -> Result<(), DeviceError> {
        let words = encode(step);
        let bytes = size_of_val(&words[..]) as u64;
        if bytes > self.words.size() {
            self.words = context.storage("a step", (2 * bytes).min(context.binding_bytes).max(bytes))?;
            self.group = bind(context, &self.layout, &self.words, &self.slice_starts);
        }
        context.queue.write_buffer(&self.words, 0, bytemuck::cast_slice(&words));
        Ok(())
    }
}

fn bind(context: &Context, layout: &BindGroupLayout, words: &Buffer, slice_starts: &Buffer) -> BindGroup {
    let start = wgpu::BufferBinding { buffer: slice_starts, offset: 0, size: wgpu::BufferSize::new(16) };
    bind_group(&context.device, layout, [words.as_entire_binding(), wgpu::BindingResource::Buffer(start)])
}

/// A header, the tokens, the page tables, the tiles, the draws and their adjustments.
fn encode(step: &Step) -> Vec<u32> {
    let mut words = Vec::new();
    for span in &step.spans {
        for (position, token) in (span.start.0..).zip(&span.tokens) {
            words.extend([token.0, position, span.pages[position as usize / PAGE_TOKENS].0]);
        }
    }
    let mut tiles = Vec::new();
    for (row, span) in step.spans_with_rows() {
        for first in (0..span.tokens.len()).step_by(TILE_TOKENS) {
            let tokens = TILE_TOKENS.min(span.tokens.len() - first);
            tiles.extend([row + first, tokens, span.start.index() + first, words.len()].map(|word| word as u32));
        }
        words.extend(span.pages.iter().map(|page| page.0));
    }
    let tiles_start = words.len();
    words.append(&mut tiles);

    let (draws_start, draws) = (words.len(), step.draws().count());
    let mut adjustments_start = draws_start + DRAW_WORDS * draws;
    for (row, draw) in step.draw_rows().zip(step.draws()) {
        words.extend(encode_draw(row, draw, adjustments_start));
        adjustments_start += 4 * draw.adjustments.len();
    }
    for entry in step.draws().flat_map(|draw| &draw.adjustments) {
        words.extend([entry.token.0, entry.if_positive.to_bits(), entry.if_negative.to_bits(), entry.add.to_bits()]);
    }
    words.splice(0..0, [step.token_count(), draws, tiles_start, draws_start].map(|word| word as u32));
    words
}

fn encode_draw(row: usize, draw: &Draw, adjustments_start: usize) -> [u32; DRAW_WORDS] {
    let (choice, given, [coldness, top_k, top_p, min_p], [key_low, key_high]) = match draw.choice {
        Choice::Given(token) => (0, token.0, [0; 4], [0; 2]),
        Choice::Greedy => (1, 0, [0; 4], [0; 2]),
        Choice::Random { filters: f, key } => {
            (2, 0, [(1.0 / f.temperature).to_bits(), f.top_k, f.top_p.to_bits(), f.min_p.to_bits()], key)
        }
    };
    let (row, start, count) = (row as u32, adjustments_start as u32, draw.adjustments.len() as u32);
    let logprobs = draw.logprobs.map_or(NO_LOGPROBS, u32::from);
    [row, choice, given, logprobs, start, count, coldness, top_k, top_p, min_p, key_low, key_high]
}
