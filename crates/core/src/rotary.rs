//! Rotary position tables. They are made on the host with a portable sine, so every device reads the same bits.

use crate::arithmetic::flush;

/// The rotation of the first [`width`](Self::width) dimensions of a head, of which `i` pairs with `i + width / 2`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    /// Radians per position, for each pair.
    pub frequencies: Vec<f32>,
    /// Multiplies every cosine and sine. It is 1 except under YaRN.
    pub scale: f32,
}

impl Rotary {
    /// Rotates nothing.
    pub const NONE: Rotary = Rotary { frequencies: Vec::new(), scale: 1.0 };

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
