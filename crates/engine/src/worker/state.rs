//! The worker's loop: take commands, give the scheduler a turn, and hand out what came of it.
//!
//! It sleeps while there is no work, and never blocks on a reader.

use std::{
    collections::HashMap,
    mem,
    ops::ControlFlow,
    sync::{Arc, mpsc::Receiver},
    time::Duration,
};

use lockstep_core::{
    DeviceError, Executor, SequenceId,
    scheduler::{Job, Scheduler, Update},
};

use rayon::prelude::*;

use super::{Command, Loader, Shared, Ticket};
use crate::{
    Error,
    stream::{Moment, Stream},
    swap::{Answer, Swap},
};

/// Fewer masks than this are not worth waking another thread for.
const MASKS_PER_THREAD: usize = 16;

pub(super) struct State {
    scheduler: Scheduler,
    loader: Loader,
    swap: Option<Swap>,
    shared: Arc<Shared>,
    ids: HashMap<Ticket, SequenceId>,
    streams: HashMap<SequenceId, (Ticket, Stream)>,
    /// Those that have a new token, and need a mask for the next.
    unmasked: Vec<SequenceId>,
    /// The device's latest, for whichever request turns out to be its cause.
    fault: Option<DeviceError>,
}

impl State {
    pub fn new(scheduler: Scheduler, loader: Loader, swap: Option<Swap>, shared: Arc<Shared>) -> Self {
        State {
            scheduler,
            loader,
            swap,
            shared,
            ids: HashMap::new(),
            streams: HashMap::new(),
            unmasked: Vec::new(),
            fault: None,
        }
    }

    pub fn serve(mut self, executor: Box<dyn Executor>, inbox: Receiver<Command>) {
        if let Err(failure) = self.run(executor, &inbox) {
            let failure = self.shared.failure.get_or_init(|| failure);
            self.streams.drain().for_each(|(_, (_, mut stream))| stream.fail(failure.clone()));
        }
        if let Some(swap) = self.swap {
            swap.close();
        }
    }

    fn run(&mut self, mut executor: Box<dyn Executor>, inbox: &Receiver<Command>) -> Result<(), Error> {
        let mut busy = false;
        while self.take_commands(inbox, busy).is_continue() {
            busy = match self.turn(&mut *executor) {
                Ok(busy) => busy,
                Err(fault) => {
                    drop(executor);
                    tracing::error!(cause = %fault, "the device failed; reopening it");
                    self.shared.stats().device_faults += 1;
                    let culprits = self.scheduler.lose_device();
                    executor = self.loader.reopen(self.fault.insert(fault), !culprits.is_empty())?;
                    self.deliver(culprits);
                    true
                }
            };
        }
        Ok(())
    }

    fn take_commands(&mut self, inbox: &Receiver<Command>, busy: bool) -> ControlFlow<()> {
        let awaited = match self.scheduler.wake_at() {
            _ if busy => None,
            Some(time) => inbox.recv_timeout(time.saturating_sub(self.now())).ok(),
            None => Some(inbox.recv().unwrap_or(Command::Close)),
        };
        let mut ended = Vec::new();
        for command in awaited.into_iter().chain(inbox.try_iter()) {
            match command {
                Command::Submit(job, streams) => self.add(*job, streams),
                Command::Cancel(ticket) => {
                    ended.extend(self.ids.get(&ticket).and_then(|&id| self.scheduler.cancel(id)))
                }
                Command::Swap(Answer::Fetched(key, contents)) => self.scheduler.fetched(key, contents),
                Command::Swap(Answer::Dropped(keys)) => keys.iter().for_each(|key| self.scheduler.dropped(key)),
                Command::Close => return ControlFlow::Break(()),
            }
        }
        ended.extend(self.scheduler.expire(self.now()));
        self.deliver(ended);
        ControlFlow::Continue(())
    }

    fn add(&mut self, job: Job, streams: Vec<(Ticket, Stream)>) {
        let ids = self.scheduler.add(job, streams.len(), self.now());
        for (id, entry) in ids.expect("the job was checked when it was prepared").into_iter().zip(streams) {
            self.ids.insert(entry.0, id);
            self.streams.insert(id, entry);
        }
    }

    /// Returns whether there was anything to do.
    fn turn(&mut self, executor: &mut dyn Executor) -> Result<bool, DeviceError> {
        let busy = self.scheduler.begin(executor, self.now())?;
        self.set_masks();
        // A step may be long, and the gauges and the swap store should not wait for it.
        self.deliver(Vec::new());
        if busy {
            let updates = self.scheduler.finish(executor, &|| self.shared.epoch.elapsed())?;
            if updates.iter().any(|update| update.generated.is_some()) {
                self.loader.succeed();
            }
            self.deliver(updates);
        }
        Ok(busy)
    }

    /// The device is busy with the forward pass meanwhile.
    fn set_masks(&mut self) {
        let mut due: Vec<_> = self.unmasked.drain(..).filter_map(|id| self.streams.remove_entry(&id)).collect();
        let mask = |(_, (_, stream)): &mut (SequenceId, (Ticket, Stream))| stream.mask();
        let masks: Vec<_> = if due.len() < 2 * MASKS_PER_THREAD {
            due.iter_mut().map(mask).collect()
        } else {
            due.par_iter_mut().with_min_len(MASKS_PER_THREAD).map(mask).collect()
        };
        for ((id, (ticket, mut stream)), mask) in due.into_iter().zip(masks) {
            match mask {
                Ok(mask) => {
                    mask.into_iter().for_each(|mask| self.scheduler.set_mask(id, mask));
                    self.streams.insert(id, (ticket, stream));
                }
                Err(error) => {
                    self.ids.remove(&ticket);
                    self.scheduler.cancel(id);
                    stream.fail(error);
                }
            }
        }
    }

    /// The stats are locked throughout, so a caller who has seen an event sees stats that include it.
    fn deliver(&mut self, updates: Vec<Update>) {
        let mut stats = self.shared.stats();
        let mut moment = Moment { now: self.now(), stats: &mut stats, fault: self.fault.as_ref() };
        for update in updates {
            let (id, has_token) = (update.sequence, update.generated.is_some());
            let Some((ticket, stream)) = self.streams.get_mut(&id) else { continue };
            if !stream.advance(update, &mut moment) {
                self.ids.remove(ticket);
                self.streams.remove(&id);
                self.scheduler.cancel(id);
            } else if has_token && stream.has_mask() {
                self.unmasked.push(id);
            }
        }
        if let Some(swap) = &self.swap {
            let refused = self.scheduler.take_swap_orders().into_iter().filter_map(|order| swap.order(order));
            refused.for_each(|key| self.scheduler.dropped(&key));
            if mem::replace(&mut stats.swap_errors, swap.errors()) == 0 && stats.swap_errors > 0 {
                tracing::warn!("the swap file could not be written or read back; what it lacks will be recomputed");
            }
        }
        stats.set_load(self.scheduler.load());
    }

    fn now(&self) -> Duration {
        self.shared.epoch.elapsed()
    }
}
