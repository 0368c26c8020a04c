//! Opening the device, at first and after a fault.

use std::{
    collections::VecDeque,
    thread,
    time::{Duration, Instant},
};

use lockstep_core::{DeviceError, Executor, Step};

use crate::Error;

/// Before each attempt to reopen. A driver that is resetting its GPU needs a moment.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];
/// A device that keeps coming back and failing again is given up on after this many faults in this long.
const MOST_FAULTS: (usize, Duration) = (10, Duration::from_secs(600));

type Load = dyn Fn() -> Result<Box<dyn Executor>, DeviceError> + Send;

/// Loads the program on the device.
pub(crate) struct Loader {
    load: Box<Load>,
    /// What a reopened device must manage.
    trial: Step,
    faults: VecDeque<Instant>,
    /// Whether a request has been found to cause faults since the device last made a token.
    blamed: bool,
}

impl Loader {
    pub fn new(trial: Step, load: impl Fn() -> Result<Box<dyn Executor>, DeviceError> + Send + 'static) -> Self {
        Loader { load: Box::new(load), trial, faults: VecDeque::new(), blamed: false }
    }

    pub(super) fn open(&self) -> Result<Box<dyn Executor>, DeviceError> {
        (self.load)()
    }

    /// The device has made a token. If a culprit has gone since the last, the faults that led to it were not its own.
    pub(super) fn succeed(&mut self) {
        if std::mem::take(&mut self.blamed) {
            self.faults.clear();
        }
    }

    /// The old executor has been dropped. The new one has run a token, so a further fault may be a request's doing.
    /// A fault that has been `blamed` on one does not count against the device.
    pub(super) fn reopen(&mut self, fault: &DeviceError, blamed: bool) -> Result<Box<dyn Executor>, Error> {
        let (most, period) = MOST_FAULTS;
        self.faults.retain(|earlier| earlier.elapsed() < period);
        self.faults.extend((!blamed).then(Instant::now));
        self.blamed |= blamed;
        if self.faults.len() >= most {
            return Err(Error::stopped(format!("{most} faults in {} s, the last being: {fault}", period.as_secs())));
        }
        let attempt = |pause| {
            thread::sleep(pause);
            let mut executor = self.open()?;
            executor.run(&self.trial).map(|_| executor)
        };
        let [first, later @ ..] = PAUSES;
        let reopened = later.into_iter().fold(attempt(first), |so_far, pause| so_far.or_else(|_| attempt(pause)));
        reopened
            .map_err(|cause: DeviceError| Error::stopped(format!("a fault ({fault}) and a failed reopening ({cause})")))
    }
}
