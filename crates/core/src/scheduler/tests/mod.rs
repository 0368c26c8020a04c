//! The real scheduler against a fake device and a fake swap store.

mod device;
mod inputs;
mod plans;
mod simulation;

use std::collections::{BTreeMap, VecDeque};

use device::{Clock, FakeDevice};

use super::*;
use crate::Drawn;

#[derive(Clone, Debug, Default, PartialEq)]
struct Transcript {
    scored: Vec<Drawn>,
    generated: Vec<Drawn>,
    encoded: Option<std::sync::Arc<[crate::Row]>>,
    ending: Option<Ending>,
}

/// What became of one sequence.
#[derive(Debug, Default)]
struct Record {
    transcript: Transcript,
    cached_tokens: usize,
    progress: Vec<usize>,
    /// When each generated token came.
    times: Vec<Duration>,
}

/// Takes orders late, has little room, and can be told to lose what it has.
#[derive(Default)]
struct FakeStore {
    capacity: usize,
    orders: VecDeque<SwapOrder>,
    /// Oldest first.
    kept: VecDeque<(SwapKey, Vec<u8>)>,
}

impl FakeStore {
    fn work(&mut self, orders: usize, scheduler: &mut Scheduler) {
        for order in self.orders.drain(..orders.min(self.orders.len())) {
            let (SwapOrder::Keep(key, _) | SwapOrder::Refresh(key) | SwapOrder::Fetch(key) | SwapOrder::Forget(key)) =
                order;
            let old = self.kept.iter().position(|(other, _)| *other == key).and_then(|index| self.kept.remove(index));
            match order {
                SwapOrder::Keep(_, contents) => self.kept.push_back((key, contents)),
                SwapOrder::Refresh(_) => self.kept.extend(old),
                SwapOrder::Fetch(_) => {
                    scheduler.fetched(key, old.as_ref().map(|(_, contents)| contents.clone()));
                    self.kept.extend(old);
                }
                SwapOrder::Forget(_) => {}
            }
            if self.kept.len() > self.capacity {
                scheduler.dropped(&self.kept.pop_front().unwrap().0);
            }
        }
    }
}

struct Rig {
    settings: Settings,
    scheduler: Scheduler,
    device: FakeDevice,
    store: FakeStore,
    clock: Clock,
    records: BTreeMap<SequenceId, Record>,
    faults: usize,
    /// The masks of this share of tokens are late, by one turn or more.
    lateness: f32,
    random: fastrand::Rng,
    late: Vec<SequenceId>,
    paused: Vec<SequenceId>,
    pauses: u64,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let clock = Clock::default();
        Rig {
            scheduler: Scheduler::new(settings.clone()),
            device: FakeDevice::new(&settings, clock.clone()),
            store: FakeStore { capacity: usize::MAX, ..FakeStore::default() },
            settings,
            clock,
            records: BTreeMap::new(),
            faults: 0,
            lateness: 0.0,
            random: fastrand::Rng::with_seed(0),
            late: Vec::new(),
            paused: Vec::new(),
            pauses: 0,
        }
    }

    fn fork(&mut self, job: Job, choices: usize) -> Vec<SequenceId> {
        let ids = self.scheduler.add(job, choices, self.clock.get()).unwrap();
        self.records.extend(ids.iter().map(|&id| (id, Record::default())));
        ids
    }

    fn add(&mut self, job: Job) -> SequenceId {
        self.fork(job, 1)[0]
    }

    /// Returns whether there was a round to run.
    fn turn(&mut self) -> bool {
        let mut updates = self.scheduler.expire(self.clock.get());
        let begun = self.scheduler.begin(&mut self.device, &|| self.clock.get());
        let has_masks = begun.is_ok() && self.set_masks();
        let finish = || self.scheduler.finish(&mut self.device, &|| self.clock.get());
        let turned = begun.and_then(|busy| busy.then(finish).transpose()).unwrap_or_else(|_| {
            self.faults += 1;
            self.device = FakeDevice::new(&self.settings, self.clock.clone());
            Some(self.scheduler.lose_device())
        });
        let ran = turned.map(|more| updates.extend(more)).is_some();
        updates.into_iter().for_each(|update| self.record(update));
        self.store.orders.extend(self.scheduler.take_swap_orders());
        ran || has_masks
    }

    /// Returns whether any was awaited.
    fn set_masks(&mut self) -> bool {
        let awaited = self.paused.len() + self.late.len() > 0;
        self.paused.extract_if(.., |_| self.random.bool()).for_each(|id| self.scheduler.set_mask(id, None));
        self.late.iter().for_each(|&id| self.scheduler.pause(id));
        self.pauses += self.late.len() as u64;
        self.paused.append(&mut self.late);
        // The masks for guesses may be late too, from any one on.
        let drafts: Vec<_> = self.scheduler.drafts().map(|(id, guesses)| (id, guesses.len())).collect();
        for (id, count) in drafts {
            if self.random.f32() < self.lateness {
                self.scheduler.set_draft_masks(id, vec![None; self.random.usize(..count)]);
            }
        }
        awaited
    }

    fn record(&mut self, update: Update) {
        let record = self.records.get_mut(&update.sequence).unwrap();
        assert_eq!(record.transcript.ending, None, "an update came after the end");
        if update.generated.is_some() && self.random.f32() < self.lateness {
            self.late.push(update.sequence);
        }
        record.cached_tokens = update.cached_tokens;
        record.progress.extend(update.prefilled);
        record.times.extend(update.generated.as_ref().map(|_| self.clock.get()));
        record.transcript.scored.extend(update.scored);
        record.transcript.generated.extend(update.generated);
        (record.transcript.encoded, record.transcript.ending) = (update.encoded, update.ending);
    }

    fn finish(&mut self) {
        while self.turn() || !self.store.orders.is_empty() {
            self.store.work(usize::MAX, &mut self.scheduler);
        }
    }
}
