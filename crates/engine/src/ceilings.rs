//! Measuring what a device can do at best.

use crate::{
    Device, Error,
    device::{self, Settings},
    fit::checked_threads,
};

/// A device's speeds on the simplest kernels that read and that multiply.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ceilings {
    /// Reading memory that no cache holds.
    pub bytes_per_second: f64,
    /// Multiplications and additions, on the units that matrix products use.
    pub flops_per_second: f64,
}

/// Measures a device, which should be idle. It takes about a second and up to 2 GiB of the device's memory.
///
/// `threads` is as in [`EngineBuilder::threads`](crate::EngineBuilder::threads).
pub fn ceilings(device: Device, threads: Option<usize>) -> Result<Ceilings, Error> {
    let settings = Settings { threads: threads.map(checked_threads).transpose()?, ..Settings::default() };
    let measured = device::choose(device, settings)?.backend.measure().map_err(Error::device)?;
    Ok(Ceilings { bytes_per_second: measured.bytes_per_second, flops_per_second: measured.flops_per_second })
}
