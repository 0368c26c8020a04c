//! The one device, and its primary context.

use super::{Out, put};
use crate::{
    driver::{CURRENT, Context, Handle},
    error::{Result, ensure, error},
    limits,
};

const PRIMARY: Handle = 0xc0de;

export! {
    fn cuDeviceGetCount(count: Out<i32>) |_| {
        put(count, 1)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) |_| {
        check(ordinal)?;
        put(device, ordinal)
    }

    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) |_| {
        check(device)?;
        ensure!(!name.is_null() && capacity > 0, InvalidValue, "there is no room for the name");
        let text: Vec<u8> = limits::NAME.bytes().take(capacity as usize - 1).chain([0]).collect();
        // SAFETY: the caller's buffer holds `capacity` bytes.
        unsafe { name.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceGetAttribute(value: Out<u32>, number: u32, device: i32) |_| {
        check(device)?;
        put(value, attribute(number).ok_or_else(|| error!(InvalidValue, "attribute {number} is not emulated"))?)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) |driver| {
        check(device)?;
        put(bytes, driver.process.settings.memory)
    }

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) |driver| {
        check(device)?;
        put(context, PRIMARY)?;
        driver.context.get_or_insert_with(|| Context::new(driver.process.settings.memory)).retained += 1;
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) |driver| {
        check(device)?;
        let context = driver.context.as_mut().ok_or_else(|| error!(InvalidContext, "the context is not retained"))?;
        context.retained -= 1;
        driver.context.take_if(|context| context.retained == 0);
        Ok(())
    }

    fn cuCtxSetCurrent(context: Handle) |_| {
        ensure!(context == 0 || context == PRIMARY, InvalidContext, "there is no context {context:#x}");
        CURRENT.set(context == PRIMARY);
        Ok(())
    }

    fn cuCtxGetCurrent(context: Out<Handle>) |_| {
        put(context, if CURRENT.get() { PRIMARY } else { 0 })
    }

    fn cuCtxSynchronize() |context, process| {
        context.streams.check_no_capture()?;
        process.stats.synchronizations += 1;
        context.drain(process)
    }
}

fn check(device: i32) -> Result {
    ensure!(device == 0, InvalidDevice, "there is no device {device}");
    Ok(())
}

/// By the numbers of `CUdevice_attribute`.
fn attribute(number: u32) -> Option<u32> {
    Some(match number {
        1 => limits::BLOCK_THREADS,
        2..=4 => limits::BLOCK[number as usize - 2],
        5..=7 => limits::GRID[number as usize - 5],
        8 => limits::SHARED_BYTES,
        10 => crate::machine::LANES as u32,
        12 | 82 => limits::BLOCK_REGISTERS,
        16 => limits::MULTIPROCESSORS,
        18 => limits::INTEGRATED.into(),
        38 => limits::L2_BYTES,
        39 => limits::MULTIPROCESSOR_THREADS,
        75 => limits::ARCHITECTURE / 10,
        76 => limits::ARCHITECTURE % 10,
        81 => limits::SHARED_BYTES_OPT_IN + limits::SHARED_RESERVED,
        97 => limits::SHARED_BYTES_OPT_IN,
        111 => limits::SHARED_RESERVED,
        _ => return None,
    })
}
