//! A persistent pool of threads for jobs that last microseconds.
//!
//! A decode step is a few hundred such jobs, so workers spin between them and sleep only once the engine goes quiet.
//! Each worker starts on its own contiguous share of the tasks, which keeps its reads of weights sequential, and then
//! helps the others. A job waits for its tasks and not for its workers: one that the system has descheduled holds
//! nothing up.

use std::{
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use lockstep_core::DeviceError;

/// How long a worker with nothing to do stays awake.
const PATIENCE: Duration = Duration::from_millis(2);
/// Spins between offers of the core to another thread.
const SPINS: u32 = 256;

/// Called with a task's index and the index of the worker that runs it.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
}

/// Keeps a value on a cache line of its own.
#[repr(align(128))]
#[derive(Default)]
struct Line<T>(T);

#[derive(Default)]
struct Board {
    /// For each worker, the next task of its share in the low half and the end of the share in the high half.
    shares: Vec<Line<AtomicU64>>,
    /// Points to the current [`Job`]. It is valid for whoever holds a task that is not yet counted as done.
    job: AtomicPtr<()>,
    unfinished: Line<AtomicUsize>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

impl Pool {
    pub fn new(threads: NonZeroUsize) -> Result<Self, DeviceError> {
        let shares = (0..threads.get()).map(|_| Line::default()).collect();
        let mut pool = Pool { board: Arc::new(Board { shares, ..Board::default() }), helpers: Vec::new() };
        for worker in 1..threads.get() {
            let board = pool.board.clone();
            let helper =
                thread::Builder::new().name(format!("lockstep-cpu-{worker}")).spawn(move || board.serve(worker));
            let failed = |cause| DeviceError::Unavailable(format!("could not start {threads} threads: {cause}"));
            pool.helpers.push(helper.map_err(failed)?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    /// Runs `job` once for each task, on all threads, and returns when every call has.
    pub fn run(&mut self, tasks: usize, job: impl Fn(usize, usize) + Sync) {
        if tasks <= 1 || self.helpers.is_empty() {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        assert!(tasks <= u32::MAX as usize);
        let (board, job): (_, Job<'_>) = (&*self.board, &job);
        board.job.store((&raw const job).cast_mut().cast(), Relaxed);
        board.unfinished.0.store(tasks, Relaxed);
        for (worker, share) in board.shares.iter().enumerate().rev() {
            let [start, end] = [worker, worker + 1].map(|edge| (edge * tasks).div_ceil(self.threads()) as u64);
            share.0.store(end << 32 | start, Release);
        }
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        board.work(0);
        while !spin_until(|| board.unfinished.0.load(Acquire) == 0) {
            thread::yield_now();
        }
        assert!(!board.panicked.swap(false, Relaxed), "a CPU kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closing.store(true, Release);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            helper.join().expect("workers catch the panics of their tasks");
        }
    }
}

fn has_task(share: u64) -> bool {
    u64::from(share as u32) < share >> 32
}

fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    (0..SPINS).any(|_| {
        condition() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// Spins until `condition` holds. It returns false if that takes so long that the thread should sleep.
pub fn stay_awake_until(mut condition: impl FnMut() -> bool) -> bool {
    let mut idle_since = None;
    while !spin_until(&mut condition) {
        if idle_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
            return false;
        }
        thread::yield_now();
    }
    true
}

impl Board {
    fn serve(&self, worker: usize) {
        let called = || has_task(self.shares[worker].0.load(Relaxed)) || self.closing.load(Relaxed);
        while !self.closing.load(Acquire) {
            if stay_awake_until(called) { self.work(worker) } else { thread::park() }
        }
    }

    /// Runs tasks until no share has any left.
    fn work(&self, worker: usize) {
        let mut done = 0;
        for share in self.shares[worker..].iter().chain(&self.shares[..worker]) {
            while let Ok(taken) = share.0.fetch_update(Acquire, Relaxed, |share| has_task(share).then_some(share + 1)) {
                // SAFETY: the task was published after the pointer, and `run` keeps the job alive until this thread
                // has counted the task as done.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                if catch_unwind(AssertUnwindSafe(|| job(taken as u32 as usize, worker))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        self.unfinished.0.fetch_sub(done, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(threads: usize) -> Pool {
        Pool::new(NonZeroUsize::new(threads).unwrap()).unwrap()
    }

    #[test]
    fn every_task_runs_once_before_its_job_returns() {
        let mut pool = pool(5);
        for round in 0..3000 {
            let runs: Vec<AtomicUsize> = (0..round % 23).map(|_| AtomicUsize::new(0)).collect();
            pool.run(runs.len(), |task, _| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_spares_the_pool() {
        let mut pool = pool(3);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(9, |task, _| assert_ne!(task, 7)))).is_err());
        pool.run(9, |task, worker| assert!(task < 9 && worker < 3));
    }
}
