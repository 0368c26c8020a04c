//! Memory on the device, and page-locked memory on the host.

use std::ops::{Deref, DerefMut};

use cudarc::driver::sys;
use lockstep_core::DeviceError;

use super::{Context, fetch};

/// Not initialised.
pub struct Memory {
    context: Context,
    address: u64,
    bytes: usize,
}

impl Memory {
    /// `purpose` names the allocation if it fails.
    pub fn new(context: &Context, bytes: u64, purpose: &str) -> Result<Self, DeviceError> {
        let (bytes, purpose) = (bytes as usize, format!("{purpose} ({} MiB)", bytes >> 20));
        // SAFETY: the pointer is to a local.
        let address = unsafe { fetch(&purpose, |address| sys::cuMemAlloc_v2(address, bytes.max(1))) }?;
        Ok(Memory { context: context.clone(), address, bytes })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours. Its owner has waited for the work that uses it.
        self.context.free(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// Zeroed words that the GPU can copy to and from while the host goes on.
pub struct Pinned {
    context: Context,
    start: *mut u32,
    words: usize,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(context: &Context, words: usize) -> Result<Self, DeviceError> {
        // SAFETY: the allocation is aligned for any type, and is zeroed before it is read.
        unsafe {
            let start = fetch("staging on the host", |start| sys::cuMemHostAlloc(start, 4 * words, 0))?.cast::<u32>();
            start.write_bytes(0, words);
            Ok(Pinned { context: context.clone(), start, words })
        }
    }
}

impl Deref for Pinned {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        // SAFETY: allocated and initialised in `new`.
        unsafe { std::slice::from_raw_parts(self.start, self.words) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u32] {
        // SAFETY: as above, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.words) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours. Its owner has waited for the copies that use it.
        self.context.free(|| unsafe { sys::cuMemFreeHost(self.start.cast()) });
    }
}
