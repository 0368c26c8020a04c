//! Kernels, compiled at first use and kept on disk.
//!
//! A cached file is named by a hash of all that went into it, and begins with a hash of its contents. One that is
//! damaged, or that cannot be written, only costs a compilation.

use std::{
    collections::HashMap,
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use lockstep_core::DeviceError;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use crate::{
    driver::{Context, Function, Module},
    kernel::Variant,
    nvrtc::{Nvrtc, OPTIONS},
};

/// The last part of the path is the version of the files' format.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" }).map(PathBuf::from);
    let base = chosen.filter(|base| base.is_absolute()).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(base.join("lockstep").join("kernels").join("1"))
}

pub struct Kernels {
    pub exact: bool,
    context: Context,
    nvrtc: Nvrtc,
    architecture: u32,
    folder: Option<PathBuf>,
    loaded: HashMap<Variant, Function>,
}

impl Kernels {
    pub fn new(context: &Context, nvrtc: Nvrtc, architecture: u32, folder: Option<PathBuf>, exact: bool) -> Self {
        Kernels { exact, context: context.clone(), nvrtc, architecture, folder, loaded: HashMap::new() }
    }

    pub fn get(&mut self, variant: Variant) -> Result<Function, DeviceError> {
        if let Some(function) = self.loaded.get(&variant) {
            return Ok(function.clone());
        }
        // SAFETY: the image came from NVRTC, just now or through a file whose hash matches.
        let module = unsafe { Module::load(&self.context, &self.cubin(&variant.text(self.exact))?) }?;
        let (threads, shared_bytes) = variant.block();
        let function = module.function(variant.entry(), threads as u32, shared_bytes as u32)?;
        Ok(self.loaded.entry(variant).or_insert(function).clone())
    }

    fn cubin(&self, text: &str) -> Result<Vec<u8>, DeviceError> {
        let key = digest(&SHA256, format!("{} sm_{} {OPTIONS:?}\n{text}", self.nvrtc, self.architecture).as_bytes());
        let name: String = key.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if let Some(cubin) = self.folder.as_ref().and_then(|folder| read_cached(&folder.join(&name))) {
            return Ok(cubin);
        }
        let (cubin, _log) = self.nvrtc.compile(text, self.architecture)?;
        if let Some(folder) = &self.folder {
            write_cached(folder, &name, &cubin).ok();
        }
        Ok(cubin)
    }
}

fn read_cached(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (hash, cubin) = file.split_at_checked(SHA256_OUTPUT_LEN)?;
    (digest(&SHA256, cubin).as_ref() == hash).then(|| cubin.to_vec())
}

fn write_cached(folder: &Path, name: &str, cubin: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[digest(&SHA256, cubin).as_ref(), cubin].concat())?;
    file.persist(folder.join(name)).map(drop).map_err(|failure| failure.error)
}
