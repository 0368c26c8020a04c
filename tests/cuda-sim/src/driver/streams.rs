//! Streams and events.
//!
//! Work stays queued until the host waits for it, and then only the work that the wait depends on runs. So work whose
//! order nothing enforces runs in the wrong order, or not at all.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::{Handle, Work, capture::Capture, unknown};
use crate::error::{Result, error};

/// The null stream, which is ordered with every blocking stream.
pub const LEGACY: Handle = 0;

/// The point in a queue after its first so many entries.
#[derive(Clone, Copy)]
pub struct Mark {
    queue: Handle,
    entries: usize,
}

#[derive(Clone, Copy)]
pub enum Event {
    Unrecorded,
    Recorded(Mark),
    Captured { capture: Handle, mark: Mark },
}

pub enum Entry {
    Work(Work),
    Wait(Mark),
}

/// Queues that wait for each other: the context's, or those of one capture. A wait is always for an earlier entry.
#[derive(Default)]
pub struct Queues(BTreeMap<Handle, Queue>);

#[derive(Default)]
struct Queue {
    taken: usize,
    entries: VecDeque<Entry>,
}

impl Queues {
    pub fn push(&mut self, queue: Handle, entry: Entry) {
        self.0.entry(queue).or_default().entries.push_back(entry);
    }

    pub fn end(&self, queue: Handle) -> Mark {
        Mark { queue, entries: self.0.get(&queue).map_or(0, |queue| queue.taken + queue.entries.len()) }
    }

    pub fn has_work(&self) -> bool {
        self.0.values().flat_map(|queue| &queue.entries).any(|entry| matches!(entry, Entry::Work(_)))
    }

    /// Removes the work that must be done to reach a mark, in an order in which it may run.
    pub fn take(&mut self, mark: Mark) -> Vec<Work> {
        let (mut work, mut goals) = (Vec::new(), vec![mark]);
        while let Some(goal) = goals.last() {
            let Some(queue) = self.0.get_mut(&goal.queue).filter(|queue| queue.taken < goal.entries) else {
                goals.pop();
                continue;
            };
            queue.taken += 1;
            match queue.entries.pop_front() {
                Some(Entry::Work(next)) => work.push(next),
                Some(Entry::Wait(mark)) => goals.push(mark),
                None => unreachable!("a mark lies within its queue"),
            }
        }
        work
    }
}

pub struct Stream {
    pub blocking: bool,
    pub capture: Option<Handle>,
}

pub struct Streams {
    /// A destroyed stream's work is still here.
    queues: Queues,
    pub(super) streams: HashMap<Handle, Stream>,
    pub(super) captures: HashMap<Handle, Capture>,
    pub events: HashMap<Handle, Event>,
}

impl Streams {
    pub fn new() -> Streams {
        let streams = HashMap::from([(LEGACY, Stream { blocking: true, capture: None })]);
        Streams { queues: Queues::default(), streams, captures: HashMap::new(), events: HashMap::new() }
    }

    pub fn create(&mut self, stream: Handle, blocking: bool) {
        self.streams.insert(stream, Stream { blocking, capture: None });
    }

    pub fn destroy(&mut self, stream: Handle) -> Result {
        if stream == LEGACY {
            return Err(unknown("stream", stream));
        }
        if let Some(capture) = self.stream(stream)?.capture {
            self.invalidate(|handle, _| handle == capture);
            self.drop_capture_begun_on(stream);
        }
        self.streams.remove(&stream);
        Ok(())
    }

    pub fn submit(&mut self, stream: Handle, work: Work) -> Result {
        self.queues_for(stream).map(|queues| queues.push(stream, Entry::Work(work)))
    }

    pub fn record(&mut self, event: Handle, stream: Handle) -> Result {
        self.event(event)?;
        let mark = self.queues_for(stream)?.end(stream);
        let capture = self.stream(stream)?.capture;
        self.events.insert(event, capture.map_or(Event::Recorded(mark), |capture| Event::Captured { capture, mark }));
        Ok(())
    }

    pub fn wait(&mut self, stream: Handle, event: Handle) -> Result {
        let mark = match self.event(event)? {
            Event::Unrecorded => return self.stream(stream).map(drop),
            Event::Recorded(mark) => {
                let error = error!(CaptureIsolation, "a capture cannot wait for an event recorded outside it");
                self.forbid_in_capture(stream, error).map(|()| mark)?
            }
            Event::Captured { capture, mark } => self.join(stream, capture).map(|()| mark)?,
        };
        self.queues_for(stream).map(|queues| queues.push(stream, Entry::Wait(mark)))
    }

    /// The work that synchronising with a stream waits for.
    pub fn take_stream(&mut self, stream: Handle) -> Result<Vec<Work>> {
        self.forbid_in_capture(stream, error!(CaptureUnsupported, "the stream is being captured"))?;
        self.check_unsafe_call()?;
        let queues = self.queues_for(stream)?;
        Ok(queues.take(queues.end(stream)))
    }

    /// The work that synchronising with an event waits for.
    pub fn take_event(&mut self, event: Handle) -> Result<Vec<Work>> {
        match self.event(event)? {
            Event::Unrecorded => Ok(Vec::new()),
            Event::Recorded(mark) => self.check_unsafe_call().map(|()| self.queues.take(mark)),
            Event::Captured { capture, .. } => {
                self.invalidate(|handle, _| handle == capture);
                Err(error!(CapturedEvent, "the event was last recorded in a capture"))
            }
        }
    }

    /// All queued work, from the newest stream to the oldest unless reversed.
    pub fn take_all(&mut self, reverse: bool) -> Vec<Work> {
        let mut ends: Vec<_> = self.queues.0.keys().map(|&queue| self.queues.end(queue)).collect();
        if !reverse {
            ends.reverse();
        }
        let work = ends.into_iter().flat_map(|end| self.queues.take(end)).collect();
        self.queues.0.retain(|stream, _| self.streams.contains_key(stream));
        work
    }

    pub(super) fn stream(&mut self, stream: Handle) -> Result<&mut Stream> {
        self.streams.get_mut(&stream).ok_or_else(|| unknown("stream", stream))
    }

    fn event(&self, event: Handle) -> Result<Event> {
        self.events.get(&event).copied().ok_or_else(|| unknown("event", event))
    }

    /// Where a stream's next entry goes, once the waits that the legacy stream implies are in place.
    fn queues_for(&mut self, stream: Handle) -> Result<&mut Queues> {
        let &mut Stream { blocking, capture } = self.stream(stream)?;
        if let Some(capture) = capture {
            return self.captured_queues(capture);
        }
        if stream == LEGACY {
            let others = self.streams.iter().filter(|&(&other, state)| other != LEGACY && state.blocking);
            for other in others.map(|(&other, _)| other).collect::<BTreeSet<_>>() {
                let error = error!(CaptureImplicit, "the legacy stream was used while a blocking one is captured");
                self.forbid_in_capture(other, error)?;
                self.queues.push(LEGACY, Entry::Wait(self.queues.end(other)));
            }
        } else if blocking {
            self.queues.push(stream, Entry::Wait(self.queues.end(LEGACY)));
        }
        Ok(&mut self.queues)
    }
}
