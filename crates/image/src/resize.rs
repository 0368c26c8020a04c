//! Resizing with torchvision's bytes: rows and then columns, each through 16-bit weights and back to 8 bits.

use std::f64::consts::PI;

use crate::{Picture, Size};

/// Weights have at most this many bits after the point.
const MOST_BITS: u32 = 22;

/// How neighbouring pixels are weighed. Each is widened when it shrinks an image, so that nothing aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Keys' cubic, with a slope of minus one half at its first zero.
    Bicubic,
    /// A sinc within three lobes of another.
    Lanczos,
}

impl Filter {
    fn reach(self) -> f64 {
        match self {
            Filter::Bilinear => 1.0,
            Filter::Bicubic => 2.0,
            Filter::Lanczos => 3.0,
        }
    }

    fn weight(self, x: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(PI * x) / (PI * x) };
        match self {
            _ if x >= self.reach() => 0.0,
            Filter::Bilinear => 1.0 - x,
            Filter::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Filter::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Filter::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// How one side is resampled.
struct Taps {
    /// For each output, its first input and the weights from there on.
    each: Vec<(usize, Vec<i32>)>,
    bits: u32,
}

impl Taps {
    fn new(filter: Filter, inputs: usize, outputs: usize) -> Self {
        let scale = inputs as f64 / outputs as f64;
        let (reach, narrowing) = (filter.reach() * scale.max(1.0), 1.0 / scale.max(1.0));
        let taps = |output: usize| {
            let centre = scale * (output as f64 + 0.5);
            let seen = (centre - reach + 0.5) as usize..inputs.min((centre + reach + 0.5) as usize);
            let weights = seen.clone().map(|input| filter.weight(((input as f64 - centre + 0.5) * narrowing).abs()));
            let total: f64 = weights.clone().sum();
            (seen.start, weights.map(|weight| weight / total).collect::<Vec<_>>())
        };
        let exact: Vec<_> = (0..outputs).map(taps).collect();
        let largest = exact.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let fixed = |weight: f64, bits: u32| (weight * f64::from(1 << bits)).round() as i32;
        let bits = (0..MOST_BITS).find(|bits| fixed(largest, bits + 1) > i16::MAX.into()).unwrap_or(MOST_BITS);
        let rounded = |(first, weights): (_, Vec<f64>)| (first, weights.into_iter().map(|x| fixed(x, bits)).collect());
        Taps { each: exact.into_iter().map(rounded).collect(), bits }
    }

    fn byte(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.bits - 1))) >> self.bits).clamp(0, 255) as u8
    }
}

impl Picture {
    /// Stretched or shrunk to a size whose sides are not zero.
    pub fn resized(mut self, size: Size, filter: Filter) -> Picture {
        if size.width != self.size.width {
            self = self.across(&Taps::new(filter, self.size.width, size.width));
        }
        if size.height != self.size.height {
            self = self.down(&Taps::new(filter, self.size.height, size.height));
        }
        self
    }

    fn across(&self, taps: &Taps) -> Picture {
        let size = Size { width: taps.each.len(), ..self.size };
        let mut pixels = Vec::with_capacity(size.area());
        for row in self.pixels.chunks(self.size.width) {
            pixels.extend(taps.each.iter().map(|(first, weights)| {
                let mut sums = [0; 3];
                for (pixel, weight) in row[*first..].iter().zip(weights) {
                    sums.iter_mut().zip(pixel).for_each(|(sum, &value)| *sum += weight * i32::from(value));
                }
                sums.map(|sum| taps.byte(sum))
            }));
        }
        Picture { size, pixels }
    }

    fn down(&self, taps: &Taps) -> Picture {
        let size = Size { height: taps.each.len(), ..self.size };
        let (mut pixels, mut sums) = (Vec::with_capacity(size.area()), vec![[0; 3]; size.width]);
        for (first, weights) in &taps.each {
            sums.fill([0; 3]);
            for (row, &weight) in self.pixels[first * size.width..].chunks(size.width).zip(weights) {
                for (sum, &value) in sums.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
                    *sum += i32::from(weight as i16) * i32::from(value);
                }
            }
            pixels.extend(sums.iter().map(|sums| sums.map(|sum| taps.byte(sum))));
        }
        Picture { size, pixels }
    }
}
