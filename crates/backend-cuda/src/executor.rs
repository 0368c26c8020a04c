//! Starts steps and reads back their draws.
//!
//! Each step in flight has a slot: pinned staging both ways, and its own copy of its spans and draws on the device. So
//! uploads run on the copy stream while the GPU computes. The forward pass of a step that draws for every token, as decoding
//! with or without guesses does, replays the
//! graph of the smallest bucket that holds it; context length is data, and never part of a bucket. Sampling is one
//! launch outside the graph, so its buffers are free to grow.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use lockstep_core::{
    Checker, DeviceError, Executor, Limits, Outcome, PageId, Pass, Program, Step,
    adapter::{Adapter, Site, SiteId},
    wire::{self, Extent, RESULT_WORDS, Wanted},
};

use crate::{
    compiled::Kernels,
    driver::{Context, Event, Graph, Memory, Pinned, Stream},
    launch::Launch,
    layout::{self, Format, SLOTS},
    plan::{Plan, Planner},
    swap::Swap,
};

/// Each ends where the matrix products change kernel or add a row of blocks, so padding to one costs nothing there.
const BUCKETS: [usize; 9] = [1, 4, 8, 16, 32, 64, 128, 256, 512];

pub struct CudaExecutor {
    compute: Stream,
    copy: Stream,
    context: Context,
    checker: Checker,
    vocabulary: usize,
    tile_tokens: usize,
    bundle_tokens: usize,
    /// Each with the words of its share of an adapter's slot.
    sites: Vec<(Site, usize)>,
    /// An upload's words before they are staged. It is kept for its capacity.
    words: Vec<u32>,
    free: Vec<Slot>,
    in_flight: VecDeque<Slot>,
    swap: Swap,
    pub plan: Plan,
}

struct Slot {
    /// For each pass that there is, by rising bucket.
    graphs: Vec<(Pass, usize, Graph)>,
    spans: Upload,
    draws: Upload,
    /// Every draw's result, and then the rows of logits that were asked for.
    readback: Pinned,
    done: Event,
    wanted: Vec<Wanted>,
    /// The staging of the restores just before this step's draws.
    sent: Vec<Pinned>,
}

/// Words on their way to the kernels.
struct Upload {
    staged: Pinned,
    memory: Memory,
    arrived: Event,
}

impl Upload {
    fn new(context: &Context, words: usize) -> Result<Self, DeviceError> {
        let memory = Memory::new(context, 4 * words as u64, "a step")?;
        Ok(Upload { staged: Pinned::new(context, words)?, memory, arrived: Event::new(context)? })
    }

    /// Copies on `copy`, and holds `compute` back until the words are there.
    ///
    /// # Safety
    /// This must not be used again, or dropped, until the work that reads the words is done.
    unsafe fn start(&mut self, words: &[u32], copy: &Stream, compute: &Stream) -> Result<(), DeviceError> {
        let staged = &mut self.staged[..words.len()];
        staged.copy_from_slice(words);
        // SAFETY: passed on to the caller.
        unsafe { copy.start_upload(staged, &self.memory, 0) }?;
        copy.record(&self.arrived)?;
        compute.follow(&self.arrived)
    }
}

impl CudaExecutor {
    pub fn load(kernels: Kernels, context: Context, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let (compute, copy) = (Stream::new(&context)?, Stream::new(&context)?);
        let bundle_tokens = layout::bundle_tokens(program, kernels.exact);
        let plan = Planner::new(&context, &compute, kernels, program, limits).plan()?;
        let page_bytes = layout::page_bytes(program);
        let mut executor = CudaExecutor {
            compute,
            copy,
            checker: Checker::new(program, limits, page_bytes),
            vocabulary: program[program.logits()].width,
            tile_tokens: layout::tile_tokens(program),
            bundle_tokens,
            sites: program.sites().iter().map(|site| (site.clone(), site.most_words(program.room().rank))).collect(),
            words: Vec::new(),
            free: Vec::new(),
            in_flight: VecDeque::new(),
            swap: Swap::new(&context, limits.pages, page_bytes),
            context,
            plan,
        };
        for _ in 0..SLOTS {
            executor.free.push(executor.new_slot(program, &limits)?);
        }
        Ok(executor)
    }

    fn new_slot(&self, program: &Program, limits: &Limits) -> Result<Slot, DeviceError> {
        let spans = Upload::new(&self.context, wire::most_words(limits, program.given_width()))?;
        let most = limits.step_tokens.min(limits.step_draws);
        let needed = BUCKETS.partition_point(|&bucket| bucket < most) + 1;
        let passes = [Pass::Main, Pass::Draft].into_iter().filter(|&pass| !program.pass(pass).is_empty());
        let buckets = passes.flat_map(|pass| BUCKETS.into_iter().take(needed).map(move |rows| (pass, rows)));
        let graphs = buckets.map(|(pass, rows)| {
            let extent = Extent {
                tokens: rows,
                draws: rows,
                tiles: rows,
                longest_tile: self.graph_tile(rows),
                longest_context: limits.context,
            };
            // SAFETY: nothing runs until `forward` replays the graph, for a step within this extent.
            Ok((
                pass,
                rows,
                self.compute
                    .capture(|| unsafe { self.launch(self.plan.of(program.pass(pass)), &spans.memory, &extent) })?,
            ))
        });
        Ok(Slot {
            graphs: graphs.collect::<Result<_, DeviceError>>()?,
            spans,
            draws: Upload::new(&self.context, layout::first_draw_words(limits))?,
            readback: Pinned::new(&self.context, limits.step_draws * RESULT_WORDS)?,
            done: Event::new(&self.context)?,
            wanted: Vec::new(),
            sent: Vec::new(),
        })
    }

    /// The longest tile that a bucket's graph has blocks for, which costs it nothing.
    fn graph_tile(&self, bucket: usize) -> usize {
        bucket.min(self.bundle_tokens)
    }

    /// # Safety
    /// By the time that the kernels run, `step` must hold a checked step that is no larger than `extent`.
    unsafe fn launch(&self, launches: &[Launch], step: &Memory, extent: &Extent) -> Result<(), DeviceError> {
        let processors = self.context.properties().processors;
        // SAFETY: passed on to the caller.
        launches
            .iter()
            .try_for_each(|launch| unsafe { launch.start(&self.compute, step.address(), extent, processors) })
    }

    /// `step` has been checked, and its spans are in `words`.
    fn start_forward(&self, slot: &mut Slot, step: &Step) -> Result<(), DeviceError> {
        let extent = Extent::of(step, self.tile_tokens);
        let fits = |&&(pass, bucket, _): &&_| {
            pass == step.pass && extent.tokens <= bucket && extent.longest_tile <= self.graph_tile(bucket)
        };
        let graph = slot.graphs.iter().find(fits).filter(|_| extent.draws == extent.tokens && step.part.is_none());
        // SAFETY: the slot's spans are not touched again until its `done` event, and the streams are drained before
        // it is freed. The kernels follow the upload of a checked step.
        unsafe {
            slot.spans.start(&self.words, &self.copy, &self.compute)?;
            match graph {
                Some((.., graph)) => self.compute.replay(graph),
                None => self.launch(self.plan.of(self.checker.nodes(step)), &slot.spans.memory, &extent),
            }
        }
    }

    /// `step` has been checked, and its draws are in `words`.
    fn start_draws(&self, slot: &mut Slot, step: &Step) -> Result<(), DeviceError> {
        let extent = Extent::of(step, self.tile_tokens);
        if extent.draws == 0 {
            return Ok(());
        }
        let logit_rows = || step.draws().enumerate().filter(|(_, draw)| draw.logits).map(|(row, _)| row);
        let read = extent.draws * RESULT_WORDS + logit_rows().count() * self.vocabulary;
        // The last step to use these has been waited for.
        if self.words.len() > slot.draws.staged.len() {
            slot.draws = Upload::new(&self.context, self.words.len().next_power_of_two())?;
        }
        if read > slot.readback.len() {
            slot.readback = Pinned::new(&self.context, read.next_power_of_two())?;
        }
        let (results, rows) = slot.readback.split_at_mut(extent.draws * RESULT_WORDS);
        let (processors, row_bytes) = (self.context.properties().processors, Format::F32.row_bytes(self.vocabulary));
        // SAFETY: as in `start_forward`, and there are as many draws as that made rows of logits for.
        unsafe {
            slot.draws.start(&self.words, &self.copy, &self.compute)?;
            self.plan.sample.start(&self.compute, slot.draws.memory.address(), &extent, processors)?;
            self.compute.start_download(&self.plan.results, 0, results)?;
            logit_rows().zip(rows.chunks_mut(self.vocabulary)).try_for_each(|(row, target)| {
                self.compute.start_download(&self.plan.logits, row * row_bytes as usize, target)
            })
        }
    }
}

impl Executor for CudaExecutor {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.forward(step)?;
        wire::encode_spans(step, &self.swap.pages, self.tile_tokens, &mut self.words);
        let mut slot = self.free.pop().ok_or_else(failed_before)?;
        let started = self.start_forward(&mut slot, step);
        self.in_flight.push_back(slot);
        started
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.sample(step)?;
        wire::encode_draws(step, &mut self.words);
        let mut slot = self.in_flight.pop_back().ok_or_else(failed_before)?;
        slot.wanted.clear();
        slot.wanted.extend(step.draws().map(Wanted::from));
        slot.sent.extend(self.swap.take_sent());
        let started = self.start_draws(&mut slot, step);
        let recorded = self.compute.record(&self.in_flight.push_back_mut(slot).done);
        started.and(recorded)
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.context.make_current()?;
        self.checker.wait()?;
        self.in_flight.front().ok_or_else(failed_before)?.done.wait()?;
        let slot = self.free.push_mut(self.in_flight.pop_front().ok_or_else(failed_before)?);
        self.swap.reuse(slot.sent.drain(..));
        if self.in_flight.is_empty() {
            self.swap.trim();
        }
        let (results, rows) = slot.readback.split_at(slot.wanted.len() * RESULT_WORDS);
        let rows = rows.chunks(self.vocabulary).map(|row| bytemuck::cast_slice(row).to_vec());
        Ok(wire::decode(results, &slot.wanted, self.vocabulary, rows))
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.save(pages)?;
        // SAFETY: the streams are the first fields, so they are drained before anything is freed.
        unsafe { self.swap.save(&self.compute, &self.plan.pools, pages) }
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.context.make_current()?;
        self.checker.saved()?;
        let contents = self.swap.saved()?;
        if self.in_flight.is_empty() {
            self.swap.trim();
        }
        Ok(contents)
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.restore(&pages)?;
        // SAFETY: as in `save`.
        unsafe { self.swap.restore(&self.compute, &self.plan.pools, &pages) }
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.copy(pages)?;
        pages.iter().try_for_each(|&[from, to]| {
            self.compute.copy_within(&self.plan.pools, self.swap.place(from), self.swap.place(to).start)
        })
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.context.make_current()?;
        self.checker.adapt(slot, adapter)?;
        let mut start = usize::from(slot) * self.sites.iter().map(|(_, words)| words).sum::<usize>();
        let shares: Vec<_> =
            (0..).zip(&self.sites).map(|(id, (site, _))| site.words(adapter.deltas(SiteId(id)))).collect();
        let started = shares.iter().zip(&self.sites).try_for_each(|(share, (_, words))| {
            start += words;
            // SAFETY: the copies are waited for while `shares` is still there.
            unsafe { self.compute.start_upload(share, &self.plan.adapters, (start - words) * size_of::<u32>()) }
        });
        self.compute.wait().and(started)
    }

    fn profile(&mut self, step: &Step) -> Result<Vec<Instant>, DeviceError> {
        self.context.make_current()?;
        self.checker.alone(step)?;
        wire::encode_spans(step, &self.swap.pages, self.tile_tokens, &mut self.words);
        let slot = self.in_flight.push_back_mut(self.free.pop().ok_or_else(failed_before)?);
        // SAFETY: as in `start_forward`.
        unsafe { slot.spans.start(&self.words, &self.copy, &self.compute) }?;
        let (spans, extent) = (&self.in_flight[0].spans.memory, Extent::of(step, self.tile_tokens));
        let mut instants = vec![Instant::now()];
        for launches in &self.plan.nodes[self.checker.nodes(step)] {
            // SAFETY: likewise.
            unsafe { self.launch(&self.plan.launches[launches.clone()], spans, &extent) }?;
            self.compute.wait()?;
            instants.push(Instant::now());
        }
        self.sample(step).and_then(|()| self.wait())?;
        instants.push(Instant::now());
        Ok(instants)
    }
}

/// The slots are out of step with the checker only if a call has failed partway.
fn failed_before() -> DeviceError {
    DeviceError::Lost("an earlier step failed".into())
}
