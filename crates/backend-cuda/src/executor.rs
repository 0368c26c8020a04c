//! Submits steps and reads back their draws.
//!
//! Each step in flight has a slot: pinned staging both ways, and its own copy of the step on the device. So the next
//! step's upload runs on the copy stream while this one computes. A step that only decodes replays the graph of the
//! smallest bucket that holds it; context length is data, and never part of a bucket.

use std::collections::VecDeque;

use lockstep_core::{
    Bounds, DeviceError, Executor, Limits, Outcome, Program, Step,
    wire::{self, Extent, RESULT_WORDS, Wanted},
};

use crate::{
    driver::{Context, Event, Graph, Memory, Pinned, Stream},
    kernel::Kernels,
    layout::{self, Format, SLOTS},
    plan::{Plan, Planner},
};

/// Each ends where the matrix products change kernel or add a row of blocks, so padding to one costs nothing there.
const BUCKETS: [usize; 9] = [1, 4, 8, 16, 32, 64, 128, 256, 512];

pub struct CudaExecutor {
    compute: Stream,
    copy: Stream,
    context: Context,
    bounds: Bounds,
    vocabulary: usize,
    tile_tokens: usize,
    free: Vec<Slot>,
    in_flight: VecDeque<Slot>,
    pub plan: Plan,
}

struct Slot {
    /// By rising bucket.
    graphs: Vec<(usize, Graph)>,
    staged: Pinned,
    step: Memory,
    results: Pinned,
    uploaded: Event,
    done: Event,
    /// The step's words before they are staged. It is kept for its capacity.
    words: Vec<u32>,
    wanted: Vec<Wanted>,
    logits: Vec<Vec<f32>>,
}

impl CudaExecutor {
    pub fn load(kernels: Kernels, context: Context, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let (compute, copy) = (Stream::new(&context)?, Stream::new(&context)?);
        let plan = Planner::new(&context, &compute, kernels, program, limits).plan()?;
        let (bounds, vocabulary) = (Bounds::new(program, limits), program[program.logits()].width);
        let mut executor = CudaExecutor {
            compute,
            copy,
            context,
            bounds,
            vocabulary,
            tile_tokens: layout::tile_tokens(program),
            free: vec![],
            in_flight: VecDeque::new(),
            plan,
        };
        for _ in 0..SLOTS {
            executor.free.push(executor.new_slot(wire::most_words(program, &limits), &limits)?);
        }
        Ok(executor)
    }

    fn new_slot(&self, words: usize, limits: &Limits) -> Result<Slot, DeviceError> {
        let step = Memory::new(&self.context, 4 * words as u64, "a step")?;
        let most = limits.step_tokens.min(limits.step_draws);
        let needed = BUCKETS.partition_point(|&bucket| bucket < most) + 1;
        let graphs = BUCKETS.into_iter().take(needed).map(|rows| {
            let extent =
                Extent { tokens: rows, draws: rows, tiles: rows, longest_tile: 1, longest_context: limits.context };
            // SAFETY: nothing runs until `submit` replays the graph, for a step within this extent.
            Ok((rows, self.compute.capture(|| unsafe { self.launch_all(&step, &extent) })?))
        });
        Ok(Slot {
            graphs: graphs.collect::<Result<_, DeviceError>>()?,
            staged: Pinned::new(&self.context, words)?,
            results: Pinned::new(&self.context, limits.step_draws * RESULT_WORDS)?,
            uploaded: Event::new(&self.context)?,
            done: Event::new(&self.context)?,
            step,
            words: Vec::new(),
            wanted: Vec::new(),
            logits: Vec::new(),
        })
    }

    /// # Safety
    /// By the time that the kernels run, `step` must hold a checked step that is no larger than `extent`.
    unsafe fn launch_all(&self, step: &Memory, extent: &Extent) -> Result<(), DeviceError> {
        let processors = self.context.properties().processors;
        // SAFETY: passed on to the caller.
        self.plan
            .launches
            .iter()
            .try_for_each(|launch| unsafe { launch.start(&self.compute, step.address(), extent, processors) })
    }

    /// `step` has been checked.
    fn start(&self, slot: &mut Slot, step: &Step) -> Result<(), DeviceError> {
        let extent = Extent::of(step, self.tile_tokens);
        let graph = slot
            .graphs
            .iter()
            .find(|(bucket, _)| extent.tokens == step.spans.len() && extent.draws > 0 && extent.tokens <= *bucket);
        let staged = &mut slot.staged[..slot.words.len()];
        staged.copy_from_slice(&slot.words);
        // SAFETY: the slot is not touched again until its `done` event, and the streams are drained before it is
        // freed. The kernels follow the upload of a checked step.
        unsafe {
            self.copy.start_upload(staged, &slot.step)?;
            self.copy.record(&slot.uploaded)?;
            self.compute.follow(&slot.uploaded)?;
            match graph {
                Some((_, graph)) => self.compute.replay(graph)?,
                None => self.launch_all(&slot.step, &extent)?,
            }
            self.compute.start_download(
                &self.plan.results,
                0,
                &mut slot.results[..(extent.draws * RESULT_WORDS).max(1)],
            )?;
        }
        // Whole rows of logits are for tests and research, and too large to keep pinned. Asking for them makes the
        // driver finish the step here.
        for (row, _) in step.draws().enumerate().filter(|(_, draw)| draw.logits) {
            let (offset, logits) = (
                row * Format::F32.row_bytes(self.vocabulary) as usize,
                slot.logits.push_mut(vec![0.0; self.vocabulary]),
            );
            // SAFETY: the row belongs to the slot, as above.
            unsafe { self.compute.start_download(&self.plan.logits, offset, logits) }?;
        }
        self.compute.record(&slot.done)
    }
}

impl Executor for CudaExecutor {
    fn submit(&mut self, step: &Step) -> Result<(), DeviceError> {
        step.check(&self.bounds)?;
        self.context.make_current()?;
        let slot = self.free.last_mut().ok_or(DeviceError::InvalidStep("two steps are in flight already"))?;
        wire::encode(step, self.tile_tokens, &mut slot.words);
        if slot.words.len() > slot.staged.len() {
            return Err(DeviceError::InvalidStep(
                "its page tables and adjustments are larger than any that can be planned",
            ));
        }
        slot.wanted.clear();
        slot.wanted.extend(step.draws().map(Wanted::from));
        let mut slot = self.free.remove(self.free.len() - 1);
        let started = self.start(&mut slot, step);
        self.in_flight.push_back(slot);
        started
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.context.make_current()?;
        self.in_flight.front().ok_or(DeviceError::NOTHING_SUBMITTED)?.done.wait()?;
        self.free.extend(self.in_flight.pop_front());
        let slot = self.free.last_mut().ok_or(DeviceError::NOTHING_SUBMITTED)?;
        Ok(wire::decode(&slot.results, &slot.wanted, self.vocabulary, slot.logits.drain(..)))
    }
}
