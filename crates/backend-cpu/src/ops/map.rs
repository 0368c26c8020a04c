//! The elementwise expressions that fusion found no matrix product for.

use lockstep_core::{Map, arithmetic::flush, kv::hadamard};

use super::{Input, Machine, Output};
use crate::{math, simd::Simd};

pub fn run(machine: &mut Machine<impl Simd>, map: Map<Input<'_>>, output: Output<'_>) {
    let map = map.spelled_out(output.width);
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| match map {
            Map::Add(a, b) => zip(
                target,
                a.row(row),
                b.row(row),
                #[inline(always)]
                |a, b| flush(a + b),
            ),
            Map::Gate(..) => unreachable!("it was spelled out"),
            Map::Gated { activation, gates, values, shared } => {
                let (curve, gates, values) =
                    (activation.curve(), &gates.0.row(row)[gates.1..], &values.0.row(row)[values.1..]);
                match shared {
                    true => each(
                        target,
                        values,
                        #[inline(always)]
                        |value| math::gate(&curve, gates[0], value),
                    ),
                    false => zip(
                        target,
                        gates,
                        values,
                        #[inline(always)]
                        |gate, value| math::gate(&curve, gate, value),
                    ),
                }
            }
            Map::Join(a, b, parts) => {
                let sources = a.row(row).chunks(a.width / parts).zip(b.row(row).chunks(b.width / parts));
                for (target, (a, b)) in target.chunks_mut((a.width + b.width) / parts).zip(sources) {
                    target[..a.len()].copy_from_slice(a);
                    target[a.len()..].copy_from_slice(b);
                }
            }
            Map::Scale(input, factor) => each(
                target,
                input.row(row),
                #[inline(always)]
                |x| flush(x * factor),
            ),
            Map::SoftCap(input, cap) => each(
                target,
                input.row(row),
                #[inline(always)]
                |x| math::soft_cap(x, cap),
            ),
            Map::Hadamard(input) => {
                for (target, &group) in target.as_chunks_mut().0.iter_mut().zip(input.row(row).as_chunks().0) {
                    *target = hadamard(group).map(flush);
                }
            }
        },
    );
}

#[inline(always)]
fn each(target: &mut [f32], source: &[f32], expression: impl Fn(f32) -> f32) {
    for (target, &x) in target.iter_mut().zip(source) {
        *target = expression(x);
    }
}

#[inline(always)]
fn zip(target: &mut [f32], a: &[f32], b: &[f32], expression: impl Fn(f32, f32) -> f32) {
    for ((target, &a), &b) in target.iter_mut().zip(a).zip(b) {
        *target = expression(a, b);
    }
}
