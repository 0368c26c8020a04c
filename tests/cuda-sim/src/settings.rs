//! The settings, which `cuInit` reads from the environment.

use std::{env, path::PathBuf};

use crate::{
    error::{Result, error},
    ptx::Fusing,
};

pub struct Settings {
    /// Run blocks, warps and independent streams in the opposite order.
    pub reverse: bool,
    pub fusing: Fusing,
    /// Bytes of device memory.
    pub memory: usize,
    /// The launch that fails, counting from 1 over the life of the process.
    pub fault_at: Option<usize>,
    /// The first of the launches that all fault.
    pub fault_from: Option<usize>,
    /// Where the counters go at exit.
    pub stats: Option<PathBuf>,
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        Ok(Settings {
            reverse: number("CUDA_SIM_REVERSE")?.is_some_and(|value| value != 0),
            fusing: match number("CUDA_SIM_FUSE")? {
                None | Some(0) => Fusing::None,
                Some(1) => Fusing::Allowed,
                Some(_) => Fusing::Everything,
            },
            memory: number("CUDA_SIM_MEMORY")?.unwrap_or(2 << 30),
            fault_at: number("CUDA_SIM_FAULT_AT")?,
            fault_from: number("CUDA_SIM_FAULT_FROM")?,
            stats: env::var_os("CUDA_SIM_STATS").filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }
}

fn number(name: &str) -> Result<Option<usize>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let number = value.to_str().and_then(|text| text.parse().ok());
    number.map(Some).ok_or_else(|| error!(InvalidValue, "{name} must be a whole number, not {value:?}"))
}
