//! A warp's loads and stores in each state space. Every lane's access is checked for bounds and alignment.

use std::ops::Range;

use super::{LANES, Mask, Outcome, Warp, each, fault, global::SLOT_BITS, lanes};
use crate::{
    error::{Error, Result, error},
    limits::SHARED_RESERVED,
    ptx::Space,
};

/// Up to 16 bytes for each lane.
pub type Data = [[u32; 4]; LANES];
type Addresses = [u64; LANES];

/// The generic address of a space's address 0.
pub const fn window(space: Space) -> u64 {
    match space {
        Space::Global | Space::Generic => 0,
        Space::Shared => 1 << (SLOT_BITS - 1),
        Space::Local => 1 << (SLOT_BITS - 2),
        Space::Parameter => 1 << (SLOT_BITS - 3),
    }
}

/// Calls a method that is generic over the size of an access, so that each lane's copy is one move.
macro_rules! sized {
    ($size:expr, $warp:ident.$method:ident $arguments:tt) => {
        match $size {
            1 => $warp.$method::<1> $arguments,
            2 => $warp.$method::<2> $arguments,
            4 => $warp.$method::<4> $arguments,
            8 => $warp.$method::<8> $arguments,
            _ => $warp.$method::<16> $arguments,
        }
    };
}

impl Warp<'_> {
    /// Reads `size` bytes for each lane, and counts the request.
    pub fn load(&mut self, space: Space, addresses: &Addresses, mask: Mask, size: usize, data: &mut Data) -> Outcome {
        if space == Space::Generic {
            return split(addresses, mask, |space, addresses, mask| self.load(space, addresses, mask, size, data));
        }
        self.read(space, addresses, mask, size, data)?;
        match (&mut self.counters, space) {
            (Some(counters), Space::Global) => counters.loads.request(addresses, mask, |_| size),
            (Some(counters), Space::Shared) => counters.shared_request(addresses, mask, size),
            _ => {}
        }
        Ok(())
    }

    /// Writes `size` bytes for each lane, and counts the request.
    pub fn store(&mut self, space: Space, addresses: &Addresses, mask: Mask, size: usize, data: &Data) -> Outcome {
        if space == Space::Generic {
            return split(addresses, mask, |space, addresses, mask| self.store(space, addresses, mask, size, data));
        }
        self.write(space, addresses, mask, size, data)?;
        match (&mut self.counters, space) {
            (Some(counters), Space::Global) => counters.stores.request(addresses, mask, |_| size),
            (Some(counters), Space::Shared) => counters.shared_request(addresses, mask, size),
            _ => {}
        }
        Ok(())
    }

    /// Replaces a word for each lane in turn, and returns the words that were replaced. Nothing is counted.
    pub fn update(
        &mut self,
        space: Space,
        addresses: &Addresses,
        mask: Mask,
        change: &dyn Fn(usize, u32) -> u32,
        old: &mut Data,
    ) -> Outcome {
        if space == Space::Generic {
            return split(addresses, mask, |space, addresses, mask| self.update(space, addresses, mask, change, old));
        }
        check_alignment(addresses, mask, 4)?;
        let mut new = Data::default();
        for lane in lanes(mask) {
            self.read_sized::<4>(space, addresses, 1 << lane, old)?;
            new[lane][0] = change(lane, old[lane][0]);
            self.write_sized::<4>(space, addresses, 1 << lane, &new)?;
        }
        Ok(())
    }

    /// The bytes of the kernel's arguments, which are the same for all lanes.
    pub fn parameters(&self) -> &[u8] {
        self.parameters
    }

    pub(super) fn read(&self, space: Space, addresses: &Addresses, mask: Mask, size: usize, to: &mut Data) -> Outcome {
        check_alignment(addresses, mask, size)?;
        sized!(size, self.read_sized(space, addresses, mask, to))
    }

    pub(super) fn write(
        &mut self,
        space: Space,
        addresses: &Addresses,
        mask: Mask,
        size: usize,
        from: &Data,
    ) -> Outcome {
        check_alignment(addresses, mask, size)?;
        sized!(size, self.write_sized(space, addresses, mask, from))
    }

    fn read_sized<const N: usize>(&self, space: Space, addresses: &Addresses, mask: Mask, to: &mut Data) -> Outcome {
        for lane in lanes(mask) {
            let (address, mut bytes) = (addresses[lane], [0; N]);
            let mut copy = |from: &[u8], range: Range<usize>| bytes.copy_from_slice(&from[range]);
            match space {
                Space::Shared => self.range(space, lane, address, N).map(|range| copy(self.shared, range)),
                Space::Local => self.range(space, lane, address, N).map(|range| copy(self.local, range)),
                Space::Parameter => self.range(space, lane, address, N).map(|range| copy(self.parameters, range)),
                Space::Global | Space::Generic => self.global.read(address, &mut bytes),
            }
            .map_err(|error| fault(lane, error))?;
            bytemuck::bytes_of_mut(&mut to[lane])[..N].copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn write_sized<const N: usize>(&mut self, space: Space, addresses: &Addresses, mask: Mask, from: &Data) -> Outcome {
        for lane in lanes(mask) {
            let (address, bytes) = (addresses[lane], &bytemuck::bytes_of(&from[lane])[..N]);
            match space {
                Space::Shared => self.range(space, lane, address, N).map(|at| self.shared[at].copy_from_slice(bytes)),
                Space::Local => self.range(space, lane, address, N).map(|at| self.local[at].copy_from_slice(bytes)),
                Space::Parameter => Err(error!(IllegalAddress, "a kernel's parameters are read-only")),
                Space::Global | Space::Generic => self.global.write(address, bytes),
            }
            .map_err(|error| fault(lane, error))?;
        }
        Ok(())
    }

    /// Where a lane's access lies in the bytes of a space other than global memory.
    #[inline(always)]
    fn range(&self, space: Space, lane: usize, address: u64, bytes: usize) -> Result<Range<usize>> {
        let (offset, size, start) = match space {
            Space::Shared => ((address as u32).wrapping_sub(SHARED_RESERVED), self.shared.len(), 0),
            Space::Local => (address as u32, self.local.len() / LANES, self.local.len() / LANES * lane),
            _ => (address as u32, self.parameters.len(), 0),
        };
        if offset as usize + bytes > size {
            return Err(outside(space, offset, bytes, size));
        }
        Ok(start + offset as usize..start + offset as usize + bytes)
    }
}

#[cold]
fn outside(space: Space, offset: u32, bytes: usize, size: usize) -> Error {
    let space = format!("{space:?}").to_lowercase();
    error!(IllegalAddress, "out of bounds: {bytes} bytes at offset {} of {size} bytes of {space} memory", offset as i32)
}

pub(super) fn check_alignment(addresses: &Addresses, mask: Mask, size: usize) -> Outcome {
    let low_bits = size as u64 - 1;
    if addresses.iter().fold(0, |bits, address| bits | address) & low_bits == 0 {
        return Ok(());
    }
    match lanes(mask).find(|&lane| addresses[lane] & low_bits != 0) {
        Some(lane) => Err(fault(lane, error!(Misaligned, "misaligned: {size} bytes at {:#x}", addresses[lane]))),
        None => Ok(()),
    }
}

/// Makes one request for each space that generic addresses point into.
fn split(
    addresses: &Addresses,
    mut mask: Mask,
    mut request: impl FnMut(Space, &Addresses, Mask) -> Outcome,
) -> Outcome {
    for space in [Space::Shared, Space::Local, Space::Parameter] {
        let inside = lanes(mask).filter(|&lane| addresses[lane] >> 32 == window(space) >> 32);
        let inside = inside.fold(0, |inside, lane| inside | 1 << lane);
        if inside != 0 {
            request(space, &each(|lane| addresses[lane].wrapping_sub(window(space))), inside)?;
            mask &= !inside;
        }
    }
    if mask == 0 { Ok(()) } else { request(Space::Global, addresses, mask) }
}
