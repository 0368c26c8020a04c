//! The exported functions. Each one's safety contract is that of NVIDIA's function of the same name.
//!
//! A call that fails prints one line that says why.
#![allow(unsafe_code)]

/// Exports functions that return a `CUresult`. Each body runs under the driver's lock, and takes the driver, or the
/// calling thread's context and the process.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) |$($state:pat_param),+| $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::error::Code {
            $crate::api::call(stringify!($name), |driver| {
                export!(@bind driver, $($state),+);
                $body
            })
        }
    )*};
    (@bind $driver:ident, $whole:pat_param) => { let $whole = $driver; };
    (@bind $driver:ident, $context:pat_param, $process:pat_param) => { let ($context, $process) = $driver.current()?; };
}

mod device;
mod kernels;
mod memory;
mod process;
mod streams;

use std::io::Write;

use crate::{
    driver::{self, Driver},
    error::{Code, Result, error},
};

/// A pointer through which a call returns a value.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| error!(InvalidValue, "the pointer for the result is null"))?.write(value);
    Ok(())
}

fn call(name: &str, body: impl FnOnce(&mut Driver) -> Result) -> Code {
    let mut driver = driver::lock();
    let result = driver.as_mut().ok_or_else(|| error!(NotInitialized, "cuInit has not been called")).and_then(body);
    let Err(error) = result else { return Code::Success };
    if !error.message.is_empty() {
        let line = format!("{name}: {}", error.message);
        say(&line);
        if let Some(driver) = driver.as_mut() {
            driver.process.last_error = line;
        }
    }
    error.code
}

/// Unlike `eprintln!`, this writes the line at once, and survives a closed standard error.
fn say(line: &str) {
    std::io::stderr().write_all(format!("cuda-sim: {line}\n").as_bytes()).unwrap_or_default();
}
