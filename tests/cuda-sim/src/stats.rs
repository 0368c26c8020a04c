//! Counts of the memory traffic that a GPU would see, and their JSON form.

use std::collections::BTreeMap;

use crate::machine::{LANES, Mask, lanes};

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;

#[derive(Default)]
pub struct Stats {
    pub launches: u64,
    pub graph_launches: u64,
    pub allocations: u64,
    pub synchronizations: u64,
    pub kernels: BTreeMap<String, Counters>,
}

/// One kernel's counts, over all its launches.
#[derive(Default)]
pub struct Counters {
    pub launches: u64,
    pub loads: Traffic,
    pub stores: Traffic,
    shared_requests: u64,
    shared_conflicts: u64,
    pub mma: u64,
}

/// Global-memory traffic in one direction.
#[derive(Default)]
pub struct Traffic {
    sectors: u64,
    bytes: u64,
}

impl Traffic {
    /// Counts one warp's request. Each lane's bytes are aligned, so they lie in one sector.
    pub fn request(&mut self, addresses: &[u64; LANES], mask: Mask, size: impl Fn(usize) -> usize) {
        let mut touched = [(0, 0); LANES];
        let mut count = 0;
        for lane in lanes(mask).filter(|&lane| size(lane) > 0) {
            let sector = addresses[lane] / SECTOR_BYTES;
            let bytes = ((1u64 << size(lane)) - 1) << (addresses[lane] % SECTOR_BYTES);
            match touched[..count].iter_mut().rfind(|(seen, _)| *seen == sector) {
                Some((_, seen)) => *seen |= bytes,
                None => {
                    touched[count] = (sector, bytes);
                    count += 1;
                }
            }
        }
        self.sectors += count as u64;
        self.bytes += touched.iter().map(|(_, bytes)| u64::from(bytes.count_ones())).sum::<u64>();
    }
}

impl Counters {
    /// Counts one warp's request to shared memory.
    ///
    /// Lanes are served in groups that ask for at most 128 bytes: the warp, its halves or its quarters. A group takes
    /// as many wavefronts as its busiest bank has distinct words, and all but the first are conflicts.
    pub fn shared_request(&mut self, addresses: &[u64; LANES], mask: Mask, size: usize) {
        self.shared_requests += 1;
        let unit = size.max(4);
        let group = 4 * BANKS / unit;
        for first in (0..LANES).step_by(group) {
            let members = mask & ((Mask::MAX >> (LANES - group)) << first);
            let mut users: [Mask; BANKS] = [0; BANKS];
            for lane in lanes(members) {
                let place = addresses[lane] / unit as u64;
                let bank = &mut users[place as usize % group];
                if lanes(*bank).all(|other| addresses[other] / unit as u64 != place) {
                    *bank |= 1 << lane;
                }
            }
            let wavefronts = users.iter().map(|bank| bank.count_ones()).fold(1, u32::max);
            self.shared_conflicts += u64::from(wavefronts - 1);
        }
    }

    fn json(&self) -> String {
        fields(&[
            ("launches", self.launches),
            ("global_load_sectors", self.loads.sectors),
            ("global_load_bytes", self.loads.bytes),
            ("global_store_sectors", self.stores.sectors),
            ("global_store_bytes", self.stores.bytes),
            ("shared_requests", self.shared_requests),
            ("shared_conflicts", self.shared_conflicts),
            ("mma", self.mma),
        ])
    }
}

impl Stats {
    pub fn json(&self) -> String {
        let totals = fields(&[
            ("launches", self.launches),
            ("graph_launches", self.graph_launches),
            ("allocations", self.allocations),
            ("synchronizations", self.synchronizations),
        ]);
        // A PTX identifier needs no escaping.
        let kernels: Vec<_> =
            self.kernels.iter().map(|(name, k)| format!("\n  \"{name}\": {{{}}}", k.json())).collect();
        format!("{{{totals}, \"kernels\": {{{}\n}}}}\n", kernels.join(","))
    }
}

fn fields(fields: &[(&str, u64)]) -> String {
    fields.iter().map(|(name, count)| format!("\"{name}\": {count}")).collect::<Vec<_>>().join(", ")
}
