//! Work on another thread, whose result the window picks up when it is next drawn.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

/// Asks for the window to be drawn again.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// Dropping it does not stop the work, but drops the result on the work's own thread.
pub struct Task<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> Task<T> {
    pub fn start(wake: &Wake, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((sender, receiver), wake) = (mpsc::channel(), wake.clone());
        thread::spawn(move || sender.send(work()).map(|()| wake()).ok());
        Task(receiver)
    }

    pub fn poll(&self) -> Option<T> {
        self.0.try_recv().ok()
    }

    /// The result of the task in `slot`, which is emptied once there is one.
    pub fn take(slot: &mut Option<Self>) -> Option<T> {
        slot.as_ref()?.poll().inspect(|_| *slot = None)
    }
}

/// A panic must not leave the window waiting for ever.
pub fn or_else_on_panic<T>(work: impl FnOnce() -> T, failure: impl FnOnce(String) -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| failure("Lockstep met an internal error".into()))
}

/// No holder leaves its data half changed, so a panic elsewhere is no reason to lose it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
