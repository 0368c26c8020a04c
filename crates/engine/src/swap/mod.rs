//! Swap, on a thread of its own so that no step waits for a disk. It carries out the scheduler's orders in turn.

mod disk;
mod store;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
};

use disk::Disk;
use lockstep_core::scheduler::{SwapKey, SwapOrder};
use store::Store;

use crate::{Error, limits::size};

const GIB: f64 = (1u64 << 30) as f64;
/// For a folder that is given with no size.
const DEFAULT_DISK_GIB: f64 = 4.0;
/// Pages that a slow disk has yet to take may hold this much memory. Any more are dropped.
const MOST_BACKLOG_BYTES: u64 = 1 << 30;

/// What the user asked for. Sizes are in GiB.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub host: f64,
    pub folder: Option<PathBuf>,
    pub disk: Option<f64>,
}

/// What the store says back.
pub(crate) enum Answer {
    Fetched(SwapKey, Option<Vec<u8>>),
    Dropped(Vec<SwapKey>),
}

/// Empty tiers that are known to be usable.
pub(crate) struct Tiers(Store<SwapKey>);

impl Wanted {
    /// `None` if there is to be no swap.
    pub fn open(&self, page_sizes: &[u64], free_memory: Option<u64>) -> Result<Option<Tiers>, Error> {
        let sizes = || page_sizes.iter().copied().filter(|&size| size > 0);
        let (slot_bytes, page_bytes) = (sizes().min().unwrap_or(1), sizes().max().unwrap_or(0));
        let host = bytes("--swap-space", self.host, page_bytes)?;
        if let Some(free) = free_memory.filter(|&free| host > free) {
            let message = format!("--swap-space is {} GiB, but only {} of memory is free", self.host, size(free));
            return Err(Error::settings(message));
        }
        let Some(folder) = &self.folder else {
            return match self.disk {
                Some(_) => Err(Error::settings("--swap-dir-space needs --swap-dir, the folder to swap to")),
                None => Ok((host > 0).then(|| Tiers(Store::new(host, None)))),
            };
        };
        let gib = self.disk.unwrap_or(if host > 0 { self.host } else { DEFAULT_DISK_GIB });
        if gib == 0.0 {
            return Err(Error::settings("--swap-dir-space is 0; raise it, or leave out --swap-dir"));
        }
        let limit = bytes("--swap-dir-space", gib, page_bytes)?.min(disk::longest_file());
        let unusable =
            |cause| Error::settings(format!("cannot make a file in --swap-dir {}: {cause}", folder.display()));
        let disk = Disk::new(disk::private_file(folder).map_err(unusable)?, limit, slot_bytes);
        Ok(Some(Tiers(Store::new(host, Some(disk)))))
    }
}

fn bytes(flag: &str, gib: f64, page_bytes: u64) -> Result<u64, Error> {
    if gib == 0.0 || (gib.is_finite() && gib * GIB >= page_bytes as f64) {
        return Ok((gib * GIB) as u64);
    }
    Err(Error::settings(format!("{flag} is {gib} GiB, and must be finite and hold a page of {} KiB", page_bytes >> 10)))
}

#[derive(Default)]
struct Counters {
    backlog_bytes: AtomicU64,
    errors: AtomicU64,
}

pub(crate) struct Swap {
    orders: flume::Sender<SwapOrder>,
    /// For emptying the queue on the way out.
    backlog: flume::Receiver<SwapOrder>,
    counters: Arc<Counters>,
    thread: JoinHandle<()>,
}

impl Swap {
    pub fn start(Tiers(mut store): Tiers, answer: impl Fn(Answer) + Send + 'static) -> Result<Self, Error> {
        let ((orders, backlog), counters) = (flume::unbounded(), Arc::<Counters>::default());
        let (inbox, shared) = (backlog.clone(), counters.clone());
        let serve = move || {
            for order in inbox {
                shared.backlog_bytes.fetch_sub(weight(&order), Ordering::Relaxed);
                match order {
                    SwapOrder::Keep(key, contents) => store.keep(key, contents),
                    SwapOrder::Refresh(key) => store.refresh(&key),
                    SwapOrder::Fetch(key) => answer(Answer::Fetched(key, store.fetch(&key))),
                    SwapOrder::Forget(key) => store.forget(&key),
                }
                shared.errors.store(store.errors(), Ordering::Relaxed);
                if !store.dropped.is_empty() {
                    answer(Answer::Dropped(std::mem::take(&mut store.dropped)));
                }
            }
        };
        let thread = thread::Builder::new().name("lockstep-swap".into()).spawn(serve).map_err(Error::thread)?;
        Ok(Swap { orders, backlog, counters, thread })
    }

    /// Returns the key of a page that was dropped instead of queued.
    pub fn order(&self, order: SwapOrder) -> Option<SwapKey> {
        match order {
            SwapOrder::Keep(key, _) if self.counters.backlog_bytes.load(Ordering::Relaxed) > MOST_BACKLOG_BYTES => {
                Some(key)
            }
            _ => {
                self.counters.backlog_bytes.fetch_add(weight(&order), Ordering::Relaxed);
                self.orders.send(order).expect("this holds a receiver");
                None
            }
        }
    }

    pub fn errors(&self) -> u64 {
        self.counters.errors.load(Ordering::Relaxed)
    }

    /// Abandons the backlog, and waits until the memory and the file are given back.
    pub fn close(self) {
        self.backlog.drain();
        drop(self.orders);
        // A panic on the thread has been printed, and there is nobody left to tell.
        self.thread.join().ok();
    }
}

fn weight(order: &SwapOrder) -> u64 {
    if let SwapOrder::Keep(_, contents) = order { contents.len() as u64 } else { 0 }
}
