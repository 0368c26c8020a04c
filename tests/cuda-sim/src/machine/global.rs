//! Device memory.
//!
//! Each allocation has a range of addresses to itself, far from any other and never used again, so an overrun or a use
//! after free cannot land in live memory. Bytes are stored inverted: the zero pages that the system hands out lazily
//! then read as poison, and memory that nothing writes costs nothing.

use std::ops::Range;

use crate::error::{Error, Result, ensure, error};

/// An address's bits above these number its allocation. Number 0 holds the windows of the other spaces.
pub(super) const SLOT_BITS: u32 = 40;
/// An allocation starts in the middle of its range, aligned to the 256 bytes that the driver promises and no more.
const START: u64 = (1 << (SLOT_BITS - 1)) + 256;

pub struct Global {
    /// Freed allocations are empty.
    slots: Vec<Box<[u8]>>,
    free: usize,
}

impl Global {
    pub fn new(bytes: usize) -> Global {
        Global { slots: vec![Box::default()], free: bytes }
    }

    pub fn free_bytes(&self) -> usize {
        self.free
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        ensure!(bytes > 0, InvalidValue, "an allocation of no bytes");
        ensure!(bytes <= self.free, OutOfMemory, "{bytes} bytes were asked for and {} are free", self.free);
        let memory = bytemuck::try_zeroed_slice_box(bytes);
        self.slots.push(memory.map_err(|()| error!(OutOfMemory, "the host cannot spare {bytes} bytes"))?);
        self.free -= bytes;
        Ok(((self.slots.len() as u64 - 1) << SLOT_BITS) + START)
    }

    pub fn release(&mut self, address: u64) -> Result {
        let (slot, range) = locate(address, 0);
        let memory = self.slots.get_mut(slot).filter(|memory| range.start == 0 && !memory.is_empty());
        let memory = memory.ok_or_else(|| error!(InvalidValue, "{address:#x} is not the start of an allocation"))?;
        self.free += std::mem::take(memory).len();
        Ok(())
    }

    pub fn check(&self, address: u64, bytes: usize) -> Result {
        self.stored(address, bytes).map(drop)
    }

    #[inline(always)]
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result {
        invert(self.stored(address, into.len())?, into);
        Ok(())
    }

    #[inline(always)]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result {
        invert(bytes, self.stored_mut(address, bytes.len())?);
        Ok(())
    }

    pub fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result {
        self.stored_mut(address, bytes).map(|stored| stored.fill(!value))
    }

    #[inline(always)]
    fn stored(&self, address: u64, bytes: usize) -> Result<&[u8]> {
        let (slot, range) = locate(address, bytes);
        self.slots.get(slot).and_then(|memory| memory.get(range)).ok_or_else(|| self.outside(address, bytes))
    }

    #[inline(always)]
    fn stored_mut(&mut self, address: u64, bytes: usize) -> Result<&mut [u8]> {
        self.check(address, bytes)?;
        let (slot, range) = locate(address, bytes);
        Ok(&mut self.slots[slot][range])
    }

    #[cold]
    fn outside(&self, address: u64, bytes: usize) -> Error {
        let (slot, range) = locate(address, bytes);
        let place = match self.slots.get(slot).filter(|_| slot > 0).map(|memory| memory.len()) {
            None => format!("{address:#x}, which is not device memory"),
            Some(0) => format!("{address:#x}, which was freed"),
            Some(size) => format!("offset {} of an allocation of {size} bytes", range.start as isize),
        };
        error!(IllegalAddress, "out of bounds: {bytes} bytes at {place}")
    }
}

#[inline(always)]
fn locate(address: u64, bytes: usize) -> (usize, Range<usize>) {
    let offset = (address % (1 << SLOT_BITS)).wrapping_sub(START) as usize;
    ((address >> SLOT_BITS) as usize, offset..offset.wrapping_add(bytes))
}

#[inline(always)]
fn invert(from: &[u8], to: &mut [u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = !from);
}
