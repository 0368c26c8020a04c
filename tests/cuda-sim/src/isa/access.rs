//! Loads, stores, atomics and `cp.async`.

use super::{
    Action,
    decoder::{Decoder, Kind::*, Type},
    integer::{extend, ones},
    step, unknown,
};
use crate::{
    error::Result,
    machine::{Data, LANES, Register, each, window},
    ptx::Space,
};

pub fn decode(d: &mut Decoder) -> Result<Action> {
    d.ignore_hints();
    match d.opcode {
        "ld" => load(d),
        "st" => store(d),
        "cp" => copy(d),
        "cvta" => {
            d.require(&["u64"])?;
            let window = window(d.space());
            let shift = if d.take("to") { window.wrapping_neg() } else { window };
            d.unary(move |address: u64| address.wrapping_add(shift))
        }
        _ => atomic(d),
    }
}

/// The type of an access's elements, and its size in bytes.
fn shape(d: &mut Decoder, registers: &[Register]) -> Result<(Type, usize)> {
    let count = d.choose(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    let element = d.data_type()?;
    let size = count * (element.1 as usize / 8);
    if registers.len() == count && (1..=16).contains(&size) { Ok((element, size)) } else { Err(unknown()) }
}

/// One element of a lane's data, extended to 64 bits.
#[inline(always)]
fn element(words: &[u32; 4], index: usize, Type(kind, bits): Type) -> u64 {
    let start = index * bits as usize;
    let half = u64::from(words[start / 64 % 2 * 2 + 1]) << 32 | u64::from(words[start / 64 % 2 * 2]);
    extend(half >> (start % 64), bits, kind == Signed)
}

fn load(d: &mut Decoder) -> Result<Action> {
    let (space, registers, address) = (d.space(), d.destinations()?, d.address()?);
    let (data_type, size) = shape(d, &registers)?;
    let parameter = address.parameter.filter(|at| space == Space::Parameter && at % size as u64 == 0);
    Ok(Action::Step(step!(|warp, mask| {
        if let Some(bytes) = parameter.and_then(|at| warp.parameters().get(at as usize..)?.get(..size)) {
            let mut words = [0; 4];
            bytemuck::bytes_of_mut(&mut words)[..size].copy_from_slice(bytes);
            for (index, &register) in registers.iter().enumerate() {
                warp.registers.write(register, mask, [element(&words, index, data_type); LANES]);
            }
            return Ok(());
        }
        let mut data = Data::default();
        warp.load(space, &address.read(&warp.registers), mask, size, &mut data)?;
        for (index, &register) in registers.iter().enumerate() {
            if data_type.1 == 32 && !register.is_wide() {
                warp.registers.write(register, mask, each(|lane| data[lane][index % 4]));
            } else {
                warp.registers.write(register, mask, each(|lane| element(&data[lane], index, data_type)));
            }
        }
        Ok(())
    })))
}

fn store(d: &mut Decoder) -> Result<Action> {
    let (space, address, registers) = (d.space(), d.address()?, d.sources()?);
    let (Type(_, bits), size) = shape(d, &registers)?;
    Ok(Action::Step(step!(|warp, mask| {
        let mut data = Data::default();
        for (index, &register) in registers.iter().enumerate() {
            let (values, start) = (warp.registers.read::<u64>(register), index * bits as usize);
            for (words, value) in data.iter_mut().zip(values) {
                words[start / 32 % 4] |= ((value & ones(bits)) << (start % 32)) as u32;
                if bits == 64 {
                    words[(start / 32 + 1) % 4] = (value >> 32) as u32;
                }
            }
        }
        warp.store(space, &address.read(&warp.registers), mask, size, &data)
    })))
}

fn atomic(d: &mut Decoder) -> Result<Action> {
    let (space, Type(kind, 32)) = (d.space(), d.data_type()?) else { return Err(unknown()) };
    let names = ["add", "min", "max", "and", "or", "xor", "exch", "inc", "cas"];
    let name = d.choose(&names.map(|name| (name, name))).ok_or_else(unknown)?;
    let change: fn(u32, u32, u32) -> u32 = match (name, kind) {
        ("add", Float) => |old, b, _| (f32::from_bits(old) + f32::from_bits(b)).to_bits(),
        (_, Float) => return Err(unknown()),
        ("add", _) => |old, b, _| old.wrapping_add(b),
        ("min", Signed) => |old, b, _| (old as i32).min(b as i32) as u32,
        ("max", Signed) => |old, b, _| (old as i32).max(b as i32) as u32,
        ("min", _) => |old, b, _| old.min(b),
        ("max", _) => |old, b, _| old.max(b),
        ("and", _) => |old, b, _| old & b,
        ("or", _) => |old, b, _| old | b,
        ("xor", _) => |old, b, _| old ^ b,
        ("exch", _) => |_, b, _| b,
        ("inc", _) => |old, b, _| if old >= b { 0 } else { old + 1 },
        _ => |old, b, c| if old == b { c } else { old },
    };
    let result = if d.opcode == "atom" { d.destination()? } else { Register::SINK };
    let (address, b) = (d.address()?, d.source()?);
    let c = if name == "cas" { d.source()? } else { Register::ZERO };
    Ok(Action::Step(Box::new(move |warp, mask| {
        let (b, c, mut old) = (warp.registers.read(b), warp.registers.read(c), Data::default());
        let change = |lane: usize, old| change(old, b[lane], c[lane]);
        warp.update(space, &address.read(&warp.registers), mask, &change, &mut old)?;
        warp.registers.write(result, mask, each(|lane| old[lane][0]));
        Ok(())
    })))
}

fn copy(d: &mut Decoder) -> Result<Action> {
    d.require(&["async"])?;
    Ok(Action::Step(if d.take("commit_group") {
        step!(|warp, mask| {
            warp.copies.commit(mask);
            Ok(())
        })
    } else if d.take("wait_group") {
        let newest = d.number()? as u32;
        Box::new(move |warp, mask| warp.wait_for_copies(mask, newest))
    } else if d.take("wait_all") {
        Box::new(|warp, mask| {
            warp.copies.commit(mask);
            warp.wait_for_copies(mask, 0)
        })
    } else {
        let (Space::Shared, Space::Global) = (d.space(), d.space()) else { return Err(unknown()) };
        let (to, from, size @ (4 | 8 | 16)) = (d.address()?, d.address()?, d.number()?) else { return Err(unknown()) };
        let read = d.optional_count(size)?;
        step!(|warp, mask| {
            let registers = &warp.registers;
            warp.start_copy(to.read(registers), &from.read(registers), mask, size as usize, &registers.read(read))
        })
    }))
}
