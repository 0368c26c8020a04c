//! How keys and values are kept.
//!
//! A quantised cache holds groups of 16 dimensions. Each is first rotated by a Hadamard matrix, which spreads an
//! outlier over the group, and then stored as codes and one byte of scale. A scale has four significant bits, so a code
//! times its scale is exactly an f16 number: attention widens what it reads, and is otherwise the same in any format.

use crate::arithmetic::reciprocal;

/// Dimensions that are rotated together, and share a scale.
pub const GROUP: usize = 16;
/// Numbers stop here before they are rotated, so that none can overflow f16 afterwards.
const LARGEST: f32 = 15_000.0;
/// The smallest normal f16.
const LEAST_SCALE: f32 = 1.0 / 16_384.0;
/// A scale's byte is the top 12 bits of its f32, less this.
const SCALE_BIAS: u32 = 112 << 3;
const NAN_SCALE: u8 = u8::MAX;

/// The type of the KV cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KvFormat {
    /// 16 bits a number.
    #[default]
    F16,
    /// 8.5 bits a number.
    Q8,
    /// 4.5 bits a number.
    Q4,
}

impl KvFormat {
    /// In a number or a code.
    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            KvFormat::F16 => 16,
            KvFormat::Q8 => 8,
            KvFormat::Q4 => 4,
        }
    }

    /// The size of this many numbers, with their scales.
    pub const fn bytes(self, numbers: usize) -> usize {
        numbers * self.bits() / 8 + if matches!(self, KvFormat::F16) { 0 } else { numbers / GROUP }
    }

    /// A level is a code less this. Sixteen levels are symmetric only if none is zero.
    #[inline(always)]
    pub const fn zero(self) -> f32 {
        if matches!(self, KvFormat::Q4) { 7.5 } else { 128.0 }
    }

    /// Rotates and quantises a group. Returns its codes and its scale, which is a NaN if any number was.
    #[inline(always)]
    pub fn encode(self, group: &[f32; GROUP]) -> ([u8; GROUP], u8) {
        let (top, last) = if self == KvFormat::Q4 { (8.0, 15) } else { (127.0, 255) };
        let rotated = hadamard(group.map(|x| x.clamp(-LARGEST, LARGEST)));
        let peak = f32::from_bits(rotated.iter().fold(0, |peak, x| x.abs().to_bits().max(peak)));
        let least = (peak * (1.0 / top)).abs().to_bits().max(LEAST_SCALE.to_bits());
        let scale = (((least + 0xf_ffff) >> 20) - SCALE_BIAS).min(NAN_SCALE.into()) as u8;
        let inverse = reciprocal(widen_scale(scale));
        (rotated.map(|x| ((x * inverse + (self.zero() + 0.5)) as u8).min(last)), scale)
    }

    /// What a code stands for, still rotated.
    #[inline(always)]
    pub fn decode(self, code: u8, scale: u8) -> f32 {
        (f32::from(code) - self.zero()) * widen_scale(scale)
    }
}

/// The number that a scale's byte stands for.
#[inline(always)]
pub fn widen_scale(scale: u8) -> f32 {
    f32::from_bits((u32::from(scale) + if scale == NAN_SCALE { 2 * SCALE_BIAS } else { SCALE_BIAS }) << 20)
}

/// The rotation, which is its own inverse: butterflies at distances 1, 2, 4 and 8, and then a quarter.
#[inline(always)]
pub fn hadamard(mut group: [f32; GROUP]) -> [f32; GROUP] {
    for distance in [1, 2, 4, 8] {
        let before = group;
        for (i, x) in group.iter_mut().enumerate() {
            *x = before[i ^ distance] + if i & distance == 0 { before[i] } else { -before[i] };
        }
    }
    group.map(|x| x * 0.25)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn what_is_cached_is_an_f16_within_half_a_level_of_the_rotated_number() {
        let mut random = fastrand::Rng::with_seed(1);
        for format in [KvFormat::Q8, KvFormat::Q4].repeat(5000) {
            let size = 2f32.powi(random.i32(-20..20));
            let group: [f32; GROUP] = std::array::from_fn(|_| (random.f32() - 0.4) * size);
            let (codes, scale) = format.encode(&group);
            for (code, x) in codes.into_iter().zip(hadamard(group.map(|x| x.clamp(-LARGEST, LARGEST)))) {
                let cached = format.decode(code, scale);
                assert_eq!(f16::from_f32(cached).to_f32(), cached);
                assert!((cached - x).abs() <= 0.5001 * widen_scale(scale));
            }
        }
        assert!(widen_scale(KvFormat::Q8.encode(&[f32::NAN; GROUP]).1).is_nan());
    }

    #[test]
    fn the_rotation_spreads_an_outlier_and_undoes_itself() {
        let outlier = std::array::from_fn(|i| if i == 5 { 8.0 } else { 0.0 });
        assert!(hadamard(outlier).iter().all(|x| x.abs() == 2.0));
        assert_eq!(hadamard(hadamard(outlier)), outlier);
    }
}
