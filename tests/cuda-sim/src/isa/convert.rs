//! `cvt`, between integers and the 32- and 16-bit floats.

use half::{bf16, f16};

use super::{
    Action,
    decoder::{Decoder, Kind, Kind::*, Type},
    float::{Edges, Rounding},
    integer::{extend, ones},
    unknown,
};
use crate::error::Result;

const HALF_NAN: u16 = 0x7fff;
const TO_INTEGER: [(&str, Rounding); 4] =
    [("rni", Rounding::Nearest), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];

pub fn decode(d: &mut Decoder) -> Result<Action> {
    let edges = Edges::take(d);
    let rounding = d.choose(&Rounding::NAMES).unwrap_or(Rounding::Nearest);
    if let Some(kind) = d.choose(&[("f16x2", Float), ("bf16x2", Bfloat)]) {
        d.require(&["f32"])?;
        let half = move |x: f32| u32::from(narrow(x, kind, rounding));
        return d.binary(move |high, low| half(high) << 16 | half(low));
    }
    let integral = d.choose(&TO_INTEGER);
    let (to, from) = (d.data_type()?, d.data_type()?);
    let float = move |bits: u32| {
        let x = edges.input(if from.1 == 32 { f32::from_bits(bits) } else { widen(bits as u16, from.0) });
        match integral {
            None => x,
            Some(Rounding::Nearest) => x.round_ties_even(),
            Some(Rounding::Zero) => x.trunc(),
            Some(Rounding::Down) => x.floor(),
            Some(Rounding::Up) => x.ceil(),
        }
    };
    let integer = move |bits| match extend(bits, from.1, from.0 == Signed) {
        value if from.0 == Signed => i128::from(value as i64),
        value => i128::from(value),
    };
    match (to, from) {
        (Type(Float, 8 | 64), _) | (_, Type(Float, 8 | 64)) => Err(unknown()),
        (Type(Unsigned | Signed, _), Type(Unsigned | Signed, _)) if edges.saturate => {
            d.unary(move |a| clamp(integer(a), to))
        }
        (Type(Unsigned | Signed, _), Type(Unsigned | Signed, _)) => {
            d.unary(move |a| extend(extend(a, from.1, from.0 == Signed), to.1, to.0 == Signed))
        }
        (Type(Unsigned | Signed, _), _) => d.unary(move |a| match float(a) {
            x if x.is_nan() && to.1 == 64 => 1 << 63,
            x => clamp(x as i128, to),
        }),
        (Type(Float, 32), Type(Unsigned | Signed, _)) => d.unary(move |a| {
            let nearest = integer(a) as f32;
            edges.result(rounding.round(nearest.into(), (integer(a) - nearest as i128) as f64))
        }),
        (Type(Float, 32), _) => d.unary(move |a| edges.result(float(a))),
        (_, Type(Unsigned | Signed, ..=16)) => d.unary(move |a| narrow(integer(a) as f32, to.0, rounding)),
        // Every integer that f16 can hold is exact as an f32.
        (Type(Float, _), Type(Unsigned | Signed, _)) => d.unary(move |a| narrow(integer(a) as f32, Float, rounding)),
        (_, Type(Float | Bfloat, _)) => d.unary(move |a| narrow(edges.result(float(a)), to.0, rounding)),
        _ => Err(unknown()),
    }
}

fn clamp(value: i128, Type(kind, bits): Type) -> u64 {
    let largest = i128::from(ones(bits - u32::from(kind == Signed)));
    value.clamp(if kind == Signed { !largest } else { 0 }, largest) as u64
}

/// An f16 or a bf16 as an f32, in a form that vectorises.
#[inline(always)]
pub fn widen(bits: u16, kind: Kind) -> f32 {
    let bits = u32::from(bits);
    if kind == Bfloat {
        return f32::from_bits(bits << 16);
    }
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let normal = (magnitude << 13) + (rebias << 23);
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { normal })
}

fn narrow(x: f32, kind: Kind, rounding: Rounding) -> u16 {
    if x.is_nan() {
        return HALF_NAN;
    }
    let nearest = if kind == Bfloat { bf16::from_f32(x).to_bits() } else { f16::from_f32(x).to_bits() };
    if rounding == Rounding::Nearest {
        return nearest;
    }
    let remainder = f64::from(x) - f64::from(widen(nearest, kind));
    nearest.wrapping_add_signed(rounding.correction(x.is_sign_negative(), remainder) as i16)
}
