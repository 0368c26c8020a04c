//! Finding NVRTC, and compiling with it.

use std::{
    env,
    ffi::{CStr, CString},
    fmt,
    path::PathBuf,
    sync::OnceLock,
};

use cudarc::nvrtc::{
    result::{self, NvrtcError},
    sys,
};
use lockstep_core::DeviceError;

use crate::Missing;

/// Without contraction, an expression has the same bits in every kernel. Line information changes no instruction,
/// and lets profilers and the stand-in see the source.
pub const OPTIONS: [&str; 4] = ["-std=c++17", "--fmad=false", "-lineinfo", "--ptxas-options=-v"];

/// The package on PyPI for a major version of CUDA.
pub fn wheel(cuda: u32) -> &'static str {
    if cuda == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" }
}

/// An open NVRTC, by its version.
#[derive(Clone, Copy, Debug)]
pub struct Nvrtc {
    major: u32,
    minor: u32,
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Toolkits, conda environments and pip's wheels, nearest to the user's choice first.
fn usual_places(major: u32) -> impl Iterator<Item = PathBuf> {
    let (file, folder, site) = match cfg!(windows) {
        true => (format!("nvrtc64_{major}0_0.dll"), "bin/**", "Lib/site-packages"),
        false => (format!("libnvrtc.so.{major}"), "lib*", "lib*/python3*/*-packages"),
    };
    let literal = |path: PathBuf| glob::Pattern::escape(&path.to_string_lossy());
    let named = ["CUDA_PATH", "CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let beside_path =
        on_path.into_iter().filter(|bin| bin.is_absolute()).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let home = env::home_dir()
        .map(literal)
        .into_iter()
        .flat_map(|home| [format!("{home}/.local"), format!("{home}/.pyenv/versions/*")]);
    let system = ["/usr/local/cuda*", "/opt/cuda", "/usr/local", "/usr"].map(String::from);
    let prefixes = named.chain(beside_path).map(literal).chain(home).chain(system);
    let patterns = prefixes.flat_map(move |prefix| {
        [format!("{prefix}/{folder}/{file}"), format!("{prefix}/{site}/nvidia/*/{folder}/{file}")]
    });
    patterns.filter_map(|pattern| glob::glob(&pattern).ok()).flatten().flatten()
}

/// A driver runs code from any NVRTC of its own major version or an earlier one.
fn find(cuda: u32) -> Option<Nvrtc> {
    // SAFETY: loading NVRTC runs only its own initialisers. It is never unloaded, so cudarc, which looks for it by
    // name, finds the copy opened here by path. cudarc panics on a missing library, so that is checked first.
    unsafe {
        if !sys::is_culib_present() {
            let mut candidates = (12..=cuda.min(13)).rev().flat_map(usual_places);
            std::mem::forget(candidates.find_map(|path| libloading::Library::new(path).ok())?);
        }
        let (mut major, mut minor) = (0, 0);
        (sys::is_culib_present() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok())
            .then_some(Nvrtc { major: major as u32, minor: minor as u32 })
    }
}

impl Nvrtc {
    /// One that suits a driver for CUDA `cuda`, and can compile for `architecture`.
    pub fn open(cuda: u32, architecture: u32) -> Result<Self, Missing> {
        static FOUND: OnceLock<Option<Nvrtc>> = OnceLock::new();
        let nvrtc = FOUND.get_or_init(|| find(cuda)).ok_or(Missing::Nvrtc { cuda })?;
        if (12..=cuda).contains(&nvrtc.major) && nvrtc.architectures().is_ok_and(|known| known.contains(&architecture))
        {
            return Ok(nvrtc);
        }
        Err(Missing::OtherNvrtc { found: nvrtc.to_string(), architecture, cuda })
    }

    fn architectures(self) -> Result<Vec<u32>, NvrtcError> {
        let mut count = 0;
        // SAFETY: the library is open, and the list has the length that it asked for.
        unsafe {
            sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
            let mut known = vec![0u32; count as usize];
            sys::nvrtcGetSupportedArchs(known.as_mut_ptr().cast()).result().map(|()| known)
        }
    }

    /// Machine code for one architecture, and a log of warnings, registers and spills. PTX would leave the driver to
    /// compile it again at every start.
    pub fn compile(self, text: &str, architecture: u32) -> Result<(Vec<u8>, String), DeviceError> {
        let failed = |cause: &dyn fmt::Display| {
            DeviceError::Unavailable(format!("NVRTC {self} could not compile a kernel: {cause}"))
        };
        let text = CString::new(text).map_err(|cause| failed(&cause))?;
        let mut options: Vec<String> =
            OPTIONS.map(String::from).into_iter().chain([format!("-arch=sm_{architecture}")]).collect();
        // From 12.9 NVRTC keeps a cache of its own through the driver, which would only hold a second copy of ours.
        options.extend(((self.major, self.minor) >= (12, 9)).then(|| "--no-cache".into()));
        let program = result::create_program(&text, Some(c"kernel.cu")).map_err(|cause| failed(&cause))?;
        // SAFETY: the program is live until it is destroyed, last, and the image's buffer has the size it asked for.
        let (cubin, log) = unsafe {
            let cubin = result::compile_program(program, &options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            });
            let log = result::get_program_log(program).unwrap_or_default();
            (result::destroy_program(program).and(cubin), log)
        };
        let log =
            CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default().to_string_lossy().into_owned();
        let cubin =
            cubin.map_err(|cause| failed(&format_args!("{cause} {}", log.lines().next().unwrap_or_default())))?;
        Ok((cubin, log))
    }
}
