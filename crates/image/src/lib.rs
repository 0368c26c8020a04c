//! Internal to Lockstep: from an image's file to its pixels, as transformers would have them.
//!
//! Nothing here depends on the processor or on the system's mathematics, so `--exact` holds from the file on.

mod file;
mod resize;
#[cfg(test)]
mod tests;

pub use file::{Error, File, MAX_BYTES};
pub use resize::Filter;

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are what they say")]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// As wide as it is high.
    pub const fn square(side: usize) -> Self {
        Size { width: side, height: side }
    }

    /// How many pixels it is.
    pub const fn area(self) -> usize {
        self.width * self.height
    }
}

/// An upright, opaque image.
#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    size: Size,
    pixels: Vec<[u8; 3]>,
}

impl Picture {
    /// Neither side is zero.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Red, green and blue, row by row.
    pub fn pixels(&self) -> &[[u8; 3]] {
        &self.pixels
    }

    /// The part of this `size` whose first pixel is in column `left` of row `top`.
    pub fn crop(&self, [left, top]: [usize; 2], size: Size) -> Picture {
        let rows = self.pixels.chunks(self.size.width).skip(top).take(size.height);
        Picture { size, pixels: rows.flat_map(|row| &row[left..left + size.width]).copied().collect() }
    }
}

impl std::fmt::Debug for Picture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Picture").field(&self.size).finish()
    }
}
