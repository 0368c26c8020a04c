//! Allocations and copies.

use std::slice;

use super::{Out, put};
use crate::{
    driver::{Context, Handle, Work},
    error::{Code, Error, Result, ensure, error},
};

export! {
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) |context, process| {
        put(free, context.global.free_bytes())?;
        put(total, process.settings.memory)
    }

    fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) |context, process| {
        context.streams.check_unsafe_call()?;
        put(address, context.global.allocate(bytes)?)?;
        process.stats.allocations += 1;
        Ok(())
    }

    fn cuMemFree_v2(address: u64) |context, process| {
        context.streams.check_unsafe_call()?;
        context.drain(process)?;
        if address == 0 { Ok(()) } else { context.global.release(address) }
    }

    fn cuMemHostAlloc(address: Out<usize>, bytes: usize, _flags: u32) |context, process| {
        context.streams.check_unsafe_call()?;
        put(address, context.pinned.allocate(bytes)?)?;
        process.stats.allocations += 1;
        Ok(())
    }

    fn cuMemFreeHost(address: usize) |context, process| {
        context.streams.check_unsafe_call()?;
        context.drain(process)?;
        if address == 0 { Ok(()) } else { context.pinned.release(address) }
    }

    fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle) |context, _| {
        if !touches(context, &[to], bytes)? {
            return Ok(());
        }
        context.streams.submit(stream, Work::Fill { to, bytes, value })
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) |context, _| {
        if !touches(context, &[to, from], bytes)? {
            return Ok(());
        }
        ensure!(to.abs_diff(from) >= bytes as u64, InvalidValue, "the source and the destination overlap");
        context.streams.submit(stream, Work::Copy { to, from, bytes })
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) |context, _| {
        if !touches(context, &[to], bytes)? {
            return Ok(());
        }
        let work = if is_pinned(context, from.addr(), bytes, stream)? {
            Work::Upload { to, from: from.addr(), bytes }
        } else {
            // SAFETY: the caller's buffer holds `bytes` bytes.
            Work::Staged { to, data: unsafe { slice::from_raw_parts(from, bytes) }.to_vec() }
        };
        context.streams.submit(stream, work)
    }

    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) |context, process| {
        if !touches(context, &[from], bytes)? {
            return Ok(());
        }
        if is_pinned(context, to.addr(), bytes, stream)? {
            return context.streams.submit(stream, Work::Download { to: to.addr(), from, bytes });
        }
        let work = context.streams.take_stream(stream)?;
        process.stats.synchronizations += 1;
        context.run(work, process)?;
        // SAFETY: the caller's buffer holds `bytes` bytes.
        context.global.read(from, unsafe { slice::from_raw_parts_mut(to, bytes) })
    }
}

/// Checks the device's side of a transfer, and says whether there is anything to do.
fn touches(context: &Context, addresses: &[u64], bytes: usize) -> Result<bool> {
    for &address in addresses.iter().filter(|_| bytes > 0) {
        context.global.check(address, bytes).map_err(|error| Error { code: Code::InvalidValue, ..error })?;
    }
    Ok(bytes > 0)
}

/// Checks the host's side of a transfer.
fn is_pinned(context: &mut Context, address: usize, bytes: usize, stream: Handle) -> Result<bool> {
    ensure!(address != 0, InvalidValue, "the host pointer is null");
    let pinned = context.pinned.extent(address);
    ensure!(pinned == 0 || pinned >= bytes, InvalidValue, "out of bounds: {bytes} bytes where {pinned} are pinned");
    if pinned == 0 {
        context.streams.forbid_in_capture(stream, error!(CaptureUnsupported, "a captured copy needs pinned memory"))?;
    }
    Ok(pinned > 0)
}
