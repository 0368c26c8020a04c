//! `ldmatrix` and `mma`.
//!
//! Both see a register as an 8×8 tile of 16-bit numbers: lane `l` holds row `l / 4`, columns `2 (l % 4)` and the next.
//! A's four registers are its tiles at (row, k) = (0, 0), (8, 0), (0, 8) and (8, 8). B's two are the transposes of its
//! tiles at k = 0 and 8. Of the sums, lane `l` holds those two columns of rows `l / 4` and `l / 4 + 8`. With bytes, a
//! tile is 8×16 and a lane holds four columns, so the same registers reach twice as deep.

use super::{
    Action, Members,
    convert::widen,
    decoder::{Decoder, Kind, Type, exactly},
    float::NAN,
    step, unknown,
};
use crate::{
    error::Result,
    machine::{Data, LANES, Mask, Row, each},
    ptx::Space,
};

pub fn decode(d: &mut Decoder) -> Result<Action> {
    d.require(&["sync", "aligned"])?;
    match d.opcode {
        "mma" => {
            if d.take("s32") {
                multiply_bytes(d)
            } else {
                multiply(d)
            }
        }
        _ => load(d),
    }
}

/// Lane `8 t + r` gives the address of row `r` of tile `t`.
fn load(d: &mut Decoder) -> Result<Action> {
    d.require(&["m8n8", "b16"])?;
    let (count, transpose) = (d.choose(&[("x1", 1), ("x2", 2), ("x4", 4)]), d.take("trans"));
    let (space, tiles, address) = (d.space(), d.destinations()?, d.address()?);
    if count != Some(tiles.len()) || !matches!(space, Space::Shared | Space::Generic) {
        return Err(unknown());
    }
    let step = step!(|warp, mask| {
        let mut data = Data::default();
        warp.load(space, &address.read(&warp.registers), Mask::MAX >> (LANES - 8 * tiles.len()), 16, &mut data)?;
        for (&tile, rows) in tiles.iter().zip(bytemuck::cast_ref::<_, [Row; 4]>(&data)) {
            let numbers: &[[u16; 8]; 8] = bytemuck::cast_ref(rows);
            let column = |lane: usize, half: usize| u32::from(numbers[lane % 4 * 2 + half][lane / 4]) << (16 * half);
            let values = if transpose { each(|lane| column(lane, 0) | column(lane, 1)) } else { *rows };
            warp.registers.write(tile, mask, values);
        }
        Ok(())
    });
    Ok(Action::Collective(Members::All, step))
}

/// The products are exact. They are added to the old sum in f64, in order of k, and the total is truncated once.
fn multiply(d: &mut Decoder) -> Result<Action> {
    d.require(&["m16n8k16", "row", "col", "f32", "f32"])?;
    let (inputs @ Type(kind @ (Kind::Float | Kind::Bfloat), 16), other) = (d.data_type()?, d.data_type()?) else {
        return Err(unknown());
    };
    if inputs != other {
        return Err(unknown());
    }
    let (results, a) = (exactly::<4>(d.destinations()?)?, exactly::<4>(d.sources()?)?);
    let (b, c) = (exactly::<2>(d.sources()?)?, exactly::<4>(d.sources()?)?);
    let step = step!(|warp, mask| {
        let registers = &mut warp.registers;
        // Indexed by k, then by column.
        let mut right = [[0.0; 8]; 16];
        for (half, &register) in b.iter().enumerate() {
            let tile = tile(registers.read(register), kind);
            for k in 0..8 {
                right[8 * half + k] = std::array::from_fn(|column| tile[column][k]);
            }
        }
        let mut totals = [[[0.0; 2]; LANES]; 2];
        for (half, totals) in totals.iter_mut().enumerate() {
            let left = [tile(registers.read(a[half]), kind), tile(registers.read(a[half + 2]), kind)];
            let (even, odd) = (registers.read::<f32>(c[2 * half]), registers.read::<f32>(c[2 * half + 1]));
            let mut sums: [[f64; 8]; 8] = bytemuck::cast(each(|lane| [f64::from(even[lane]), f64::from(odd[lane])]));
            for (row, sums) in sums.iter_mut().enumerate() {
                for (k, right) in right.iter().enumerate() {
                    let left = left[k / 8][row][k % 8];
                    for column in 0..8 {
                        sums[column] += left * right[column];
                    }
                }
            }
            *totals = bytemuck::cast(sums);
        }
        for (index, &result) in results.iter().enumerate() {
            registers.write(result, mask, each(|lane| truncate(totals[index / 2][lane][index % 2])));
        }
        if let Some(counters) = &mut warp.counters {
            counters.mma += 1;
        }
        Ok(())
    });
    Ok(Action::Collective(Members::All, step))
}

/// Sums wrap, as they do without `satfinite`.
fn multiply_bytes(d: &mut Decoder) -> Result<Action> {
    let depth = d.choose(&[("m16n8k16", 1), ("m16n8k32", 2)]).ok_or_else(unknown)?;
    d.require(&["row", "col", "s8", "s8", "s32"])?;
    let (results, a, b, c) =
        (exactly::<4>(d.destinations()?)?, d.sources()?, d.sources()?, exactly::<4>(d.sources()?)?);
    if (a.len(), b.len()) != (2 * depth, depth) {
        return Err(unknown());
    }
    let step = step!(|warp, mask| {
        let registers = &mut warp.registers;
        let mut sums = c.map(|register| registers.read::<i32>(register));
        for (index, &left) in a.iter().enumerate() {
            let tile = |register| -> [[i8; 16]; 8] { bytemuck::cast(registers.read::<u32>(register)) };
            let (left, right) = (tile(left), tile(b[index / 2]));
            for (row, left) in left.iter().enumerate() {
                for (column, right) in right.iter().enumerate() {
                    let product: i32 = left.iter().zip(right).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
                    let sum = &mut sums[index % 2 * 2 + column % 2][4 * row + column / 2];
                    *sum = sum.wrapping_add(product);
                }
            }
        }
        results.iter().zip(sums).for_each(|(&result, sums)| registers.write(result, mask, sums));
        if let Some(counters) = &mut warp.counters {
            counters.mma += 1;
        }
        Ok(())
    });
    Ok(Action::Collective(Members::All, step))
}

#[inline(always)]
fn tile(register: Row, kind: Kind) -> [[f64; 8]; 8] {
    let numbers: [u16; 64] = bytemuck::cast(register);
    let mut values = [0.0; 64];
    for (value, number) in values.iter_mut().zip(numbers) {
        *value = f64::from(widen(number, kind));
    }
    bytemuck::cast(values)
}

/// Rounds towards zero, except that an overflow is infinite.
#[inline(always)]
fn truncate(sum: f64) -> f32 {
    let nearest = sum as f32;
    let too_far = (f64::from(nearest).abs() > sum.abs()) & nearest.is_finite();
    if nearest.is_nan() { NAN } else { f32::from_bits(nearest.to_bits() - u32::from(too_far)) }
}
