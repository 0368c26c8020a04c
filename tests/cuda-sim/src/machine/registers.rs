//! A warp's registers. A row holds 32 bits for each lane, so that an instruction is a loop that vectorises.
//!
//! A 64-bit register takes two rows. Predicates, constants and special registers are rows too.

use super::{LANES, Mask};

pub type Row = [u32; LANES];

/// The rows of an operand's two halves. A narrower operand's high half is the row of zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Register {
    pub low: u32,
    pub high: u32,
}

/// The rows that every kernel starts with. A three-dimensional register takes three.
pub struct Special;

impl Special {
    pub const ZERO: u32 = 0;
    /// Takes the results that nothing reads.
    pub const SINK: u32 = 1;
    pub const LANE: u32 = 2;
    pub const THREAD: u32 = 3;
    pub const BLOCK_SIZE: u32 = 6;
    pub const BLOCK: u32 = 9;
    pub const GRID_SIZE: u32 = 12;
    /// The address of dynamic shared memory.
    pub const DYNAMIC_SHARED: u32 = 15;
    pub const ROWS: u32 = 16;
}

impl Register {
    pub const ZERO: Register = Register::narrow(Special::ZERO);
    pub const SINK: Register = Register::narrow(Special::SINK);

    pub const fn narrow(row: u32) -> Register {
        Register { low: row, high: Special::ZERO }
    }

    pub fn is_wide(self) -> bool {
        self.high != Special::ZERO
    }
}

/// A type that one lane of a register can hold.
pub trait Lane: Copy + Default + 'static {
    const WIDE: bool = size_of::<Self>() == 8;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lane {
    ($($type:ty),* => |$bits:ident| $from:expr, |$value:ident| $to:expr) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn from_bits($bits: u64) -> Self {
                $from
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                let $value = self;
                $to
            }
        }
    )*};
}

lane!(u16, i16, u32, i32, i64 => |bits| bits as Self, |value| value as u64);
lane!(u64 => |bits| bits, |value| value);
lane!(f32 => |bits| f32::from_bits(bits as u32), |value| value.to_bits().into());
lane!(bool => |bits| bits & 1 != 0, |value| value.into());

/// `array::from_fn`, but certain to be inlined, and so compiled with its caller's vector instructions.
#[inline(always)]
pub fn each<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut values = [T::default(); LANES];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
}

pub struct Registers<'a>(pub(super) &'a mut [Row]);

impl Registers<'_> {
    #[inline(always)]
    pub fn read<T: Lane>(&self, register: Register) -> [T; LANES] {
        let low = &self.0[register.low as usize];
        if T::WIDE {
            let high = &self.0[register.high as usize];
            each(|lane| T::from_bits(u64::from(high[lane]) << 32 | u64::from(low[lane])))
        } else {
            each(|lane| T::from_bits(low[lane].into()))
        }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn mask(&self, predicate: Register) -> Mask {
        let row = &self.0[predicate.low as usize];
        (0..LANES).fold(0, |mask, lane| mask | (row[lane] & 1) << lane)
    }

    #[inline(always)]
    pub fn write<T: Lane>(&mut self, register: Register, mask: Mask, values: [T; LANES]) {
        self.write_row(register.low, mask, each(|lane| values[lane].bits() as u32));
        if T::WIDE && register.is_wide() {
            self.write_row(register.high, mask, each(|lane| (values[lane].bits() >> 32) as u32));
        }
    }

    #[inline(always)]
    pub fn write_row(&mut self, row: u32, mask: Mask, values: Row) {
        let row = &mut self.0[row as usize];
        *row = if mask == Mask::MAX { values } else { blend(mask, &values, row) };
    }
}

#[inline(always)]
fn blend(mask: Mask, new: &Row, old: &Row) -> Row {
    each(|lane| {
        let chosen = (mask >> lane & 1).wrapping_neg();
        new[lane] & chosen | old[lane] & !chosen
    })
}
