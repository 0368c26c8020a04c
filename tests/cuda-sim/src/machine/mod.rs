//! Runs kernels: one block at a time, and within a block one warp at a time, each as far as its next barrier.

mod copies;
mod global;
mod launch;
mod registers;
mod scheduler;
mod spaces;

pub use copies::Copies;
pub use global::Global;
pub use launch::Launch;
pub use registers::{Lane, Register, Registers, Row, Special, each};
pub use spaces::{Data, window};

use crate::{error::Error, stats::Counters};

pub const LANES: usize = 32;

/// Fresh memory is full of this byte. It makes a NaN in every float format, and an index that is far out of bounds.
pub const POISON: u8 = 0xff;

/// A set of a warp's lanes.
pub type Mask = u32;

/// The lanes in a mask, from the lowest.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// All that an instruction can touch.
pub struct Warp<'a> {
    pub registers: Registers<'a>,
    pub copies: &'a mut Copies,
    pub counters: Option<&'a mut Counters>,
    global: &'a mut Global,
    shared: &'a mut [u8],
    /// Each lane's bytes in turn.
    local: &'a mut [u8],
    parameters: &'a [u8],
}

/// What one lane did wrong.
pub struct Fault {
    lane: usize,
    error: Error,
}

pub type Outcome<T = ()> = Result<T, Box<Fault>>;

#[cold]
pub fn fault(lane: usize, error: Error) -> Box<Fault> {
    Box::new(Fault { lane, error })
}
