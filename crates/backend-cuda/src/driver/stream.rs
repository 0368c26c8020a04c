//! Streams, the events that order them, and the graphs that they capture.

use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys;
use lockstep_core::DeviceError;

use super::{Context, Function, Memory, check, fetch};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), freed by $($free:ident),+) => {
        $(#[$doc])*
        pub struct $name {
            context: Context,
            handle: $raw,
        }

        // SAFETY: the handle belongs to its context, not to a thread.
        unsafe impl Send for $name {}

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the handle is ours, and is not used again.
                $(self.context.free(|| unsafe { sys::$free(self.handle) });)+
            }
        }
    };
}

handle! {
    /// Dropping one waits for its work. Declare it before the memory that the work uses.
    Stream(sys::CUstream), freed by cuStreamSynchronize, cuStreamDestroy_v2
}
handle! {
    /// A point in a stream.
    Event(sys::CUevent), freed by cuEventDestroy_v2
}
handle! {
    /// Launches that replay as one.
    Graph(sys::CUgraphExec), freed by cuGraphExecDestroy
}

impl Event {
    pub fn new(context: &Context) -> Result<Self, DeviceError> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a local.
        let handle = unsafe { fetch("an event", |handle| sys::cuEventCreate(handle, flags)) }?;
        Ok(Event { context: context.clone(), handle })
    }

    /// Blocks the host until the work before the event is done. A fault in that work is reported here.
    pub fn wait(&self) -> Result<(), DeviceError> {
        // SAFETY: the handle is live.
        check(unsafe { sys::cuEventSynchronize(self.handle) }, "a step")
    }
}

impl Stream {
    pub fn new(context: &Context) -> Result<Self, DeviceError> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local.
        let handle = unsafe { fetch("a stream", |handle| sys::cuStreamCreate(handle, flags)) }?;
        Ok(Stream { context: context.clone(), handle })
    }

    /// Blocks the host until all the stream's work is done.
    pub fn wait(&self) -> Result<(), DeviceError> {
        // SAFETY: the handle is live.
        check(unsafe { sys::cuStreamSynchronize(self.handle) }, "queued work")
    }

    pub fn record(&self, event: &Event) -> Result<(), DeviceError> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuEventRecord(event.handle, self.handle) }, "an event")
    }

    /// Holds back later work until the event, without blocking the host.
    pub fn follow(&self, event: &Event) -> Result<(), DeviceError> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuStreamWaitEvent(self.handle, event.handle, 0) }, "an event")
    }

    pub fn zero(&self, memory: &Memory) -> Result<(), DeviceError> {
        // SAFETY: the range is exactly the allocation.
        check(unsafe { sys::cuMemsetD8Async(memory.address(), 0, memory.bytes(), self.handle) }, "clearing memory")
    }

    /// Copies to `offset` bytes into `to`.
    ///
    /// # Safety
    /// `from` must stay as it is until the copy is done.
    pub unsafe fn start_upload<T: Pod>(&self, from: &[T], to: &Memory, offset: usize) -> Result<(), DeviceError> {
        let (target, bytes) = (to.address() + offset as u64, size_of_val(from));
        assert!(offset + bytes <= to.bytes());
        // SAFETY: both ranges are in bounds, and the caller keeps the source.
        let status = unsafe { sys::cuMemcpyHtoDAsync_v2(target, from.as_ptr().cast(), bytes, self.handle) };
        check(status, "a copy to the GPU")
    }

    /// Copies from `offset` bytes into `from`.
    ///
    /// # Safety
    /// `to` must stay alive, and not be used, until the copy is done.
    pub unsafe fn start_download<T: Pod>(&self, from: &Memory, offset: usize, to: &mut [T]) -> Result<(), DeviceError> {
        let (source, bytes) = (from.address() + offset as u64, size_of_val(to));
        assert!(offset + bytes <= from.bytes());
        // SAFETY: both ranges are in bounds, and the caller keeps the target.
        check(
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), source, bytes, self.handle) },
            "a copy from the GPU",
        )
    }

    /// Copies the bytes `from` to those that begin at `to`, which are others.
    pub fn copy_within(&self, memory: &Memory, from: std::ops::Range<usize>, to: usize) -> Result<(), DeviceError> {
        assert!(from.start.max(to) + from.len() <= memory.bytes());
        let [target, source] = [to, from.start].map(|offset| memory.address() + offset as u64);
        // SAFETY: both ranges are in bounds.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(target, source, from.len(), self.handle) }, "a copy on the GPU")
    }

    /// New memory that holds `contents`.
    pub fn upload<T: Pod>(&self, contents: &[T], purpose: &str) -> Result<Memory, DeviceError> {
        let memory = Memory::new(&self.context, size_of_val(contents) as u64, purpose)?;
        // SAFETY: the copy is waited for while `contents` is still borrowed.
        unsafe { self.start_upload(contents, &memory, 0) }?;
        self.wait().map(|()| memory)
    }

    /// # Safety
    /// `arguments` must be the kernel's struct, and what it and `step` point to must suit `grid` and outlive the work.
    pub unsafe fn launch(
        &self,
        function: &Function,
        grid: [usize; 3],
        step: u64,
        arguments: &[u8],
    ) -> Result<(), DeviceError> {
        let mut parameters = [(&raw const step).cast_mut().cast(), arguments.as_ptr().cast_mut().cast()];
        let ([x, y, z], &Function { handle, threads, shared_bytes, .. }) = (grid.map(|blocks| blocks as u32), function);
        // SAFETY: the driver copies both parameters before it returns. The rest is passed on to the caller.
        let status = unsafe {
            sys::cuLaunchKernel(
                handle,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared_bytes,
                self.handle,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        };
        check(status, "a launch")
    }

    /// Records the launches that `launch_all` makes on this stream, and runs none of them.
    pub fn capture(&self, launch_all: impl FnOnce() -> Result<(), DeviceError>) -> Result<Graph, DeviceError> {
        const DOING: &str = "a graph";
        // Other threads may be loading their own models, and so allocating, meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the capture always ends, and the template is destroyed once, after it has been instantiated.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(self.handle, mode), DOING)?;
            let launched = launch_all();
            let template = fetch(DOING, |template| sys::cuStreamEndCapture(self.handle, template));
            let graph = launched.and(template.clone()).and_then(|template| {
                let handle = fetch(DOING, |handle| sys::cuGraphInstantiateWithFlags(handle, template, 0))?;
                Ok(Graph { context: self.context.clone(), handle })
            });
            template.map_or(Ok(()), |template| check(sys::cuGraphDestroy(template), DOING)).and(graph)
        }
    }

    /// # Safety
    /// As for each launch that the graph captured.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<(), DeviceError> {
        // SAFETY: passed on to the caller.
        check(unsafe { sys::cuGraphLaunch(graph.handle, self.handle) }, "a graph")
    }
}
