//! A stand-in for NVIDIA's driver library that interprets PTX, so that CUDA code runs in tests with no GPU.
//!
//! `api` holds the exported C functions and `driver` the state behind them. A module's text goes through `ptx`, which
//! knows the syntax, and `isa`, which turns each instruction into a closure. `machine` runs those on warps.
//!
//! Wherever CUDA leaves an order or a value open, the stand-in picks the one most likely to expose a bug.

mod api;
mod cubin;
mod driver;
mod error;
mod isa;
mod limits;
mod machine;
mod ptx;
mod settings;
mod stats;

/// Decodes a CUBIN or PTX text as `cuModuleLoadData` does. Returns the kernels' names, or why the image is refused.
pub fn kernel_names(image: &[u8]) -> Result<Vec<String>, String> {
    let kernels = isa::load(image, ptx::Fusing::None).map_err(|error| error.message)?;
    Ok(kernels.into_iter().map(|kernel| kernel.name).collect())
}
