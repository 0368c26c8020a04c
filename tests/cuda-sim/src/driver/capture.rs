//! Stream capture. A call that breaks one of its rules fails, and so does the capture when it ends.

use std::thread::{self, ThreadId};

use super::{
    Handle, Work,
    streams::{LEGACY, Queues, Streams},
};
use crate::error::{Error, Result, ensure, error};

/// Which threads a capture forbids to allocate, free or synchronise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

pub struct Capture {
    origin: Handle,
    thread: ThreadId,
    mode: Mode,
    valid: bool,
    queues: Queues,
}

impl Streams {
    pub fn begin_capture(&mut self, origin: Handle, capture: Handle, mode: Mode) -> Result {
        ensure!(origin != LEGACY, CaptureUnsupported, "the legacy stream cannot be captured");
        let stream = self.stream(origin)?;
        ensure!(stream.capture.is_none(), IllegalState, "the stream is being captured already");
        stream.capture = Some(capture);
        let thread = thread::current().id();
        self.captures.insert(capture, Capture { origin, thread, mode, valid: true, queues: Queues::default() });
        Ok(())
    }

    /// Returns the captured work, with each branch's work as late as its joins allow.
    pub fn end_capture(&mut self, stream: Handle) -> Result<Vec<Work>> {
        let capture = self.stream(stream)?.capture.and_then(|capture| self.captures.get(&capture));
        let capture = capture.ok_or_else(|| error!(IllegalState, "the stream is not being captured"))?;
        let same_thread = capture.mode == Mode::Relaxed || capture.thread == thread::current().id();
        ensure!(same_thread, CaptureWrongThread, "the capture began on another thread");
        let capture = self.drop_capture_begun_on(stream);
        let mut capture = capture.ok_or_else(|| error!(CaptureUnmatched, "the capture began on another stream"))?;
        ensure!(capture.valid, CaptureInvalidated, "an earlier call broke the capture");
        let work = capture.queues.take(capture.queues.end(stream));
        ensure!(!capture.queues.has_work(), CaptureUnjoined, "a stream left the capture and never joined it again");
        Ok(work)
    }

    /// Refuses a call that a capture could not record, if any capture's mode covers this thread.
    pub fn check_unsafe_call(&mut self) -> Result {
        let thread = thread::current().id();
        let broken = self.invalidate(|_, capture| match capture.mode {
            Mode::Global => true,
            Mode::ThreadLocal => capture.thread == thread,
            Mode::Relaxed => false,
        });
        ensure!(!broken, CaptureUnsupported, "this call is not allowed during a capture");
        Ok(())
    }

    /// Refuses a call that waits for every stream, if any is being captured.
    pub fn check_no_capture(&mut self) -> Result {
        ensure!(!self.invalidate(|_, _| true), CaptureUnsupported, "a stream of this context is being captured");
        Ok(())
    }

    pub fn forbid_in_capture(&mut self, stream: Handle, error: Error) -> Result {
        let capture = self.stream(stream)?.capture;
        if self.invalidate(|handle, _| Some(handle) == capture) { Err(error) } else { Ok(()) }
    }

    /// Brings a stream into the capture whose event it waits for.
    pub(super) fn join(&mut self, stream: Handle, capture: Handle) -> Result {
        ensure!(self.captures.contains_key(&capture), CapturedEvent, "the event was recorded in a finished capture");
        ensure!(stream != LEGACY, CaptureImplicit, "the legacy stream cannot join a capture");
        if *self.stream(stream)?.capture.get_or_insert(capture) == capture {
            return Ok(());
        }
        self.forbid_in_capture(stream, error!(CaptureMerge, "the event belongs to another capture"))
    }

    pub(super) fn captured_queues(&mut self, capture: Handle) -> Result<&mut Queues> {
        let capture = self.captures.get_mut(&capture).filter(|capture| capture.valid);
        Ok(&mut capture.ok_or_else(|| error!(CaptureInvalidated, "an earlier call broke the capture"))?.queues)
    }

    /// Returns whether any capture was chosen.
    pub(super) fn invalidate(&mut self, chosen: impl Fn(Handle, &Capture) -> bool) -> bool {
        let mut any = false;
        for (_, capture) in self.captures.iter_mut().filter(|(handle, capture)| chosen(**handle, capture)) {
            (capture.valid, any) = (false, true);
        }
        any
    }

    pub(super) fn drop_capture_begun_on(&mut self, stream: Handle) -> Option<Capture> {
        let (&handle, _) = self.captures.iter().find(|(_, capture)| capture.origin == stream)?;
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|capture| *capture == handle);
        }
        self.captures.remove(&handle)
    }
}
