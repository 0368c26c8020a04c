//! The bound on unfinished replies. Places are taken on the caller's thread before any other work, so a refusal is
//! cheap, and they are given back as replies end, whether or not anybody reads them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Queue {
    taken: AtomicUsize,
    places: usize,
}

/// One reply's place, until it is dropped.
#[derive(Debug)]
pub(crate) struct Place(Arc<Queue>);

impl Queue {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Queue { taken: AtomicUsize::new(0), places })
    }

    /// All or none. An empty queue takes any number, since waiting would never make more room.
    pub fn take(self: &Arc<Self>, count: usize) -> Result<Vec<Place>, Error> {
        let more = |taken: usize| Some(taken + count).filter(|&total| taken == 0 || count == 0 || total <= self.places);
        self.taken.fetch_update(Relaxed, Relaxed, more).map_err(|taken| {
            let message = format!(
                "the queue is full, with {taken} of its {} places taken and {count} more needed; try again shortly",
                self.places
            );
            Error::new(ErrorKind::Overloaded, message)
        })?;
        Ok((0..count).map(|_| Place(self.clone())).collect())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
