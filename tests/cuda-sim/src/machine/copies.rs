//! `cp.async`: copies from global to shared memory that are in flight.
//!
//! A copy may land at any time from its start to the wait that covers it. So its destination is poisoned at the start
//! and filled at the wait, which exposes both a reader that is too late and one that is too early.

use super::{Data, LANES, Mask, Outcome, Row, Warp, each, fault, lanes, spaces::check_alignment};
use crate::{error::error, ptx::Space};

const POISONED: Data = [[u32::MAX; 4]; LANES];

#[derive(Default)]
pub struct Copies {
    pending: Vec<Pending>,
    /// How many groups each lane has committed.
    committed: Row,
}

struct Pending {
    mask: Mask,
    size: usize,
    group: Row,
    to: [u64; LANES],
    data: Data,
}

impl Copies {
    pub fn commit(&mut self, mask: Mask) {
        self.committed = each(|lane| self.committed[lane] + (mask >> lane & 1));
    }

    pub(super) fn clear(&mut self) {
        self.pending.clear();
        self.committed = Row::default();
    }
}

impl Warp<'_> {
    /// Starts to copy `size` bytes for each lane, of which the first `read` come from memory and the rest are zeros.
    pub fn start_copy(
        &mut self,
        to: [u64; LANES],
        from: &[u64; LANES],
        mask: Mask,
        size: usize,
        read: &Row,
    ) -> Outcome {
        let whole = mask & (0..LANES).fold(0, |whole, lane| whole | Mask::from(read[lane] as usize == size) << lane);
        let mut data = Data::default();
        self.read(Space::Global, from, whole, size, &mut data)?;
        for lane in lanes(mask & !whole).filter(|&lane| read[lane] > 0) {
            check_alignment(from, 1 << lane, size)?;
            let bytes = bytemuck::bytes_of_mut(&mut data[lane])[..size].get_mut(..read[lane] as usize);
            let bytes = bytes.ok_or_else(|| error!(IllegalInstruction, "a source of {} bytes is too long", read[lane]));
            bytes.and_then(|bytes| self.global.read(from[lane], bytes)).map_err(|error| fault(lane, error))?;
        }
        if let Some(counters) = &mut self.counters {
            counters.loads.request(from, mask, |lane| read[lane] as usize);
        }
        self.store(Space::Shared, &to, mask, size, &POISONED)?;
        self.copies.pending.push(Pending { mask, size, group: self.copies.committed, to, data });
        Ok(())
    }

    /// Lands the lanes' committed copies, except for their `newest` groups.
    pub fn wait_for_copies(&mut self, mask: Mask, newest: u32) -> Outcome {
        let (mut pending, committed) = (std::mem::take(&mut self.copies.pending), self.copies.committed);
        for copy in &mut pending {
            let is_due = |lane: usize| Mask::from(committed[lane] - copy.group[lane] > newest);
            let due = mask & copy.mask & (0..LANES).fold(0, |due, lane| due | is_due(lane) << lane);
            if due != 0 {
                self.write(Space::Shared, &copy.to, due, copy.size, &copy.data)?;
                copy.mask &= !due;
            }
        }
        pending.retain(|copy| copy.mask != 0);
        self.copies.pending = pending;
        Ok(())
    }
}
