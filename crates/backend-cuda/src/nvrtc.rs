//! Compiling with NVRTC.
//!
//! cudarc would take the first copy that loads, whatever its version. So the library is opened here, and the first
//! copy that suits the driver and the GPU is the one used.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fmt,
    path::Path,
    ptr::{null, null_mut},
};

use libloading::Library;
use lockstep_core::DeviceError;

use crate::{Missing, places};

/// Without contraction, an expression has the same bits in every kernel. Line information changes no instruction,
/// and lets profilers and the stand-in see the source. Some versions take a generic lambda for host code unless told
/// that all code is for the device.
pub const OPTIONS: [&str; 5] = ["-std=c++17", "-default-device", "--fmad=false", "-lineinfo", "--ptxas-options=-v"];

type Program = *mut c_void;
type Status = c_int;
type Strings = *const *const c_char;
/// The two functions that read one of a program's outputs: its size, and then its bytes.
type Output = (unsafe extern "C" fn(Program, *mut usize) -> Status, unsafe extern "C" fn(Program, *mut u8) -> Status);

const SUCCESS: Status = 0;

/// The package on PyPI for a major version of CUDA.
pub fn wheel(cuda: u32) -> &'static str {
    if cuda == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" }
}

/// An open NVRTC. It is never closed.
#[derive(Clone, Copy, Debug)]
pub struct Nvrtc {
    major: u32,
    minor: u32,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    cubin: Output,
    log: Output,
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

fn keep_open(file: &Path) -> Option<&'static Library> {
    // SAFETY: loading NVIDIA's libraries runs only their own initialisers.
    unsafe { Library::new(file) }.ok().map(|library| &*Box::leak(Box::new(library)))
}

impl Nvrtc {
    /// One that can compile for `architecture`. A driver for CUDA `cuda` runs code from that version or an earlier one.
    pub fn find(cuda: u32, architecture: u32) -> Result<Self, Missing> {
        let mut missing = Missing::Nvrtc { cuda };
        for (nvrtc, architectures) in (12..=cuda).rev().flat_map(places::nvrtc).filter_map(|file| Nvrtc::open(&file)) {
            if architectures.contains(&architecture) {
                return Ok(nvrtc);
            }
            missing = Missing::OtherNvrtc { found: nvrtc.to_string(), architecture, cuda };
        }
        Err(missing)
    }

    /// The library in `file`, and the architectures that it knows.
    fn open(file: &Path) -> Option<(Self, Vec<u32>)> {
        // NVRTC asks for these by name, and some of its wheels do not tell the loader to look beside it.
        places::builtins_beside(file).for_each(|builtins| _ = keep_open(&builtins));
        let library = keep_open(file)?;
        type Query = unsafe extern "C" fn(*mut u32) -> Status;
        // SAFETY: each type is the function's signature in nvrtc.h, and each pointer is to as much as it writes.
        unsafe {
            let (mut major, mut minor, mut count) = (0, 0, 0);
            let version: unsafe extern "C" fn(*mut u32, *mut u32) -> Status = *library.get("nvrtcVersion").ok()?;
            let mut succeeded = version(&mut major, &mut minor) == SUCCESS;
            succeeded &= library.get::<Query>("nvrtcGetNumSupportedArchs").ok()?(&mut count) == SUCCESS;
            let mut architectures = vec![0; count as usize];
            succeeded = succeeded
                && library.get::<Query>("nvrtcGetSupportedArchs").ok()?(architectures.as_mut_ptr()) == SUCCESS;
            let nvrtc = Nvrtc {
                major,
                minor,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                cubin: (*library.get("nvrtcGetCUBINSize").ok()?, *library.get("nvrtcGetCUBIN").ok()?),
                log: (*library.get("nvrtcGetProgramLogSize").ok()?, *library.get("nvrtcGetProgramLog").ok()?),
            };
            succeeded.then_some((nvrtc, architectures))
        }
    }

    /// Machine code for one architecture, and a log of warnings, registers and spills. PTX would leave the driver to
    /// compile it again at every start.
    pub fn compile(self, text: &str, architecture: u32) -> Result<(Vec<u8>, String), DeviceError> {
        let failed = |cause: &dyn fmt::Display| {
            DeviceError::Unavailable(format!("NVRTC {self} could not compile a kernel: {cause}"))
        };
        let target = format!("-arch=sm_{architecture}");
        // From 12.9 NVRTC keeps a cache of its own through the driver, which would only hold a second copy of ours.
        let no_cache = ((self.major, self.minor) >= (12, 9)).then_some("--no-cache");
        let strings = [text, &target].into_iter().chain(OPTIONS).chain(no_cache).map(CString::new);
        let strings = strings.collect::<Result<Vec<_>, _>>().map_err(|cause| failed(&cause))?;
        let options: Vec<_> = strings[1..].iter().map(|option| option.as_ptr()).collect();

        let mut program = null_mut();
        // SAFETY: the strings outlive the calls, each buffer has the size asked for, and the program is destroyed last.
        let (status, cubin, log) = unsafe {
            let status = (self.create)(&mut program, strings[0].as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null());
            if status != SUCCESS {
                return Err(failed(&format_args!("error {status}")));
            }
            let read = |(size_of, bytes_of): Output| {
                let mut size = 0;
                let mut bytes = (size_of(program, &mut size) == SUCCESS && size > 0).then(|| vec![0; size])?;
                (bytes_of(program, bytes.as_mut_ptr()) == SUCCESS).then_some(bytes)
            };
            let results =
                ((self.compile)(program, options.len() as c_int, options.as_ptr()), read(self.cubin), read(self.log));
            (self.destroy)(&mut program);
            results
        };
        let log =
            CStr::from_bytes_until_nul(&log.unwrap_or_default()).unwrap_or_default().to_string_lossy().into_owned();
        match cubin.filter(|_| status == SUCCESS) {
            Some(cubin) => Ok((cubin, log)),
            None => Err(failed(&format_args!("error {status}; {}", log.lines().next().unwrap_or_default()))),
        }
    }
}
