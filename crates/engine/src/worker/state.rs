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

use super::{
    Command, Loader, Shared, Ticket,
    masks::{self, Masked, Masks},
};
use crate::{
    Error,
    stream::{Moment, Stream},
    swap::{Answer, Swap},
};

pub(super) struct State {
    scheduler: Scheduler,
    loader: Loader,
    swap: Option<Swap>,
    shared: Arc<Shared>,
    ids: HashMap<Ticket, SequenceId>,
    streams: HashMap<SequenceId, (Ticket, Stream)>,
    masks: Masks,
    /// The device's latest, for whichever request turns out to be its cause.
    fault: Option<Arc<DeviceError>>,
}

impl State {
    pub fn new(scheduler: Scheduler, loader: Loader, swap: Option<Swap>, masks: Masks, shared: Arc<Shared>) -> Self {
        State { scheduler, loader, swap, shared, ids: HashMap::new(), streams: HashMap::new(), masks, fault: None }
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
                    executor = self.loader.reopen(self.fault.insert(fault.into()), !culprits.is_empty())?;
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
                Command::Submit(jobs) => jobs.into_iter().for_each(|(job, streams)| self.add(job, streams)),
                Command::Cancel(ticket) => {
                    ended.extend(self.ids.get(&ticket).and_then(|&id| self.scheduler.cancel(id)))
                }
                Command::Swap(Answer::Fetched(key, contents)) => self.scheduler.fetched(key, contents),
                Command::Swap(Answer::Dropped(keys)) => keys.iter().for_each(|key| self.scheduler.dropped(key)),
                Command::Wake => {}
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
        let busy = self.scheduler.begin(executor, &|| self.shared.epoch.elapsed())?;
        let has_masks = self.set_masks();
        self.set_draft_masks();
        // A step may be long, and the gauges and the swap store should not wait for it.
        self.deliver(Vec::new());
        if busy {
            let updates = self.scheduler.finish(executor, &|| self.shared.epoch.elapsed())?;
            if updates.iter().any(|update| update.generated.is_some() || update.encoded.is_some()) {
                self.loader.succeed();
            }
            self.deliver(updates);
        }
        // A paused sequence whose mask has come is new work.
        Ok(busy || has_masks)
    }

    /// Returns whether there were any.
    fn set_masks(&mut self) -> bool {
        let (ready, late) = self.masks.collect();
        late.into_iter().for_each(|id| self.scheduler.pause(id));
        let any = !ready.is_empty();
        for Masked { id, guide, mask } in ready {
            match (mask, self.streams.get_mut(&id)) {
                (Ok(mask), Some((_, stream))) => {
                    stream.return_guide(guide);
                    self.scheduler.set_mask(id, mask);
                }
                (Err(error), Some((_, stream))) => {
                    stream.fail(error);
                    self.remove(id);
                }
                (_, None) => {}
            }
        }
        any
    }

    fn set_draft_masks(&mut self) {
        let foresee = |(id, guesses): (_, &[_])| Some((id, self.streams.get(&id)?.1.foresee(guesses.into())?));
        let guided: Vec<_> = self.scheduler.drafts().filter_map(foresee).collect();
        if !guided.is_empty() {
            masks::ahead(guided).into_iter().for_each(|(id, masks)| self.scheduler.set_draft_masks(id, masks));
        }
    }

    fn remove(&mut self, id: SequenceId) {
        self.streams.remove(&id).map(|(ticket, _)| self.ids.remove(&ticket));
        self.scheduler.cancel(id);
    }

    /// The stats are locked throughout, so a caller who has seen an event sees stats that include it.
    fn deliver(&mut self, updates: Vec<Update>) {
        let (shared, fault) = (self.shared.clone(), self.fault.clone());
        let mut stats = shared.stats();
        let mut moment = Moment { now: self.now(), stats: &mut stats, fault: fault.as_deref() };
        let mut updates = updates.into_iter().peekable();
        while let Some(update) = updates.next() {
            // Only the token after a sequence's last update is still to be drawn.
            let is_last = updates.peek().is_none_or(|next| next.sequence != update.sequence);
            let (id, has_token) = (update.sequence, update.generated.is_some() && is_last);
            let Some((_, stream)) = self.streams.get_mut(&id) else { continue };
            if !stream.advance(update, &mut moment) {
                self.remove(id);
            } else if has_token && let Some((guide, thinking)) = stream.lend_guide() {
                self.masks.start(id, guide, thinking);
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
