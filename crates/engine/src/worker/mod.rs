//! The thread that owns the scheduler and the device, as other threads see it.

mod masks;
mod recovery;
mod state;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use lockstep_core::scheduler::{Job, Scheduler};
use masks::Masks;
pub(crate) use recovery::Loader;
use state::State;

use crate::{
    Error, Stats,
    stream::Stream,
    swap::{Answer, Swap, Tiers},
};

/// Names a reply before the scheduler has given it an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Ticket(u64);

enum Command {
    /// Jobs, and where each of their choices goes.
    Submit(Vec<(Job, Vec<(Ticket, Stream)>)>),
    Cancel(Ticket),
    Swap(Answer),
    /// A mask is ready.
    Wake,
    Close,
}

/// Ends one reply early. It does not keep the engine loaded.
#[derive(Clone, Debug)]
pub struct Canceller {
    commands: mpsc::Sender<Command>,
    ticket: Ticket,
}

impl Canceller {
    /// Ends the reply within a step, with [`FinishReason::Cancelled`], unless it has ended already.
    ///
    /// [`FinishReason::Cancelled`]: crate::FinishReason::Cancelled
    pub fn cancel(&self) {
        // A thread that has stopped has no work to cancel.
        self.commands.send(Command::Cancel(self.ticket)).ok();
    }
}

/// What both sides read.
#[derive(Debug)]
struct Shared {
    epoch: Instant,
    stats: Mutex<Stats>,
    /// Why the thread gave up.
    failure: OnceLock<Error>,
}

impl Shared {
    fn stats(&self) -> MutexGuard<'_, Stats> {
        self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The engine and its replies share this, and the thread ends with the last of them.
#[derive(Debug)]
pub(crate) struct Worker {
    /// The standard channel drops what is queued when its receiver goes, so no reply outlives a panic unanswered.
    commands: mpsc::Sender<Command>,
    shared: Arc<Shared>,
    tickets: AtomicU64,
    /// Nothing is ever sent. It disconnects when the thread ends.
    alive: flume::Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(scheduler: Scheduler, loader: Loader, tiers: Option<Tiers>) -> Result<Self, Error> {
        let ((commands, inbox), (lifeline, alive)) = (mpsc::channel(), flume::bounded(0));
        let (executor, answers) = (loader.open().map_err(Error::device)?, commands.clone());
        // An answer that comes after the thread has ended is of no use to anybody.
        let swap = tiers.map(|tiers| Swap::start(tiers, move |answer| drop(answers.send(Command::Swap(answer)))));
        let shared =
            Arc::new(Shared { epoch: Instant::now(), stats: Mutex::new(Stats::new()), failure: OnceLock::new() });
        let state = State::new(scheduler, loader, swap.transpose()?, Masks::new(commands.clone()), shared.clone());
        let serve = move || {
            state.serve(executor, inbox);
            drop(lifeline);
        };
        let thread = thread::Builder::new().name("lockstep".into()).spawn(serve).map_err(Error::thread)?;
        Ok(Worker { commands, shared, tickets: AtomicU64::new(0), alive, thread: Some(thread) })
    }

    /// The time as the scheduler counts it.
    pub fn now(&self) -> Duration {
        self.shared.epoch.elapsed()
    }

    /// Queues a choice of each job for each of its streams. No step is planned between the first and the last.
    pub fn submit(&self, jobs: Vec<(Job, Vec<Stream>)>) -> Result<Vec<Canceller>, Error> {
        let mut cancellers = Vec::new();
        let mut ticketed = |stream| {
            let ticket = Ticket(self.tickets.fetch_add(1, Ordering::Relaxed));
            cancellers.push(Canceller { commands: self.commands.clone(), ticket });
            (ticket, stream)
        };
        let jobs = jobs.into_iter().map(|(job, streams)| (job, streams.into_iter().map(&mut ticketed).collect()));
        self.commands.send(Command::Submit(jobs.collect())).map_err(|_| self.failure())?;
        Ok(cancellers)
    }

    pub fn stats(&self) -> Stats {
        self.shared.stats().clone()
    }

    pub fn is_running(&self) -> bool {
        self.shared.failure.get().is_none() && !self.alive.is_disconnected()
    }

    pub fn shut_down(&self) {
        self.shared.failure.get_or_init(|| Error::stopped("a request to shut down"));
        // Either fails once the thread has ended, which is what is waited for.
        self.commands.send(Command::Close).ok();
        self.alive.recv().ok();
    }

    pub async fn stopped(&self) -> Error {
        self.alive.recv_async().await.ok();
        self.failure()
    }

    /// Why a thread that has stopped did.
    pub fn failure(&self) -> Error {
        self.shared.failure.get().cloned().unwrap_or_else(|| Error::stopped("an internal error"))
    }
}

impl Drop for Worker {
    /// Waits for the device to be freed, so that the next model has its memory and no driver is in use at exit.
    fn drop(&mut self) {
        self.commands.send(Command::Close).ok();
        // A panic on the thread has been printed, and has reached every reply as an error.
        self.thread.take().map(JoinHandle::join);
    }
}
