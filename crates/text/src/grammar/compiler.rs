//! Runs llguidance's compiler, whose time and stack have no bound of their own, on a thread that can be left behind.

use std::{
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use llguidance::{Matcher, ParserFactory, api::TopLevelGrammar};

use super::failure;
use crate::Error;

/// It recurses along chains of rules and references. Only the part that it uses is ever backed by memory.
const STACK_BYTES: usize = 512 << 20;
/// For all that one request compiles. A usual grammar takes milliseconds.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A thread cannot be stopped, so once this many are overdue no more start.
const MOST_OVERDUE: usize = 2;

pub(super) struct Compiler {
    factory: Arc<ParserFactory>,
    overdue: Mutex<Vec<JoinHandle<()>>>,
}

/// One request's use of the compiler.
pub(super) struct Job<'a> {
    compiler: &'a Compiler,
    deadline: Instant,
}

impl Compiler {
    pub fn new(factory: ParserFactory) -> Self {
        Compiler { factory: Arc::new(factory), overdue: Mutex::default() }
    }

    pub fn job(&self) -> Result<Job<'_>, Error> {
        let mut overdue = self.overdue.lock().unwrap_or_else(PoisonError::into_inner);
        overdue.retain(|thread| !thread.is_finished());
        if overdue.len() < MOST_OVERDUE {
            Ok(Job { compiler: self, deadline: Instant::now() + TIME_LIMIT })
        } else {
            Err(Error::CompilerBusy)
        }
    }
}

impl Job<'_> {
    pub fn compile(&self, grammar: TopLevelGrammar) -> Result<Matcher, Error> {
        let too_slow = || failure(format!("it takes over {} s to compile", TIME_LIMIT.as_secs()));
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or_else(too_slow)?;
        let ((sender, compiled), factory) = (mpsc::channel(), self.compiler.factory.clone());
        let compile = move || drop(sender.send(factory.create_parser(grammar).map(|parser| Matcher::new(Ok(parser)))));
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(compile).map_err(failure)?;
        match compiled.recv_timeout(left) {
            Ok(matcher) => matcher.map_err(failure),
            Err(mpsc::RecvTimeoutError::Disconnected) => Err(failure("it broke the compiler")),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                self.compiler.overdue.lock().unwrap_or_else(PoisonError::into_inner).push(thread);
                Err(too_slow())
            }
        }
    }
}
