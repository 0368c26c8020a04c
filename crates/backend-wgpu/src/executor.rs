//! Submits steps and reads back their draws.

use std::collections::VecDeque;

use lockstep_core::{
    Bounds, DeviceError, Executor, Limits, Outcome, Program, Step,
    wire::{self, Extent, RESULT_WORDS, Wanted},
};
use wgpu::{Buffer, BufferUsages, CommandEncoder};

use crate::{
    context::Context,
    kernel::Compiler,
    launch::{Dispatch, submissions},
    layout::{row_bytes, stride},
    plan::{self, Plan},
    upload::{SLICE_ALIGNMENT, StepBinding, TILE_TOKENS},
};

const RESULT_BYTES: u64 = (RESULT_WORDS * size_of::<u32>()) as u64;

pub struct GpuExecutor {
    pub context: Context,
    pub plan: Plan,
    bounds: Bounds,
    vocabulary: usize,
    step: StepBinding,
    in_flight: VecDeque<InFlight>,
    /// Readback buffers that no step is using.
    spare: Vec<Buffer>,
}

struct InFlight {
    submission: wgpu::SubmissionIndex,
    /// Every draw's result, and then the rows of logits that were asked for.
    readback: Buffer,
    wanted: Vec<Wanted>,
}

impl GpuExecutor {
    pub fn load(context: Context, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let step = StepBinding::new(&context, limits.step_tokens)?;
        let plan = plan::plan(&context, Compiler::new(&context.device, &step.layout), program, &limits)?;
        let (bounds, vocabulary) = (Bounds::new(program, limits), program[program.logits()].width);
        Ok(GpuExecutor { context, plan, bounds, vocabulary, step, in_flight: VecDeque::new(), spare: Vec::new() })
    }

    fn encode(&self, dispatches: &[Dispatch<'_>]) -> CommandEncoder {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        let mut bound = None;
        for &Dispatch { kernel, first_y, grid: [x, y, z], .. } in dispatches {
            if bound.replace(first_y) != Some(first_y) {
                pass.set_bind_group(0, &self.step.group, &[first_y as u32 * SLICE_ALIGNMENT]);
            }
            pass.set_pipeline(&kernel.pipeline);
            pass.set_bind_group(1, &kernel.buffers, &[]);
            pass.dispatch_workgroups(x as u32, y as u32, z as u32);
        }
        drop(pass);
        encoder
    }

    fn outcomes(&self, words: &[u32], wanted: &[Wanted]) -> Vec<Outcome> {
        let (results, rows) = words.split_at(wanted.len() * RESULT_WORDS);
        let rows =
            rows.chunks(stride(self.vocabulary)).map(|row| bytemuck::cast_slice(&row[..self.vocabulary]).to_vec());
        wire::decode(results, wanted, self.vocabulary, rows)
    }
}

impl Executor for GpuExecutor {
    fn submit(&mut self, step: &Step) -> Result<(), DeviceError> {
        step.check(&self.bounds)?;
        self.context.check()?;
        let mut words = Vec::new();
        wire::encode(step, TILE_TOKENS, &mut words);
        self.step.write(&self.context, &words)?;
        let extent = Extent::of(step, TILE_TOKENS);
        let (results, row) = (extent.draws as u64 * RESULT_BYTES, row_bytes(self.vocabulary));
        let logit_rows: Vec<u64> =
            (0..).zip(step.draws()).filter(|(_, draw)| draw.logits).map(|(row, _)| row).collect();
        let bytes = results + logit_rows.len() as u64 * row;
        let readback = match self.spare.pop().filter(|spare| spare.size() >= bytes) {
            Some(spare) => spare,
            None => self.context.buffer("results", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
        };

        let mut groups = submissions(&self.plan.launches, &extent, self.context.submission_flops);
        let last = groups.pop().unwrap_or_default();
        for group in groups {
            self.context.queue.submit([self.encode(&group).finish()]);
        }
        let mut encoder = self.encode(&last);
        encoder.copy_buffer_to_buffer(&self.plan.results, 0, &readback, 0, results);
        for (place, source) in (0..).zip(logit_rows) {
            encoder.copy_buffer_to_buffer(&self.plan.logits, source * row, &readback, results + place * row, row);
        }
        let submission = self.context.queue.submit([encoder.finish()]);
        // If mapping fails, so does reading the buffer in `wait`.
        readback.map_async(wgpu::MapMode::Read, .., drop);
        let wanted = step.draws().map(Wanted::from).collect();
        self.in_flight.push_back(InFlight { submission, readback, wanted });
        self.context.check()
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        let InFlight { submission, readback, wanted } =
            self.in_flight.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        self.context.wait(Some(submission))?;
        let unreadable = |cause| DeviceError::Lost(format!("its results could not be read ({cause})"));
        let outcomes =
            self.outcomes(bytemuck::cast_slice(&readback.get_mapped_range(..).map_err(unreadable)?), &wanted);
        readback.unmap();
        self.spare.push(readback);
        Ok(outcomes)
    }
}
