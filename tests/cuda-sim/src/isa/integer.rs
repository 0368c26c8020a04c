//! Integer arithmetic, shifts and bit fields.

use super::{
    Action,
    decoder::{Decoder, Kind::*, Type, lanewise},
    unknown,
};
use crate::error::Result;

#[derive(Clone, Copy)]
enum Product {
    Low,
    High,
    Wide,
}

/// What every integer type has. `$wide` holds a whole product, and `$result` is the part that `.wide` writes.
macro_rules! arithmetic {
    ($d:ident, $t:ty, $wide:ty, $result:ty) => {{
        let product = |a: $t, b: $t| a as $wide * b as $wide;
        let part = $d.choose(&[("lo", Product::Low), ("hi", Product::High), ("wide", Product::Wide)]);
        match ($d.opcode, part) {
            ("add", None) => $d.binary(<$t>::wrapping_add),
            ("sub", None) => $d.binary(<$t>::wrapping_sub),
            ("neg", None) => $d.unary(<$t>::wrapping_neg),
            ("abs", None) => $d.unary(|a: $t| a.max(a.wrapping_neg())),
            ("min", None) => $d.binary(<$t>::min),
            ("max", None) => $d.binary(<$t>::max),
            // PTX leaves division by zero unspecified.
            ("div", None) => $d.binary(|a: $t, b: $t| if b == 0 { !0 } else { a.wrapping_div(b) }),
            ("rem", None) => $d.binary(|a: $t, b: $t| if b == 0 { !0 } else { a.wrapping_rem(b) }),
            ("shl", None) => $d.binary(<$t>::unbounded_shl),
            ("shr", None) => $d.binary(<$t>::unbounded_shr),
            ("mul", Some(Product::Low)) => $d.binary(<$t>::wrapping_mul),
            ("mul", Some(Product::High)) => $d.binary(move |a, b| (product(a, b) >> <$t>::BITS) as $t),
            ("mul", Some(Product::Wide)) => $d.binary(move |a, b| product(a, b) as $result),
            ("mad", Some(Product::Low)) => $d.ternary(|a: $t, b, c| a.wrapping_mul(b).wrapping_add(c)),
            ("mad", Some(Product::High)) => {
                $d.ternary(move |a, b, c| ((product(a, b) >> <$t>::BITS) as $t).wrapping_add(c))
            }
            ("mad", Some(Product::Wide)) => $d.ternary(move |a, b, c| (product(a, b) as $result).wrapping_add(c)),
            _ => Err(unknown()),
        }
    }};
}

pub fn decode(d: &mut Decoder) -> Result<Action> {
    match (d.opcode, d.data_type()?) {
        ("bfe", Type(kind @ (Unsigned | Signed), bits @ (32 | 64))) => {
            d.ternary(move |a, start, length| extract(a, start, length, bits, kind == Signed))
        }
        ("bfi", Type(Unsigned, 32 | 64)) => {
            Ok(lanewise(d.destination()?, [d.source()?, d.source()?, d.source()?, d.source()?], insert))
        }
        ("prmt", Type(Unsigned, 32)) => d.ternary(permute),
        ("shf", Type(Unsigned, 32)) => funnel_shift(d),
        ("popc", Type(Unsigned, 32)) => d.unary(u32::count_ones),
        ("popc", Type(Unsigned, 64)) => d.unary(u64::count_ones),
        ("clz", Type(Unsigned, 32)) => d.unary(u32::leading_zeros),
        ("clz", Type(Unsigned, 64)) => d.unary(u64::leading_zeros),
        ("brev", Type(Unsigned, 32)) => d.unary(u32::reverse_bits),
        ("brev", Type(Unsigned, 64)) => d.unary(u64::reverse_bits),
        ("bfind", Type(Unsigned, bits @ (32 | 64))) => {
            let flip = if d.take("shiftamt") { bits - 1 } else { 0 };
            d.unary(move |a: u64| (a & ones(bits)).checked_ilog2().map_or(u32::MAX, |highest| highest ^ flip))
        }
        (_, Type(Unsigned, 16)) => arithmetic!(d, u16, u32, u32),
        (_, Type(Signed, 16)) => arithmetic!(d, i16, i32, i32),
        (_, Type(Unsigned, 32)) => arithmetic!(d, u32, u64, u64),
        (_, Type(Signed, 32)) => arithmetic!(d, i32, i64, i64),
        (_, Type(Unsigned, 64)) => arithmetic!(d, u64, u128, u64),
        (_, Type(Signed, 64)) => arithmetic!(d, i64, i128, i64),
        _ => Err(unknown()),
    }
}

#[inline(always)]
pub fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// The low bits of a value, extended with zeros or with their sign.
#[inline(always)]
pub fn extend(value: u64, bits: u32, signed: bool) -> u64 {
    let sign = u64::from(signed && bits > 0) << (bits.wrapping_sub(1) % 64);
    ((value & ones(bits)) ^ sign).wrapping_sub(sign)
}

#[inline(always)]
fn extract(value: u64, start: u32, length: u32, bits: u32, signed: bool) -> u64 {
    let value = extend(value, bits, signed);
    let field =
        if signed { (value as i64).unbounded_shr(start % 256) as u64 } else { value.unbounded_shr(start % 256) };
    extend(field, (length % 256).min(64), signed)
}

#[inline(always)]
fn insert(field: u64, into: u64, start: u32, length: u32) -> u64 {
    let place = ones(length % 256).unbounded_shl(start % 256);
    into & !place | field.unbounded_shl(start % 256) & place
}

#[inline(always)]
fn permute(low: u32, high: u32, selectors: u32) -> u32 {
    (0..4).fold(0, |result, place| {
        let selector = selectors >> (4 * place);
        let byte = (if selector & 4 == 0 { low } else { high }) >> (selector % 4 * 8) & 0xff;
        result | (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * place)
    })
}

fn funnel_shift(d: &mut Decoder) -> Result<Action> {
    let left = d.choose(&[("l", true), ("r", false)]).ok_or_else(unknown)?;
    let clamp = d.choose(&[("clamp", true), ("wrap", false)]).ok_or_else(unknown)?;
    d.ternary(move |low: u32, high: u32, by: u32| {
        let by = if clamp { by.min(32) } else { by % 32 };
        ((u64::from(high) << 32 | u64::from(low)) >> if left { 32 - by } else { by }) as u32
    })
}
