//! Plants each kind of bug in small kernels and in calls to the driver, and sees the stand-in expose it.
//!
//! These tests reach the stand-in as production code reaches a driver, so they run under `scripts/with-cuda-sim`.
#![allow(unsafe_code)]

/// Calls the driver, and gives a `Result`.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the stand-in checks handles and device addresses, and the tests' host pointers are to live buffers.
        $crate::gpu::checked(unsafe { cudarc::driver::sys::$function($($argument),*) })
    };
}

mod capture;
mod counters;
mod faults;
mod gpu;
mod hazards;
mod instructions;
mod matrix;
mod parsers;
mod settings;
mod streams;
