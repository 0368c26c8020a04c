//! Starts steps and reads back their draws. A step's draws are a submission of their own, after its forward pass.

use std::{collections::VecDeque, slice, sync::Arc, time::Instant};

use lockstep_core::{
    Checker, DeviceError, Executor, Limits, Outcome, PageId, Program, Step,
    adapter::{Adapter, Site, SiteId},
    wire::{self, Extent, RESULT_WORDS, Wanted},
};
use wgpu::{Buffer, CommandEncoder};

use crate::{
    context::Context,
    kernel::Compiler,
    launch::{Dispatch, Launch, submissions},
    layout::{row_bytes, stride, whole_page_bytes},
    plan::{self, Plan},
    swap::Save,
    upload::{SLICE_ALIGNMENT, StepBinding, TILE_TOKENS},
};

const RESULT_BYTES: u64 = (RESULT_WORDS * size_of::<u32>()) as u64;

pub struct GpuExecutor {
    pub context: Context,
    pub plan: Plan,
    checker: Checker,
    vocabulary: usize,
    /// Each with the words from one slot to the next.
    sites: Vec<(Site, usize)>,
    step: StepBinding,
    in_flight: VecDeque<InFlight>,
    /// Readback buffers that no step is using.
    spare: Vec<Buffer>,
    saves: VecDeque<Save>,
}

struct InFlight {
    submission: wgpu::SubmissionIndex,
    /// Every draw's result, and then the rows of logits that were asked for.
    readback: Buffer,
    wanted: Vec<Wanted>,
}

impl GpuExecutor {
    pub fn load(context: Context, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let step = StepBinding::new(&context, limits.step_tokens.max(plan::most_bins(program, &limits).0))?;
        let plan = plan::plan(&context, Compiler::new(&context, &step.layout), program, &limits)?;
        Ok(GpuExecutor {
            context,
            plan,
            checker: Checker::new(program, limits, whole_page_bytes(program)),
            vocabulary: program[program.logits()].width,
            sites: program.sites().iter().map(|site| (site.clone(), site.most_words(program.room().rank))).collect(),
            step,
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            saves: VecDeque::new(),
        })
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

    fn write_spans(&mut self, step: &Step) -> Result<(), DeviceError> {
        let mut words = Vec::new();
        wire::encode_spans(step, &self.plan.cache.pages, TILE_TOKENS, &mut words);
        self.step.write(&self.context, &words)
    }

    fn start(&self, launches: &[Launch], step: &Step) -> Result<(), DeviceError> {
        for group in submissions(launches, &Extent::of(step, TILE_TOKENS), self.context.submission_flops) {
            self.context.queue.submit([self.encode(&group).finish()]);
        }
        self.context.check()
    }

    fn outcomes(&self, words: &[u32], wanted: &[Wanted]) -> Vec<Outcome> {
        let (results, rows) = words.split_at(wanted.len() * RESULT_WORDS);
        let rows =
            rows.chunks(stride(self.vocabulary)).map(|row| bytemuck::cast_slice(&row[..self.vocabulary]).to_vec());
        wire::decode(results, wanted, self.vocabulary, rows)
    }
}

impl Executor for GpuExecutor {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.forward(step)?;
        self.write_spans(step)?;
        self.start(self.plan.of(self.checker.nodes(step)), step)
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.sample(step)?;
        let mut words = Vec::new();
        wire::encode_draws(step, &mut words);
        self.step.write(&self.context, &words)?;
        let extent = Extent::of(step, TILE_TOKENS);
        let (results, row) = (extent.draws as u64 * RESULT_BYTES, row_bytes(self.vocabulary));
        let logit_rows: Vec<u64> =
            (0..).zip(step.draws()).filter(|(_, draw)| draw.logits).map(|(row, _)| row).collect();
        let bytes = results + logit_rows.len() as u64 * row;
        let readback = match self.spare.pop().filter(|spare| spare.size() >= bytes) {
            Some(spare) => spare,
            None => self.context.readback("results", bytes)?,
        };

        let dispatches = submissions(slice::from_ref(&self.plan.sample), &extent, f64::MAX).concat();
        let mut encoder = self.encode(&dispatches);
        encoder.copy_buffer_to_buffer(&self.plan.results, 0, &readback, 0, results);
        for (place, source) in (0..).zip(logit_rows) {
            encoder.copy_buffer_to_buffer(&self.plan.logits, source * row, &readback, results + place * row, row);
        }
        let submission = self.context.submit_for(encoder, &readback);
        let wanted = step.draws().map(Wanted::from).collect();
        self.in_flight.push_back(InFlight { submission, readback, wanted });
        self.context.check()
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.checker.wait()?;
        let InFlight { submission, readback, wanted } =
            self.in_flight.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        let outcomes =
            self.context.read(submission, &readback, |bytes| self.outcomes(bytemuck::cast_slice(bytes), &wanted))?;
        self.spare.push(readback);
        Ok(outcomes)
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.save(pages)?;
        self.saves.push_back(self.plan.cache.save(&self.context, pages)?);
        Ok(())
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.checker.saved()?;
        self.saves.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)?.finish(&self.context)
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.restore(&pages)?;
        self.plan.cache.restore(&self.context, &pages)
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.copy(pages)?;
        self.plan.cache.copy(&self.context, pages)
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.context.check()?;
        self.checker.adapt(slot, adapter)?;
        for (id, ((site, words), buffer)) in (0..).map(SiteId).zip(self.sites.iter().zip(&self.plan.adapters)) {
            let offset = (usize::from(slot) * words * size_of::<u32>()) as u64;
            self.context.queue.write_buffer(buffer, offset, bytemuck::cast_slice(&site.words(adapter.deltas(id))));
        }
        self.context.check()
    }

    fn profile(&mut self, step: &Step) -> Result<Vec<Instant>, DeviceError> {
        self.checker.alone(step)?;
        self.write_spans(step)?;
        let mut instants = vec![Instant::now()];
        for launches in &self.plan.nodes[self.checker.nodes(step)] {
            self.start(&self.plan.launches[launches.clone()], step)?;
            self.context.wait(None)?;
            instants.push(Instant::now());
        }
        self.sample(step).and_then(|()| self.wait())?;
        instants.push(Instant::now());
        Ok(instants)
    }
}
