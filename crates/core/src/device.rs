//! What a backend provides. Queues, bind groups, threads and packed layouts never leave it.

use std::{sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};

use crate::{Fusion, Outcome, PAGE_TOKENS, PageId, Pools, Program, Step, adapter::Adapter};

/// Something that can run programs.
pub trait Device: Send {
    /// The memory that a model could have, where that can be known without opening the device.
    fn memory(&self) -> Option<u64> {
        None
    }

    /// The backend and the hardware, for people to read.
    fn name(&self) -> String;

    /// The fusions that this device has kernels for.
    fn fusions(&self) -> &'static [Fusion];

    /// How much of `program` this device has room for.
    fn capacity(&self, program: &Program) -> Capacity;

    /// What `program` takes besides its weights and its pages.
    fn scratch_bytes(&self, program: &Program, limits: &Limits) -> u64 {
        program.scratch_bytes(limits)
    }

    /// Packs the weights, allocates the cache and scratch, and prepares the kernels. An op that the device lacks is
    /// an error, never a fallback. Dropping the executor frees everything.
    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError>;

    /// Times the simplest kernels that stream memory and that multiply. It takes about a second.
    fn measure(&self) -> Result<Ceilings, DeviceError>;
}

/// The speeds that no kernel on a device can beat.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Reading memory.
    pub bytes_per_second: f64,
    /// Multiplying and adding, on the units that matrix products use.
    pub flops_per_second: f64,
}

/// A program on a device, with its KV pool.
///
/// Work takes effect in the order that it was started, so a page may be reused while a step that names it is still
/// in flight. Only [`wait`](Self::wait) and [`saved`](Self::saved) block. Two steps may be in flight at once.
///
/// A call refused with [`DeviceError::InvalidStep`] changes nothing. After any other error, load a new executor.
pub trait Executor: Send {
    /// Starts a step's forward pass. It counts the step's draws and does not read them, so they may still change.
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError>;

    /// Starts the draws of the step whose forward pass was started last. Every step gets this call, before the next
    /// one's `forward`.
    fn sample(&mut self, step: &Step) -> Result<(), DeviceError>;

    /// Waits for the oldest step not yet waited for, and returns one outcome for each of its draws.
    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError>;

    /// Starts copying pages to the host.
    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError>;

    /// Waits for the oldest [`save`](Self::save) not yet waited for, and returns the contents of each of its pages.
    /// They are [`Capacity::page_bytes`] long, and mean something only to this program on this kind of device.
    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError>;

    /// Starts filling pages with what was saved from these or any others.
    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError>;

    /// Starts copying the first page of each pair to the second, in the same pool. None is copied from after it has been
    /// copied to.
    fn copy(&mut self, _pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        Err(DeviceError::Unsupported("copies of pages".into()))
    }

    /// Puts an adapter in a slot, for the steps that are started from now on. It may wait for those in flight.
    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError>;

    /// Runs a step with nothing else in flight, a node at a time. Returns when each node and then the draws began, and
    /// when those ended.
    fn profile(&mut self, _step: &Step) -> Result<Vec<Instant>, DeviceError> {
        Err(DeviceError::Unsupported("a profile".into()))
    }

    /// Starts a step whose draws are final.
    fn submit(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.forward(step)?;
        self.sample(step)
    }

    /// Submits a step and waits for it.
    fn run(&mut self, step: &Step) -> Result<Vec<Outcome>, DeviceError> {
        self.submit(step)?;
        self.wait()
    }
}

/// The sizes that an executor is built for, and that the scheduler plans within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Tokens in one step.
    pub step_tokens: usize,
    /// Draws in one step. Each needs a row of logits.
    pub step_draws: usize,
    /// Tokens in one sequence.
    pub context: usize,
    /// Pages in each pool.
    pub pages: Pools<usize>,
}

impl Limits {
    /// Entries in all the page tables of one step. For each pool that is a whole context for each draw, since spans
    /// share pages, and the whole pool besides, for any number of spans that share none.
    pub fn step_pages(&self) -> usize {
        let shared = self.step_draws.saturating_mul(self.context.div_ceil(PAGE_TOKENS));
        self.pages.kinds().fold(0, |sum, kind| shared.saturating_add(self.pages[kind]).saturating_add(sum))
    }
}

/// A device's room for one program.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Bytes free for weights and cache together, where the device can tell.
    pub free_memory: Option<u64>,
    /// What the weights take once packed, with the slots for adapters.
    pub weight_bytes: u64,
    /// Exactly what a page of each pool takes, over all layers and with its padding.
    pub page_bytes: Pools<u64>,
    /// Tokens in a step unless the user asks for another number.
    pub default_step_tokens: usize,
    /// The most that the pools should take unless the user asks for more.
    pub default_cache_bytes: u64,
    /// The greatest value that each limit may have.
    pub ceiling: Limits,
}

impl Capacity {
    /// For a device that stores weights at their own size, and for which steps of 512 tokens are at full speed.
    pub fn new(
        program: &Program,
        page_bytes: Pools<u64>,
        free_memory: Option<u64>,
        default_cache_bytes: u64,
        ceiling: Limits,
    ) -> Self {
        let weight_bytes = program.weight_bytes() + program.adapter_bytes();
        Capacity { free_memory, weight_bytes, page_bytes, default_step_tokens: 512, default_cache_bytes, ceiling }
    }
}

/// Why a device could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    /// The device does not exist or would not open.
    #[error("{0}")]
    Unavailable(String),
    /// An allocation failed.
    #[error("the device ran out of memory for {0}")]
    OutOfMemory(String),
    /// The program needs something that the backend does not have.
    #[error("this device cannot run {0}")]
    Unsupported(String),
    /// A step broke the executor's limits. This is a bug in whatever planned it.
    #[error("invalid step: {0}")]
    InvalidStep(&'static str),
    /// The device failed. The executor is of no further use, but a new one may be loaded.
    #[error("the device failed: {0}")]
    Lost(String),
}

impl DeviceError {
    /// What [`Executor::wait`] and [`Executor::saved`] return when there is nothing to wait for.
    pub const NOTHING_SUBMITTED: DeviceError = DeviceError::InvalidStep("there is none to wait for");
}
