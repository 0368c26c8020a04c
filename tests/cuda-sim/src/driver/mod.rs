//! The driver's state, behind one lock. Queued work runs on the thread that waits for it.

mod capture;
mod context;
mod pinned;
mod streams;

use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, PoisonError},
};

pub use capture::Mode;
pub use context::{Context, Function, Work};
pub use streams::Event;

use crate::{
    error::{Code, Error, Result, ensure, error},
    machine::Row,
    settings::Settings,
    stats::Stats,
};

/// Names a stream, event, module, function or graph. None is given out twice, so a stale one is always caught.
pub type Handle = usize;

thread_local! {
    /// Whether the primary context is this thread's current one.
    pub static CURRENT: Cell<bool> = const { Cell::new(false) };
}

pub struct Driver {
    pub process: Process,
    /// The primary context, while it is retained.
    pub context: Option<Context>,
}

/// What outlives a context.
pub struct Process {
    pub settings: Settings,
    pub stats: Stats,
    /// Whether kernels count their memory traffic, which slows them down.
    pub counting: bool,
    /// Launches run since the process began.
    pub launches: usize,
    /// The last line that explained an error.
    pub last_error: String,
    handles: Handle,
    rows: Vec<Row>,
}

/// The driver, once `cuInit` has made it.
pub fn lock() -> MutexGuard<'static, Option<Driver>> {
    static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Driver {
    pub fn new(settings: Settings) -> Driver {
        let process = Process {
            counting: settings.stats.is_some(),
            settings,
            stats: Stats::default(),
            launches: 0,
            last_error: String::new(),
            // The smallest handles name the default streams.
            handles: 0x100,
            rows: Vec::new(),
        };
        Driver { process, context: None }
    }

    /// The calling thread's context, unless a fault has ended its use.
    pub fn current(&mut self) -> Result<(&mut Context, &mut Process)> {
        ensure!(CURRENT.get(), InvalidContext, "this thread has no current context");
        let context = self.context.as_mut().ok_or_else(|| error!(ContextDestroyed, "the context was released"))?;
        match context.fault {
            Some(code) => Err(Error::already_explained(code)),
            None => Ok((context, &mut self.process)),
        }
    }
}

impl Process {
    pub fn handle(&mut self) -> Handle {
        self.handles += 1;
        self.handles
    }
}

impl Error {
    /// A fault is printed once, however many calls return it.
    fn already_explained(code: Code) -> Error {
        Error { code, message: String::new() }
    }
}

pub fn unknown(kind: &str, handle: Handle) -> Error {
    error!(InvalidHandle, "there is no {kind} {handle:#x}")
}
