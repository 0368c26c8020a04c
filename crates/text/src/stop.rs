//! Finds stop strings in streamed text.
//!
//! The stop that ends first wins, and the longest among those that end together, so the result does not depend on how
//! the text was split. Text is held only while it could still begin a stop. Each byte costs amortised constant time
//! per stop string.

use std::sync::Arc;

/// What [`StopMatcher::push`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Text that is safe to release: it is no part of a stop string.
    pub text: String,
    /// Whether a stop string has matched. It and all that follows are dropped.
    pub stopped: bool,
}

/// The stop strings of one sequence, and how far each has matched. Clones share their tables.
#[derive(Clone, Debug)]
pub struct StopMatcher {
    stops: Vec<Stop>,
    held: String,
    stopped_by: Option<String>,
}

impl StopMatcher {
    /// Watches for any of `stops`. Empty strings are ignored.
    pub fn new(stops: Vec<String>) -> Self {
        let stops = stops.into_iter().filter(|stop| !stop.is_empty()).map(Stop::new).collect();
        Self { stops, held: String::new(), stopped_by: None }
    }

    /// Scans the next piece of text.
    pub fn push(&mut self, text: &str) -> Scanned {
        let text = self.scan(text, true);
        Scanned { text, stopped: self.stopped_by.is_some() }
    }

    /// Scans a piece of text in which a stop may begin but not end, and returns what is safe to release.
    pub fn pass(&mut self, text: &str) -> String {
        self.scan(text, false)
    }

    /// The stop string that matched.
    pub fn stopped_by(&self) -> Option<&str> {
        self.stopped_by.as_deref()
    }

    /// Ends the text and releases what was held.
    pub fn finish(&mut self) -> String {
        for stop in &mut self.stops {
            stop.matched = 0;
        }
        std::mem::take(&mut self.held)
    }

    // A stop starts with the first byte of a character, so every cut below falls between characters.
    fn scan(&mut self, text: &str, may_stop: bool) -> String {
        if self.stopped_by.is_some() {
            return String::new();
        }
        let mut end = self.held.len();
        self.held.push_str(text);
        for byte in text.bytes() {
            end += 1;
            let longest = self.stops.iter_mut().filter_map(|stop| stop.advance(byte)).max();
            if may_stop && let Some(len) = longest {
                self.stopped_by = Some(self.held[end - len..end].into());
                self.held.truncate(end - len);
                return self.finish();
            }
        }
        let keep = self.stops.iter().map(|stop| stop.matched).max().unwrap_or(0);
        self.held.drain(..end - keep).collect()
    }
}

/// A Knuth-Morris-Pratt search for one string.
#[derive(Clone, Debug)]
struct Stop {
    bytes: Arc<[u8]>,
    /// `borders[i]` is the length of the longest proper prefix of `bytes[..=i]` that is also its suffix.
    borders: Arc<[usize]>,
    /// The length of the longest proper prefix that the text so far ends with.
    matched: usize,
}

impl Stop {
    fn new(text: String) -> Self {
        let (bytes, mut borders) = (text.as_bytes(), vec![0]);
        for i in 1..bytes.len() {
            borders.push(extend(bytes, &borders, borders[i - 1], bytes[i]));
        }
        Self { bytes: bytes.into(), borders: borders.into(), matched: 0 }
    }

    /// Takes one byte of text and gives the string's length if it ends here.
    fn advance(&mut self, byte: u8) -> Option<usize> {
        let len = extend(&self.bytes, &self.borders, self.matched, byte);
        let complete = len == self.bytes.len();
        self.matched = if complete { self.borders[len - 1] } else { len };
        complete.then_some(len)
    }
}

fn extend(bytes: &[u8], borders: &[usize], mut matched: usize, byte: u8) -> usize {
    while matched > 0 && bytes[matched] != byte {
        matched = borders[matched - 1];
    }
    matched + usize::from(bytes[matched] == byte)
}
