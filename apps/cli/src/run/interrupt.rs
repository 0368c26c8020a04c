//! Turns Ctrl-C into the cancellation of the reply in progress.

use std::{
    process,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use lockstep::{Canceller, Engine, Reply, Request};

use crate::{Error, error::INTERRUPTED};

/// What a second Ctrl-C does while the reply is still ending, as it may be on a slow device or behind a full pipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeated {
    Exit,
    Ignore,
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
    pub fn listen(repeated: Repeated) -> Result<Self, Error> {
        let interrupt = Interrupt::default();
        let shared = interrupt.clone();
        ctrlc::set_handler(move || {
            let mut state = shared.state();
            if state.pressed && repeated == Repeated::Exit {
                process::exit(INTERRUPTED.into());
            }
            state.pressed = true;
            state.reply.iter().for_each(Canceller::cancel);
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
