//! Rotary position tables. They are made on the host with a portable sine, so every device reads the same bits.

use std::borrow::Cow;

use crate::{Turn, arithmetic::flush};

/// The rotation of the first [`width`](Self::width) dimensions of a head, of which `i` pairs with `i + width / 2`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    /// Multiplies every cosine and sine. It is 1 except under YaRN.
    pub scale: f32,
    /// A bit for each pair that turns by a token's row in an image, and then by its column. The others turn by time.
    pub axes: [u64; 2],
}

impl Rotary {
    /// Rotates nothing.
    pub const NONE: Rotary = Rotary::plain(Vec::new());

    /// With one axis, and no scale.
    pub const fn plain(frequencies: Vec<f32>) -> Self {
        Rotary { frequencies, scale: 1.0, axes: [0; 2] }
    }

    /// The cosines and sines of a token, out of `table`.
    pub fn angles<'a>(&self, table: &'a [f32], turn: Turn) -> Cow<'a, [f32]> {
        let width = self.width();
        if turn == [turn[0]; 3] {
            return table[turn[0] as usize * width..][..width].into();
        }
        let axis = |pair: usize| {
            self.axes.iter().position(|bits| bits.unbounded_shr(pair as u32) & 1 == 1).map_or(0, |at| at + 1)
        };
        (0..width).map(|column| table[turn[axis(column % (width / 2))] as usize * width + column]).collect()
    }

    /// Numbers in a row of the table: the cosines of all pairs, then their sines.
    pub fn width(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// Appends rows to `table` until it covers `positions`.
    pub fn extend_table(&self, table: &mut Vec<f32>, positions: usize) {
        let (Some(done), pairs) = (table.len().checked_div(self.width()), self.frequencies.len()) else { return };
        table.resize(positions.max(done) * self.width(), 0.0);
        for (position, row) in table.chunks_exact_mut(self.width()).enumerate().skip(done) {
            for (pair, frequency) in self.frequencies.iter().enumerate() {
                // The angle is rounded to f32, as it was when the model was trained.
                let (sine, cosine) = libm::sincosf(position as f32 * frequency);
                (row[pair], row[pairs + pair]) = (flush(cosine * self.scale), flush(sine * self.scale));
            }
        }
    }
}
