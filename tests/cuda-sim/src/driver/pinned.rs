//! Pinned host memory, which the caller uses through raw pointers and queued copies reach by address.
#![allow(unsafe_code)]

use std::{
    alloc::{self, Layout},
    collections::BTreeMap,
    ptr,
};

use crate::{
    error::{Result, ensure, error},
    machine::POISON,
};

const PAGE_BYTES: usize = 4096;

/// The live blocks, by address.
#[derive(Default)]
pub struct Pinned(BTreeMap<usize, Block>);

struct Block {
    address: usize,
    layout: Layout,
}

impl Pinned {
    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        ensure!(bytes > 0, InvalidValue, "an allocation of no bytes");
        let exhausted = || error!(OutOfMemory, "the host cannot spare {bytes} bytes");
        let layout = Layout::from_size_align(bytes, PAGE_BYTES).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero.
        let start = ptr::NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(exhausted)?;
        // SAFETY: these are the bytes just allocated.
        unsafe { start.write_bytes(POISON, bytes) };
        let address = start.as_ptr().expose_provenance();
        self.0.insert(address, Block { address, layout });
        Ok(address)
    }

    pub fn release(&mut self, address: usize) -> Result {
        ensure!(self.0.remove(&address).is_some(), InvalidValue, "{address:#x} is not the start of pinned memory");
        Ok(())
    }

    /// How many bytes from an address on are pinned.
    pub fn extent(&self, address: usize) -> usize {
        let block = self.0.range(..=address).next_back();
        block.map_or(0, |(start, block)| (start + block.layout.size()).saturating_sub(address))
    }

    pub fn bytes(&mut self, address: usize, bytes: usize) -> Result<&mut [u8]> {
        ensure!((1..=self.extent(address)).contains(&bytes), IllegalAddress, "a copy's pinned memory was freed");
        // SAFETY: the range lies in a live block, and CUDA forbids the caller to touch it while a copy runs.
        Ok(unsafe { std::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), bytes) })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout, and is freed once.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(self.address), self.layout) };
    }
}
