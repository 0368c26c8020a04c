//! Finds stop strings in streamed text.
//!
//! The stop that ends first wins, and the longest among those that end together, so the result does not depend on how
//! the text was split. Text is held only while it could still begin a stop. Each byte costs amortised constant time
//! per stop string.

/// What [`StopMatcher::push`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Text that is safe to release: it is no part of a stop string.
    pub text: String,
    /// Whether a stop string has matched. It and all that follows are dropped.
    pub stopped: bool,
}

/// The stop strings of one sequence, and how far each has matched.
#[derive(Clone, Debug)]
pub struct StopMatcher {
    stops: Vec<Stop>,
    held: String,
    stopped: bool,
}

impl StopMatcher {
    /// Watches for any of `stops`. Empty strings are ignored.
    pub fn new(stops: Vec<String>) -> Self {
        let stops = stops.into_iter().filter(|stop| !stop.is_empty()).map(Stop::new).collect();
        Self { stops, held: String::new(), stopped: false }
    }

    /// Scans the next piece of text.
    pub fn push(&mut self, text: &str) -> Scanned {
        let text = self.scan(text, true);
        Scanned { text, stopped: self.stopped }
    }

    /// Scans a piece of text in which a stop may begin but not end, and returns what is safe to release.
    pub fn pass(&mut self, text: &str) -> String {
        self.scan(text, false)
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
        if self.stopped {
            return String::new();
        }
        let mut end = self.held.len();
        self.held.push_str(text);
        for byte in text.bytes() {
            end += 1;
            let longest = self.stops.iter_mut().filter_map(|stop| stop.advance(byte)).max();
            if may_stop && let Some(len) = longest {
                self.stopped = true;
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
    bytes: Vec<u8>,
    /// `borders[i]` is the length of the longest proper prefix of `bytes[..=i]` that is also its suffix.
    borders: Vec<usize>,
    /// The length of the longest proper prefix that the text so far ends with.
    matched: usize,
}

impl Stop {
    fn new(text: String) -> Self {
        let mut stop = Self { bytes: text.into_bytes(), borders: vec![0], matched: 0 };
        for i in 1..stop.bytes.len() {
            stop.borders.push(stop.extend(stop.borders[i - 1], stop.bytes[i]));
        }
        stop
    }

    /// Takes one byte of text and gives the string's length if it ends here.
    fn advance(&mut self, byte: u8) -> Option<usize> {
        let len = self.extend(self.matched, byte);
        let complete = len == self.bytes.len();
        self.matched = if complete { self.borders[len - 1] } else { len };
        complete.then_some(len)
    }

    fn extend(&self, mut matched: usize, byte: u8) -> usize {
        while matched > 0 && self.bytes[matched] != byte {
            matched = self.borders[matched - 1];
        }
        matched + usize::from(self.bytes[matched] == byte)
    }
}
