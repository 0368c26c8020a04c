//! Single-precision arithmetic. The `.approx` instructions give the host's results, which are closer than a GPU's.

use super::{Action, decoder::Decoder, unknown};
use crate::error::Result;

/// The one NaN that NVIDIA's arithmetic produces.
pub const NAN: f32 = f32::from_bits(0x7fff_ffff);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub const NAMES: [(&str, Rounding); 4] =
        [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

    /// Given the nearest float to an exact value, and a number with the sign of the exact value less that float,
    /// returns what to add to the float's bits to round this way.
    pub fn correction(self, negative: bool, remainder: f64) -> i32 {
        let outwards = match self {
            Rounding::Nearest => return 0,
            Rounding::Zero => false,
            Rounding::Down => negative,
            Rounding::Up => !negative,
        };
        let beyond = if negative { -remainder } else { remainder };
        if outwards { i32::from(beyond > 0.0) } else { -i32::from(beyond < 0.0) }
    }

    /// Rounds `value + error`, where `error` is too small to change `value`.
    pub fn round(self, value: f64, error: f64) -> f32 {
        let nearest = value as f32;
        let remainder = value - f64::from(nearest) + error;
        f32::from_bits(nearest.to_bits().wrapping_add_signed(self.correction(value.is_sign_negative(), remainder)))
    }

    fn fused_multiply_add(self, a: f32, b: f32, c: f32) -> f32 {
        let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
        // Rounding down is the one mode in which opposites add up to -0.
        let sum = if self == Rounding::Down { -(-product - c) } else { product + c };
        let part = sum - product;
        self.round(sum, (product - (sum - part)) + (c - part))
    }
}

/// What `.ftz` and `.sat` do to an instruction's inputs and result.
#[derive(Clone, Copy)]
pub struct Edges {
    flush: bool,
    pub saturate: bool,
}

impl Edges {
    pub fn take(d: &mut Decoder) -> Edges {
        Edges { flush: d.take("ftz"), saturate: d.take("sat") }
    }

    #[inline(always)]
    pub fn input(self, x: f32) -> f32 {
        if self.flush & (x.abs() < f32::MIN_POSITIVE) { 0f32.copysign(x) } else { x }
    }

    #[inline(always)]
    pub fn result(self, x: f32) -> f32 {
        let clamped = if x > 0.0 { x.min(1.0) } else { 0.0 };
        let x = if self.saturate { clamped } else { x };
        if x.is_nan() { NAN } else { self.input(x) }
    }
}

pub fn decode(d: &mut Decoder) -> Result<Action> {
    let edges = Edges::take(d);
    macro_rules! apply {
        ($arity:ident, |$($x:ident),*| $value:expr) => {
            d.$arity(#[inline(always)] move |$($x: f32),*| {
                $(let $x = edges.input($x);)*
                edges.result($value)
            })
        };
    }
    let rounding = d.choose(&Rounding::NAMES).unwrap_or(Rounding::Nearest);
    if rounding != Rounding::Nearest {
        let zero = if rounding == Rounding::Down { 0.0 } else { -0.0 };
        return match d.opcode {
            "add" => apply!(binary, |a, b| rounding.fused_multiply_add(a, 1.0, b)),
            "sub" => apply!(binary, |a, b| rounding.fused_multiply_add(a, 1.0, -b)),
            "mul" => apply!(binary, |a, b| rounding.fused_multiply_add(a, b, zero)),
            "fma" | "mad" => apply!(ternary, |a, b, c| rounding.fused_multiply_add(a, b, c)),
            _ => Err(unknown()),
        };
    }
    let approximate = d.take("approx");
    match d.opcode {
        "add" => apply!(binary, |a, b| a + b),
        "sub" => apply!(binary, |a, b| a - b),
        "mul" => apply!(binary, |a, b| a * b),
        "fma" | "mad" => apply!(ternary, |a, b, c| a.mul_add(b, c)),
        // It multiplies by a reciprocal, which vanishes for the largest divisors.
        "div" if approximate => {
            apply!(binary, |a, b| a * if b.abs() > 1.0 / f32::MIN_POSITIVE { 0.0 / b } else { 1.0 / b })
        }
        "div" => {
            d.take("full");
            apply!(binary, |a, b| a / b)
        }
        "min" | "max" => {
            let (largest, keep_nan) = (d.opcode == "max", d.take("NaN"));
            apply!(binary, |a, b| extreme(a, b, largest, keep_nan))
        }
        "neg" => apply!(unary, |a| -a),
        "abs" => apply!(unary, |a| a.abs()),
        "copysign" => d.binary(|sign: f32, magnitude: f32| magnitude.copysign(sign)),
        "rcp" => apply!(unary, |a| a.recip()),
        "sqrt" => apply!(unary, |a| a.sqrt()),
        "rsqrt" => apply!(unary, |a| f64::from(a).sqrt().recip() as f32),
        "ex2" => apply!(unary, |a| a.exp2()),
        "lg2" => apply!(unary, |a| a.log2()),
        "sin" => apply!(unary, |a| a.sin()),
        "cos" => apply!(unary, |a| a.cos()),
        "tanh" => apply!(unary, |a| a.tanh()),
        _ => Err(unknown()),
    }
}

/// `min` or `max`, for which -0 is less than +0.
#[inline(always)]
fn extreme(a: f32, b: f32, largest: bool, keep_nan: bool) -> f32 {
    let first = if a.is_nan() | b.is_nan() { a.is_nan() == keep_nan } else { a.total_cmp(&b).is_gt() == largest };
    if first { a } else { b }
}
