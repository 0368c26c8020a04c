//! Compiled kernels, loaded on the device.

use std::{ffi::CString, sync::Arc};

use cudarc::driver::sys;
use lockstep_core::DeviceError;

use super::{Context, check, fetch};

pub struct Module {
    context: Context,
    handle: sys::CUmodule,
}

// SAFETY: a module belongs to its context, not to a thread, and is not changed once loaded.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

#[derive(Clone)]
pub struct Function {
    pub(super) handle: sys::CUfunction,
    pub(super) threads: u32,
    pub(super) shared_bytes: u32,
    _module: Arc<Module>,
}

// SAFETY: as for its module.
unsafe impl Send for Function {}

impl Module {
    /// # Safety
    /// `cubin` must be a whole image, as NVRTC wrote it: the driver is not told its length.
    pub unsafe fn load(context: &Context, cubin: &[u8]) -> Result<Arc<Self>, DeviceError> {
        // SAFETY: passed on to the caller.
        let handle =
            unsafe { fetch("loading a kernel", |handle| sys::cuModuleLoadData(handle, cubin.as_ptr().cast())) }?;
        Ok(Arc::new(Module { context: context.clone(), handle }))
    }

    /// A kernel that is launched with this many threads in a block, and this much dynamic shared memory.
    pub fn function(self: &Arc<Self>, name: &str, threads: u32, shared_bytes: u32) -> Result<Function, DeviceError> {
        let symbol = CString::new(name).map_err(|cause| DeviceError::Unsupported(cause.to_string()))?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and the name ends with a NUL.
        unsafe {
            let handle = fetch(name, |handle| sys::cuModuleGetFunction(handle, self.handle, symbol.as_ptr()))?;
            check(sys::cuFuncSetAttribute(handle, limit, shared_bytes as i32), name)?;
            Ok(Function { handle, threads, shared_bytes, _module: self.clone() })
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no function of it is left.
        self.context.free(|| unsafe { sys::cuModuleUnload(self.handle) });
    }
}
