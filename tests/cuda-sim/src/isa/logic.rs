//! Moves, selections, comparisons and bitwise logic.

use super::{
    Action,
    decoder::{Decoder, Kind::*, Type, lanewise},
    float::Edges,
    integer::ones,
    step, unknown,
};
use crate::{
    error::Result,
    machine::{Lane, Register, each},
};

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

/// Each comparison, as the outcomes that make it true.
#[rustfmt::skip]
const COMPARISONS: [(&str, u32); 18] = [
    ("eq", EQUAL), ("ne", LESS | GREATER), ("lt", LESS), ("le", LESS | EQUAL), ("gt", GREATER), ("ge", GREATER | EQUAL),
    ("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL),
    ("equ", EQUAL | UNORDERED), ("neu", !EQUAL), ("ltu", LESS | UNORDERED), ("leu", !GREATER),
    ("gtu", GREATER | UNORDERED), ("geu", !LESS), ("num", !UNORDERED), ("nan", UNORDERED),
];

macro_rules! bitwise {
    ($d:ident, $t:ty) => {
        match $d.opcode {
            "and" => $d.binary(|a: $t, b: $t| a & b),
            "or" => $d.binary(|a: $t, b: $t| a | b),
            "xor" => $d.binary(|a: $t, b: $t| a ^ b),
            "not" => $d.unary(|a: $t| !a),
            "selp" => $d.ternary(|a: $t, b: $t, first: bool| if first { a } else { b }),
            _ => Err(unknown()),
        }
    };
}

pub fn decode(d: &mut Decoder) -> Result<Action> {
    match (d.opcode, d.data_type()?) {
        ("mov", Type(_, bits)) => pack(d, bits),
        ("setp", Type(Unsigned, 16)) => compare(d, |a: u16| a),
        ("setp", Type(Signed, 16)) => compare(d, |a: i16| a),
        ("setp", Type(Unsigned, 32)) => compare(d, |a: u32| a),
        ("setp", Type(Signed, 32)) => compare(d, |a: i32| a),
        ("setp", Type(Unsigned, 64)) => compare(d, |a: u64| a),
        ("setp", Type(Signed, 64)) => compare(d, |a: i64| a),
        ("setp", Type(Float, 32)) => {
            let edges = Edges::take(d);
            compare(d, move |a| edges.input(a))
        }
        ("lop3", Type(Unsigned, 32)) => {
            let (destination, a, b, c) = (d.destination()?, d.source()?, d.source()?, d.source()?);
            Ok(lanewise(destination, [a, b, c, d.source()?], look_up))
        }
        (_, Type(_, 64)) => bitwise!(d, u64),
        // Nothing reads the bits of a row above its register's width.
        _ => bitwise!(d, u32),
    }
}

/// `mov`, which may pack a vector into a register or unpack one.
fn pack(d: &mut Decoder, bits: u32) -> Result<Action> {
    match (&d.destinations()?[..], &d.sources()?[..]) {
        (&[to], &[from]) if bits == 64 => Ok(lanewise(to, [from; 4], |a: u64, _: u32, _: u32, _: u32| a)),
        (&[to], &[from]) => Ok(lanewise(to, [from; 4], |a: u32, _: u32, _: u32, _: u32| a)),
        (&[to], parts) if matches!(parts.len(), 2 | 4) => {
            let width = bits / parts.len() as u32;
            let parts = std::array::from_fn(|index| parts.get(index).copied().unwrap_or(Register::ZERO));
            let place = move |part: u32, index| (u64::from(part) & ones(width)).unbounded_shl(width * index);
            Ok(lanewise(to, parts, move |a, b, c, e| place(a, 0) | place(b, 1) | place(c, 2) | place(e, 3)))
        }
        (parts, &[from]) if matches!(parts.len(), 2 | 4) => {
            let (width, parts) = (bits as usize / parts.len(), parts.to_vec());
            Ok(Action::Step(step!(|warp, mask| {
                let whole = warp.registers.read::<u64>(from);
                for (index, &part) in parts.iter().enumerate() {
                    warp.registers.write(part, mask, each(|lane| (whole[lane] >> (width * index)) as u32));
                }
                Ok(())
            })))
        }
        _ => Err(unknown()),
    }
}

fn compare<T: Lane + PartialOrd>(d: &mut Decoder, input: impl Fn(T) -> T + Send + Sync + 'static) -> Result<Action> {
    let accepted = d.choose(&COMPARISONS).ok_or_else(unknown)?;
    // A truth table, indexed by twice the comparison's result plus the third operand.
    let combine = d.choose(&[("and", 0b1000u32), ("or", 0b1110), ("xor", 0b0110)]);
    let ([result, opposite], a, b) = (d.destination_pair()?, d.source()?, d.source()?);
    let third = combine.map(|table| d.predicate().map(|predicate| (table, predicate))).transpose()?;
    Ok(Action::Step(step!(|warp, mask| {
        let registers = &mut warp.registers;
        let (a, b) = (registers.read(a), registers.read(b));
        let holds = each(|lane| {
            let (a, b) = (input(a[lane]), input(b[lane]));
            let outcome = (u32::from(a < b) * LESS) | (u32::from(a == b) * EQUAL) | (u32::from(a > b) * GREATER);
            u32::from(accepted & if outcome == 0 { UNORDERED } else { outcome } != 0)
        });
        if third.is_none() && opposite == Register::SINK {
            registers.write(result, mask, holds);
            return Ok(());
        }
        let (table, third) = third.map_or((0b1100, 0), |(table, predicate)| (table, predicate.mask(registers)));
        for (register, flip) in [(result, 0), (opposite, 1)] {
            registers.write(register, mask, each(|lane| table >> (2 * (holds[lane] ^ flip) + (third >> lane & 1))));
        }
        Ok(())
    })))
}

/// `lop3`: each bit of the result is an entry of a truth table, indexed by 4a + 2b + c.
#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let spread = |bit: u32| (bit & 1).wrapping_neg();
    (0..8).fold(0, |result, index| {
        result | spread(table >> index) & !(a ^ spread(index >> 2)) & !(b ^ spread(index >> 1)) & !(c ^ spread(index))
    })
}
