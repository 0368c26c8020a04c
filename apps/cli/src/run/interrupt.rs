//! Turns Ctrl-C into the cancellation of the reply in progress.

use std::{
    mem, process,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use lockstep::{Canceller, Engine, Reply, Request};

use crate::{Error, error::INTERRUPTED, output};

/// Time for a reply between quick steps to end its line and report its speeds, but too short to feel.
const GRACE: Duration = Duration::from_millis(100);

/// What Ctrl-C ends. A reply ends only with its step, which may take seconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    /// The process, without waiting for a long step or a full pipe.
    Process,
    /// The reply alone, with a word meanwhile.
    Reply,
}

#[derive(Clone, Default)]
pub struct Interrupt(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    pressed: bool,
    reply: Option<Canceller>,
}

impl Interrupt {
    /// Takes over Ctrl-C for the rest of the process.
    pub fn listen(ends: Ends) -> Result<Self, Error> {
        let interrupt = Interrupt::default();
        let shared = interrupt.clone();
        ctrlc::set_handler(move || {
            let mut state = shared.state();
            if !mem::replace(&mut state.pressed, true) && ends == Ends::Reply {
                // This follows the ^C that the terminal echoed.
                output::note(" Stopping");
            }
            state.reply.iter().for_each(Canceller::cancel);
            drop(state);
            if ends == Ends::Process {
                thread::sleep(GRACE);
                process::exit(INTERRUPTED.into());
            }
        })?;
        Ok(interrupt)
    }

    /// Submits a request whose reply Ctrl-C ends until the guard is dropped, even if it comes during tokenizing.
    pub fn submit(&self, engine: &Engine, request: Request) -> Result<(Reply, Guard<'_>), Error> {
        self.state().pressed = false;
        let reply = engine.submit(request)?;
        let mut state = self.state();
        if state.pressed {
            reply.canceller().cancel();
        }
        state.reply = Some(reply.canceller());
        Ok((reply, Guard(self)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The handler is never dropped, so a canceller left with it would keep the device in use while the process exits.
pub struct Guard<'a>(&'a Interrupt);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.state().reply = None;
    }
}
