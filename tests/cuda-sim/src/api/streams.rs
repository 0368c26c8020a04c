//! Streams, events and graphs.

use super::{Out, put};
use crate::{
    driver::{Event, Handle, Mode, Work, unknown},
    error::{ensure, error},
};

const NON_BLOCKING: u32 = 1;

export! {
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) |context, process| {
        ensure!(flags <= NON_BLOCKING, InvalidValue, "unknown flags {flags:#x}");
        let handle = process.handle();
        context.streams.create(handle, flags != NON_BLOCKING);
        put(stream, handle)
    }

    fn cuStreamDestroy_v2(stream: Handle) |context, _| {
        context.streams.destroy(stream)
    }

    fn cuStreamSynchronize(stream: Handle) |context, process| {
        let work = context.streams.take_stream(stream)?;
        process.stats.synchronizations += 1;
        context.run(work, process)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) |context, _| {
        ensure!(flags == 0, NotSupported, "external events are not emulated");
        context.streams.wait(stream, event)
    }

    fn cuEventCreate(event: Out<Handle>, _flags: u32) |context, process| {
        let handle = process.handle();
        context.streams.events.insert(handle, Event::Unrecorded);
        put(event, handle)
    }

    fn cuEventRecord(event: Handle, stream: Handle) |context, _| {
        context.streams.record(event, stream)
    }

    fn cuEventSynchronize(event: Handle) |context, process| {
        let work = context.streams.take_event(event)?;
        process.stats.synchronizations += 1;
        context.run(work, process)
    }

    fn cuEventDestroy_v2(event: Handle) |context, _| {
        context.streams.events.remove(&event).map(drop).ok_or_else(|| unknown("event", event))
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) |context, process| {
        let known = [Mode::Global, Mode::ThreadLocal, Mode::Relaxed].get(mode as usize).copied();
        let mode = known.ok_or_else(|| error!(InvalidValue, "unknown capture mode {mode}"))?;
        context.streams.begin_capture(stream, process.handle(), mode)
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) |context, process| {
        let captured = context.streams.end_capture(stream).map(|work| {
            let handle = process.handle();
            context.graphs.insert(handle, work.into());
            handle
        });
        put(graph, *captured.as_ref().unwrap_or(&0))?;
        captured.map(drop)
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) |context, process| {
        let (handle, work) = (process.handle(), context.graphs.get(&graph).ok_or_else(|| unknown("graph", graph))?);
        context.executables.insert(handle, work.clone());
        put(executable, handle)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) |context, process| {
        let work = context.executables.get(&executable).ok_or_else(|| unknown("executable graph", executable))?;
        context.streams.forbid_in_capture(stream, error!(CaptureUnsupported, "a graph launch cannot be captured"))?;
        context.streams.submit(stream, Work::Graph(work.clone()))?;
        process.stats.graph_launches += 1;
        Ok(())
    }

    fn cuGraphDestroy(graph: Handle) |context, _| {
        context.graphs.remove(&graph).map(drop).ok_or_else(|| unknown("graph", graph))
    }

    fn cuGraphExecDestroy(executable: Handle) |context, _| {
        context.executables.remove(&executable).map(drop).ok_or_else(|| unknown("executable graph", executable))
    }
}
