//! The thread that owns the scheduler and the device. Its loop is: take commands, plan, run, settle.
//!
//! It sleeps while there is no work, and never blocks on a reader. A device that fails takes the running requests with
//! it, and is loaded again for the next.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use lockstep_core::{
    DeviceError, Executor, Outcome, SequenceId, Step,
    scheduler::{Job, Load, Scheduler},
};

use crate::{Error, ErrorKind, FinishReason, stream::Stream};

/// Names a request before the scheduler has given it an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Ticket(u64);

/// Loads the program on the device.
pub(crate) type Loader = Box<dyn Fn() -> Result<Box<dyn Executor>, DeviceError> + Send>;

enum Command {
    Submit(Ticket, Box<(Job, Stream)>),
    Cancel(Ticket),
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
    pub fn cancel(&self) {
        // A thread that has stopped has no work to cancel.
        self.commands.send(Command::Cancel(self.ticket)).ok();
    }
}

/// The engine and its replies share this, and the thread ends with the last of them.
#[derive(Debug)]
pub(crate) struct Worker {
    /// The standard channel drops what is queued when its receiver goes, so no reply outlives a panic unanswered.
    commands: mpsc::Sender<Command>,
    load: Arc<Mutex<Load>>,
    tickets: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(scheduler: Scheduler, loader: Loader) -> Result<Self, Error> {
        let (commands, inbox) = mpsc::channel();
        let (executor, load) = (Some(loader().map_err(Error::device)?), Arc::default());
        let state = State {
            scheduler,
            loader,
            executor,
            ids: HashMap::new(),
            streams: HashMap::new(),
            load: Arc::clone(&load),
        };
        let thread = thread::Builder::new().name("lockstep".into()).spawn(move || state.serve(&inbox));
        let thread =
            thread.map_err(|cause| Error::new(ErrorKind::Device, format!("could not start a thread: {cause}")))?;
        Ok(Worker { commands, load, tickets: AtomicU64::new(0), thread: Some(thread) })
    }

    pub fn submit(&self, job: Job, stream: Stream) -> Result<Canceller, Error> {
        let ticket = Ticket(self.tickets.fetch_add(1, Ordering::Relaxed));
        self.commands.send(Command::Submit(ticket, Box::new((job, stream)))).map_err(|_| Error::stopped())?;
        Ok(Canceller { commands: self.commands.clone(), ticket })
    }

    pub fn load(&self) -> Load {
        *self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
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

struct State {
    scheduler: Scheduler,
    loader: Loader,
    executor: Option<Box<dyn Executor>>,
    ids: HashMap<Ticket, SequenceId>,
    streams: HashMap<SequenceId, (Ticket, Stream)>,
    load: Arc<Mutex<Load>>,
}

impl State {
    fn serve(mut self, inbox: &mpsc::Receiver<Command>) {
        loop {
            self.publish_load();
            let awaited = self.streams.is_empty().then(|| inbox.recv().unwrap_or(Command::Close));
            for command in awaited.into_iter().chain(inbox.try_iter()) {
                match command {
                    Command::Submit(ticket, request) => self.admit(ticket, request.0, request.1),
                    Command::Cancel(ticket) => self.cancel(ticket),
                    Command::Close => return,
                }
            }
            if let Some(step) = self.scheduler.plan() {
                self.publish_load();
                match self.run(&step) {
                    Ok(outcomes) => self.settle(&step, outcomes),
                    Err(cause) => self.lose_device(&Error::device(cause)),
                }
            }
        }
    }

    fn admit(&mut self, ticket: Ticket, job: Job, stream: Stream) {
        let id = self.scheduler.add(job).expect("the job was checked against this context when it was prepared");
        self.ids.insert(ticket, id);
        self.streams.insert(id, (ticket, stream));
    }

    fn cancel(&mut self, ticket: Ticket) {
        if let Some(mut stream) = self.ids.get(&ticket).copied().and_then(|id| self.remove(id)) {
            stream.finish(FinishReason::Cancelled);
        }
    }

    fn run(&mut self, step: &Step) -> Result<Vec<Outcome>, DeviceError> {
        let mut executor = self.executor.take().map_or_else(&self.loader, Ok)?;
        let outcomes = executor.run(step)?;
        self.executor = Some(executor);
        Ok(outcomes)
    }

    fn settle(&mut self, step: &Step, outcomes: Vec<Outcome>) {
        let updates = self.scheduler.settle(step, outcomes);
        self.publish_load();
        for update in updates {
            let id = update.sequence;
            if self.streams.get_mut(&id).is_some_and(|(_, stream)| !stream.advance(update)) {
                self.remove(id);
            }
        }
    }

    fn lose_device(&mut self, error: &Error) {
        for id in self.scheduler.running() {
            if let Some(mut stream) = self.remove(id) {
                stream.fail(error.clone());
            }
        }
    }

    fn remove(&mut self, id: SequenceId) -> Option<Stream> {
        self.scheduler.cancel(id);
        let (ticket, stream) = self.streams.remove(&id)?;
        self.ids.remove(&ticket);
        Some(stream)
    }

    fn publish_load(&self) {
        *self.load.lock().unwrap_or_else(PoisonError::into_inner) = self.scheduler.load();
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::atomic::AtomicUsize};

    use lockstep_core::{Drawn, Limits, PageId, TokenId};
    use lockstep_text::{Decoder, StopMatcher, Tokenizer};

    use super::*;
    use crate::{Event, stream::TextStream};

    /// Answers every draw with token 5, unless it is lost.
    struct Flaky {
        lost: bool,
        draws: usize,
    }

    impl Executor for Flaky {
        fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
            self.draws = step.draws().count();
            if self.lost { Err(DeviceError::Lost("unplugged".into())) } else { Ok(()) }
        }

        fn sample(&mut self, _: &Step) -> Result<(), DeviceError> {
            Ok(())
        }

        fn save(&mut self, _: &[PageId]) -> Result<(), DeviceError> {
            unreachable!("nothing is swapped")
        }

        fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
            unreachable!("nothing is swapped")
        }

        fn restore(&mut self, _: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
            unreachable!("nothing is swapped")
        }

        fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
            Ok(vec![Ok(Drawn { token: TokenId(5), logprobs: None, logits: None }); self.draws])
        }
    }

    #[test]
    fn a_lost_device_fails_its_requests_and_is_loaded_again_until_it_works() {
        let loads = AtomicUsize::new(0);
        let loader: Loader = Box::new(move || match loads.fetch_add(1, Ordering::Relaxed) {
            1 => Err(DeviceError::Unavailable("still away".into())),
            load => Ok(Box::new(Flaky { lost: load == 0, draws: 0 })),
        });
        let limits = Limits { step_tokens: 8, step_draws: 8, context: 16, pages: 4 };
        let worker = Worker::start(Scheduler::new(limits, 1), loader).unwrap();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama");
        let tokenizer = Arc::new(Tokenizer::from_dir(&folder).unwrap());
        let replies = [(); 3].map(|()| {
            let (events, reply) = flume::unbounded();
            let text = TextStream::new(Decoder::new(tokenizer.clone(), &[], true), StopMatcher::new(vec![]), 0);
            let job = Job { prompt: vec![TokenId(2)], max_tokens: 2, ..Job::default() };
            worker.submit(job, Stream { events, text, prompt_tokens: 1, generated: 0 }).unwrap();
            reply
        });
        let [lost, refused, served] = replies.map(|reply| reply.iter().last().unwrap());
        assert_eq!(lost.unwrap_err().to_string(), "the device failed: unplugged");
        assert_eq!(refused.unwrap_err().to_string(), "still away");
        assert!(matches!(served, Ok(Event::Finished(finish)) if finish.completion_tokens == 2));
    }
}
