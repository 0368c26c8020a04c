//! One download, which can be watched and paused.

use std::{
    ops::ControlFlow,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::Failure;
use crate::task::{Task, Wake, lock};

const SHOW_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub done: u64,
    /// Zero until the hub has answered.
    pub total: u64,
    pub bytes_per_second: f64,
    pub pausing: bool,
}

pub struct Download {
    progress: Arc<Mutex<Progress>>,
    pub(super) task: Task<Result<(), Failure>>,
}

impl Download {
    pub fn start(id: String, wake: &Wake) -> Self {
        let progress = Arc::<Mutex<Progress>>::default();
        let (shared, show) = (progress.clone(), wake.clone());
        let mut last = (Instant::now(), None::<u64>);
        let report = move |download: lockstep::Download<'_>| {
            let (mut progress, elapsed) = (lock(&shared), last.0.elapsed());
            (progress.done, progress.total) = (download.done, download.total);
            if elapsed >= SHOW_EVERY {
                let rate = download.done.saturating_sub(last.1.unwrap_or(download.done)) as f64 / elapsed.as_secs_f64();
                progress.bytes_per_second += 0.1 * (rate - progress.bytes_per_second);
                last = (Instant::now(), Some(download.done));
                show();
            }
            if progress.pausing { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        Download { progress, task: Task::start(wake, move || Failure::of(|| lockstep::pull(&id, report).map(drop))) }
    }

    pub fn progress(&self) -> Progress {
        *lock(&self.progress)
    }

    /// What has arrived is kept, for the next download of the same model.
    pub fn pause(&self) {
        lock(&self.progress).pausing = true;
    }
}
