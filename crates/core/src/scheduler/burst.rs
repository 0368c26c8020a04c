//! The admission window: an idle scheduler waits a moment, so that requests that were sent together start together.

use std::time::Duration;

/// A burst is over when nothing has come for a quarter of the window, or for this long.
const LONGEST_QUIET: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Burst {
    window: Duration,
    first: Duration,
    last: Duration,
    pub tokens: usize,
}

impl Burst {
    pub fn new(window: Duration, now: Duration) -> Self {
        Burst { window, first: now, last: now, tokens: 0 }
    }

    pub fn add(&mut self, tokens: usize, now: Duration) {
        self.tokens += tokens;
        self.last = now;
    }

    pub fn ends_at(&self) -> Duration {
        self.first.saturating_add(self.window).min(self.last + (self.window / 4).min(LONGEST_QUIET))
    }
}
