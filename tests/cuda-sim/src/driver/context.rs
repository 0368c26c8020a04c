//! What a context owns, and the work that it runs.

use std::{collections::HashMap, sync::Arc};

use super::{Handle, Process, pinned::Pinned, streams::Streams, unknown};
use crate::{
    error::{Code, Result, ensure},
    isa::Kernel,
    machine::{Global, Launch},
};

pub struct Context {
    pub retained: usize,
    /// Every later call returns this.
    pub fault: Option<Code>,
    pub global: Global,
    pub pinned: Pinned,
    pub streams: Streams,
    /// Each module's functions.
    pub modules: HashMap<Handle, Vec<Handle>>,
    pub functions: HashMap<Handle, Function>,
    pub graphs: HashMap<Handle, Arc<[Work]>>,
    pub executables: HashMap<Handle, Arc<[Work]>>,
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    /// The most dynamic shared memory that a launch may ask for.
    pub dynamic_limit: u32,
}

/// What a stream or a graph holds. Addresses are checked when it is queued, and again when it runs.
pub enum Work {
    Launch {
        function: Handle,
        launch: Launch,
    },
    Fill {
        to: u64,
        bytes: usize,
        value: u8,
    },
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    /// From pageable memory, which was read when the copy was queued.
    Staged {
        to: u64,
        data: Vec<u8>,
    },
    Upload {
        to: u64,
        from: usize,
        bytes: usize,
    },
    Download {
        to: usize,
        from: u64,
        bytes: usize,
    },
    Graph(Arc<[Work]>),
}

impl Context {
    pub fn new(memory: usize) -> Context {
        Context {
            retained: 0,
            fault: None,
            global: Global::new(memory),
            pinned: Pinned::default(),
            streams: Streams::new(),
            modules: HashMap::new(),
            functions: HashMap::new(),
            graphs: HashMap::new(),
            executables: HashMap::new(),
        }
    }

    pub fn function(&mut self, handle: Handle) -> Result<&mut Function> {
        self.functions.get_mut(&handle).ok_or_else(|| unknown("function", handle))
    }

    /// Runs work that a stream has given up. An error in it is a fault.
    pub fn run(&mut self, work: Vec<Work>, process: &mut Process) -> Result {
        let result = work.into_iter().try_for_each(|work| self.perform(&work, process));
        result.inspect_err(|error| self.fault = Some(error.code))
    }

    /// Runs all that is queued, as the driver does before it frees anything.
    pub fn drain(&mut self, process: &mut Process) -> Result {
        let work = self.streams.take_all(process.settings.reverse);
        self.run(work, process)
    }

    fn perform(&mut self, work: &Work, process: &mut Process) -> Result {
        match *work {
            Work::Launch { function, ref launch } => {
                self.function(function)?;
                self.launch(launch, process)
            }
            Work::Fill { to, bytes, value } => self.global.fill(to, bytes, value),
            Work::Copy { to, from, bytes } => {
                let mut data = vec![0; bytes];
                self.global.read(from, &mut data)?;
                self.global.write(to, &data)
            }
            Work::Staged { to, ref data } => self.global.write(to, data),
            Work::Upload { to, from, bytes } => self.global.write(to, self.pinned.bytes(from, bytes)?),
            Work::Download { to, from, bytes } => self.global.read(from, self.pinned.bytes(to, bytes)?),
            Work::Graph(ref graph) => graph.iter().try_for_each(|work| self.perform(work, process)),
        }
    }

    fn launch(&mut self, launch: &Launch, process: &mut Process) -> Result {
        let Process { settings, stats, counting, launches, rows, .. } = process;
        let name = &launch.kernel.name;
        *launches += 1;
        stats.launches += 1;
        let faults = settings.fault_at == Some(*launches) || settings.fault_from.is_some_and(|from| from <= *launches);
        ensure!(!faults, LaunchFailed, "{name}: launch {launches} fails, as asked");
        let counters = stats.kernels.entry(name.clone()).or_default();
        counters.launches += 1;
        launch.run(&mut self.global, rows, counting.then_some(counters), settings.reverse)
    }
}
