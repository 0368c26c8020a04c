//! Works out masks on other threads while the device runs its forward pass, and does not wait long for them.

use std::{
    collections::{HashMap, HashSet},
    sync::mpsc::{self, Receiver, Sender},
    time::{Duration, Instant},
};

use lockstep_core::{Mask, SequenceId};

use super::Command;
use crate::{Error, guide::Guide};

/// A usual mask takes a small part of the allowance for each. The rest is for a thread that is slow to be scheduled.
const PATIENCE: Duration = Duration::from_millis(10);
const PATIENCE_FOR_EACH: Duration = Duration::from_micros(250);

pub(super) struct Masked {
    pub id: SequenceId,
    pub guide: Guide,
    pub mask: Result<Option<Mask>, Error>,
}

pub(super) struct Masks {
    /// Those that the coming draws need.
    awaited: HashSet<SequenceId>,
    sender: Sender<Masked>,
    done: Receiver<Masked>,
    commands: Sender<Command>,
}

impl Masks {
    pub fn new(commands: Sender<Command>) -> Self {
        let (sender, done) = mpsc::channel();
        Masks { awaited: HashSet::new(), sender, done, commands }
    }

    pub fn start(&mut self, id: SequenceId, mut guide: Guide, thinking: bool) {
        let (sender, commands) = (self.sender.clone(), self.commands.clone());
        self.awaited.insert(id);
        rayon::spawn(move || {
            let mask = guide.mask(thinking);
            // These fail only if the worker has gone.
            sender.send(Masked { id, guide, mask }).ok().and_then(|()| commands.send(Command::Wake).ok());
        });
    }

    /// The masks that are ready, late ones from before among them, and whose are late now.
    pub fn collect(&mut self) -> (Vec<Masked>, Vec<SequenceId>) {
        let (deadline, mut ready) =
            (Instant::now() + PATIENCE + PATIENCE_FOR_EACH * self.awaited.len() as u32, Vec::new());
        loop {
            let wait = if self.awaited.is_empty() {
                Duration::ZERO
            } else {
                deadline.saturating_duration_since(Instant::now())
            };
            let Ok(masked) = self.done.recv_timeout(wait) else { return (ready, self.awaited.drain().collect()) };
            self.awaited.remove(&ready.push_mut(masked).id);
        }
    }
}

/// For each sequence, as many of its masks as are ready in good time. Guesses past those are simply not accepted.
pub(super) fn ahead(
    sequences: Vec<(SequenceId, impl Iterator<Item = Option<Mask>> + Send + 'static)>,
) -> HashMap<SequenceId, Vec<Option<Mask>>> {
    let deadline = Instant::now() + PATIENCE + PATIENCE_FOR_EACH * sequences.len() as u32;
    let ((sender, done), mut ready) = (mpsc::channel(), HashMap::new());
    for (id, mut masks) in sequences {
        let sender = sender.clone();
        ready.insert(id, Vec::new());
        // Sending fails once nobody is waiting, which ends the work.
        rayon::spawn(move || drop(masks.try_for_each(|mask| sender.send((id, mask)))));
    }
    drop(sender);
    while let Ok((id, mask)) = done.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        ready.entry(id).or_default().push(mask);
    }
    ready
}
