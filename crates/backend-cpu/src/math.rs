//! Scalar arithmetic shared by the kernels and the reference.
//!
//! Everything is built from `+`, `-` and `×`, with no fused multiply-add, so GPUs can give the same bits. The compiler
//! vectorises loops over these functions without changing any.

use lockstep_core::{
    Curve, TokenId,
    arithmetic::{flush, reciprocal},
};

/// Numbers in a vector, and lanes in the sum of a block of attention weights.
pub const LANES: usize = 16;

/// Below this, [`exp`] is zero. That keeps products of probabilities clear of subnormal numbers, which are slow.
const EXP_FLOOR: f32 = -60.0;
const EXP_CEILING: f32 = 80.0;

/// `e^x` to within two units in the last place. `exp(0)` is exactly 1.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2^23 rounds to an integer, and leaves that integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let bounded = x.clamp(EXP_FLOOR, EXP_CEILING);
    let shifted = bounded * std::f32::consts::LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = (bounded - n * LN_2_HIGH) - n * LN_2_LOW;
    let tail = 0.499_999_94 + r * (0.166_665_21 + r * (0.041_668_39 + r * (0.008_368_71 + r * 0.001_381_461_3)));
    let power = f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()));
    if x < EXP_FLOOR { 0.0 } else { (1.0 + (r + r * r * tail)) * power }
}

/// `ln((1 + s) / (1 - s))` for `|s| <= 0.18`.
fn twice_atanh(s: f32) -> f32 {
    let z = s * s;
    2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * (1.0 / 9.0)))))
}

/// The natural logarithm of a positive, normal number.
pub fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    exponent as f32 * std::f32::consts::LN_2 + twice_atanh((mantissa - 1.0) * reciprocal(mantissa + 1.0))
}

/// `1 / sqrt(x)` to within two units in the last place.
#[inline(always)]
fn rsqrt(x: f32) -> f32 {
    let mut root = f32::from_bits(0x5f37_5a86_u32.wrapping_sub(x.to_bits() >> 1));
    for _ in 0..3 {
        root *= 1.5 - 0.5 * x * root * root;
    }
    root
}

/// What a norm multiplies a row by, given its sum of squares.
#[inline(always)]
pub fn norm_scale(squares: f32, width: usize, epsilon: f32) -> f32 {
    rsqrt(squares * reciprocal(width as f32) + epsilon)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    reciprocal(1.0 + exp(-x))
}

/// Comparisons let a NaN through.
#[inline(always)]
pub fn gate(curve: &Curve, gate: f32, value: f32) -> f32 {
    let Curve { slope, cubic, offset, limit, bare } = *curve;
    let lower = |x: f32| if x > limit { limit } else { x };
    let (gate, value) = (lower(gate), -lower(-lower(value)) + offset);
    flush(if bare { 1.0 } else { gate } * sigmoid(gate * (slope + cubic * gate * gate)) * value)
}

/// `cap * tanh(x / cap)`.
#[inline(always)]
pub fn soft_cap(x: f32, cap: f32) -> f32 {
    let e = exp(x * (-2.0 * reciprocal(cap)));
    flush((1.0 - e) * reciprocal(1.0 + e) * cap)
}

/// What one head adds to the score of the key at one position, for the query at another.
#[inline(always)]
pub fn by_distance(distances: &[f32], query: usize, key: usize) -> f32 {
    distances[(key + distances.len() / 2).saturating_sub(query).min(distances.len() - 1)]
}

/// How strongly a scan's head learns a token, and what its state decays by.
pub fn scan_factors(strength: f32, decay: f32, rate: f32, bias: f32) -> [f32; 2] {
    let x = decay + bias;
    let softplus = if x < 0.0 { 0.0 } else { x } + ln(1.0 + exp(-x.abs()));
    [flush(sigmoid(strength)), flush(exp(rate * softplus))]
}

/// Term `i` goes to lane `i % N`, and then the lanes are folded.
pub fn lane_sum<const N: usize>(terms: impl IntoIterator<Item = f32>) -> f32 {
    let mut lanes = [0.0; N];
    terms.into_iter().enumerate().for_each(|(i, term)| lanes[i % N] += term);
    fold_lanes(lanes, |a, b| a + b)
}

/// Combines the lanes by folding the upper half onto the lower until one is left.
#[inline(always)]
pub fn fold_lanes<const N: usize>(mut lanes: [f32; N], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in (0..N.ilog2()).rev().map(|level| 1 << level) {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// The larger of two numbers, in the form that is one instruction.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// A token's noise for one draw: uniform between 0 and 1, exclusive, and finest near 0, where the winners are.
#[inline(always)]
pub fn uniform(key: [u32; 2], token: TokenId) -> f32 {
    #[inline(always)]
    fn scramble(x: u32) -> u32 {
        let x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
        let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
        x ^ (x >> 16)
    }
    let bits = scramble(scramble(token.0 ^ key[0]).wrapping_add(key[1])) >> 1;
    ((bits as i32 as f32 + 0.5) * (1.0 / 2_147_483_648.0)).min(1.0 - f32::EPSILON)
}

/// Turns [`uniform`] noise into an exponential waiting time, which is never the smaller of the two.
fn waiting_time(uniform: f32) -> f32 {
    larger(uniform, if uniform < 0.25 { twice_atanh(uniform * reciprocal(2.0 - uniform)) } else { -ln(1.0 - uniform) })
}

/// A token's weight per waiting time. The greatest wins a draw, and does so with probability proportional to its weight.
/// The race needs no sort or running sum, so its result is the same in any order.
pub fn pace(weight: f32, uniform: f32) -> f32 {
    weight * reciprocal(waiting_time(uniform))
}

/// Top-p counts probability in whole units of this fraction, so that its sums are exact in any order.
pub const MASS_UNITS: f32 = 2_147_483_648.0;

/// The mass that top-p must reach, out of `total`.
pub fn mass_needed(top_p: f32, total: u32) -> u32 {
    ((top_p * total as f32) as u32).clamp(1, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relative_error(ours: f32, exact: f64) -> f64 {
        ((f64::from(ours) - exact) / exact).abs()
    }

    #[test]
    fn every_function_agrees_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100_000 {
            let x = random.f32() * 140.0 - 60.0;
            assert!(relative_error(exp(x), f64::from(x).exp()) < 2.4e-7, "exp({x})");
            assert!(relative_error(ln(exp(x)), f64::from(exp(x)).ln()) < 4e-7, "ln(exp({x}))");
            assert!(relative_error(rsqrt(exp(x)), f64::from(exp(x)).powf(-0.5)) < 2.4e-7, "rsqrt(exp({x}))");
            let u = (random.f32() * 0.999).powi(4).max(1e-10);
            assert!(relative_error(waiting_time(u), -f64::from(-u).ln_1p()) < 5e-7, "waiting_time({u})");
        }
        assert_eq!([exp(0.0), exp(-61.0), exp(f32::NEG_INFINITY), ln(1.0)], [1.0, 0.0, 0.0, 0.0]);
        assert!(exp(f32::NAN).is_nan());
    }
}
