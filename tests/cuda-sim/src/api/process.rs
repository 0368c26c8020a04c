//! Starting and ending, the text of errors, and the two functions that NVIDIA's driver lacks.

use std::ffi::{CStr, c_char};

use super::{Out, put, say};
use crate::{
    driver::{self, Driver},
    error::{Code, Result, describe, ensure},
    limits,
    settings::Settings,
    stats::Stats,
};

unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> i32;
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Code {
    let started = start(flags).inspect_err(|error| say(&format!("cuInit: {}", error.message)));
    code(started)
}

fn start(flags: u32) -> Result {
    ensure!(flags == 0, InvalidValue, "the flags must be 0");
    let mut driver = driver::lock();
    if driver.is_none() {
        *driver = Some(Driver::new(Settings::from_environment()?));
        atexit(report);
    }
    Ok(())
}

extern "C" fn report() {
    let Some(Driver { process, .. }) = &*driver::lock() else { return };
    say(&format!("{} launches", process.launches));
    if let Some(path) = &process.settings.stats
        && let Err(error) = std::fs::write(path, process.stats.json())
    {
        say(&format!("cannot write {}: {error}", path.display()));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Code {
    code(put(version, limits::DRIVER_VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: u32, name: Out<*const c_char>) -> Code {
    put_text(name, describe(error).map(|(name, _)| name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: u32, text: Out<*const c_char>) -> Code {
    put_text(text, describe(error).map(|(_, text)| text))
}

/// Writes the counters as JSON and resets them, and turns counting on. Returns the JSON's length. If that is more than
/// `capacity`, nothing is written or reset.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaSimTakeStats(buffer: *mut u8, capacity: usize) -> usize {
    cuInit(0);
    let Some(Driver { process, .. }) = &mut *driver::lock() else { return 0 };
    process.counting = true;
    // SAFETY: the caller's buffer holds `capacity` bytes.
    let length = unsafe { give(&process.stats.json(), buffer, capacity) };
    if length <= capacity {
        process.stats = Stats::default();
    }
    length
}

/// Writes the line that explained the last error, if it fits, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaSimLastError(buffer: *mut u8, capacity: usize) -> usize {
    // SAFETY: the caller's buffer holds `capacity` bytes.
    driver::lock().as_ref().map_or(0, |driver| unsafe { give(&driver.process.last_error, buffer, capacity) })
}

/// # Safety
/// `buffer` must hold `capacity` bytes.
unsafe fn give(text: &str, buffer: *mut u8, capacity: usize) -> usize {
    if (1..=capacity).contains(&text.len()) {
        // SAFETY: the text fits.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
    text.len()
}

fn put_text(out: Out<*const c_char>, text: Option<&'static CStr>) -> Code {
    let written = code(put(out, text.map_or(std::ptr::null(), CStr::as_ptr)));
    if text.is_some() { written } else { Code::InvalidValue }
}

fn code(result: Result) -> Code {
    result.map_or_else(|error| error.code, |()| Code::Success)
}
