//! Owned handles over the CUDA driver API. Each keeps its context alive, and frees itself when dropped.
//!
//! The driver works on whichever context is current on the calling thread, so the executor calls
//! [`Context::make_current`] on entry. Failures to free are ignored: they happen only after a fault, and releasing the
//! context then frees everything.

mod memory;
mod module;
mod stream;

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    sync::Arc,
};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use lockstep_core::DeviceError;
pub use memory::{Memory, Pinned};
pub use module::{Function, Module};
pub use stream::{Event, Graph, Stream};

use crate::Missing;

/// Turns a status into a result. `doing` completes "the device ran out of memory for …".
fn check(status: CUresult, doing: &str) -> Result<(), DeviceError> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(DeviceError::OutOfMemory(doing.into())),
        _ => Err(DeviceError::Lost(format!("CUDA reported {status:?} for {doing}"))),
    }
}

/// Calls a driver function that returns its result through a pointer.
///
/// # Safety
/// `call` must initialise the value whenever it succeeds.
unsafe fn fetch<T>(doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T, DeviceError> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()), doing)?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

/// Opens the driver, and returns the major version of CUDA that it supports.
pub fn initialise() -> Result<u32, Missing> {
    // SAFETY: cudarc panics on a missing library, so that is checked before any call. The pointer is to a local.
    let version = unsafe {
        if !sys::is_culib_present() {
            return Err(Missing::Driver);
        }
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => fetch("its version", |version| sys::cuDriverGetVersion(version)),
            CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(Missing::Driver),
            status => return Err(Missing::Gpu(format!("{status:?}"))),
        }
    };
    match version.map_err(|cause| Missing::Gpu(cause.to_string()))? / 1000 {
        ..12 => Err(Missing::NewerDriver),
        major => Ok(major as u32),
    }
}

/// What can be known of a GPU without opening it.
#[derive(Clone, Debug)]
pub struct Properties {
    device: sys::CUdevice,
    pub name: String,
    /// 90 for compute capability 9.0.
    pub architecture: u32,
    pub processors: usize,
    pub memory: u64,
}

impl Properties {
    /// Call [`initialise`] first.
    pub fn all() -> Result<Vec<Self>, DeviceError> {
        const DOING: &str = "a GPU's properties";
        // SAFETY: every call writes through a pointer to a local of the size that it is told or expects.
        let read = |ordinal| unsafe {
            let device = fetch(DOING, |device| sys::cuDeviceGet(device, ordinal))?;
            let attribute = |attribute| fetch(DOING, |value| sys::cuDeviceGetAttribute(value, attribute, device));
            let mut name = [0 as c_char; 256];
            check(sys::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device), DOING)?;
            let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            Ok(Properties {
                device,
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
                architecture: (10 * major + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
                processors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
                memory: fetch(DOING, |bytes| sys::cuDeviceTotalMem_v2(bytes, device))? as u64,
            })
        };
        // SAFETY: as above.
        (0..unsafe { fetch(DOING, |count| sys::cuDeviceGetCount(count)) }?).map(read).collect()
    }
}

/// A GPU's primary context. The driver resets it, and so clears a fault, when its last holder lets go.
#[derive(Clone)]
pub struct Context(Arc<Retained>);

struct Retained {
    properties: Properties,
    handle: sys::CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Retained {}
// SAFETY: as above.
unsafe impl Sync for Retained {}

impl Context {
    pub fn open(properties: &Properties) -> Result<Self, DeviceError> {
        // SAFETY: the device came from the driver.
        let handle = unsafe { fetch("a context", |handle| sys::cuDevicePrimaryCtxRetain(handle, properties.device)) }?;
        let context = Context(Arc::new(Retained { properties: properties.clone(), handle }));
        context.make_current().map(|()| context)
    }

    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    pub fn make_current(&self) -> Result<(), DeviceError> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxSetCurrent(self.0.handle) }, "a context")
    }

    pub fn free_memory(&self) -> Result<u64, DeviceError> {
        // SAFETY: both pointers are to locals.
        Ok(unsafe { fetch("its free memory", |free| sys::cuMemGetInfo_v2(free, &mut 0)) }? as u64)
    }

    /// Runs the call that frees a handle, on whatever thread drops it.
    fn free(&self, call: impl FnOnce() -> CUresult) {
        if self.make_current().is_ok() {
            call();
        }
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: this is the release that matches `open`, and no handle of the context is left.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.properties.device) };
    }
}
