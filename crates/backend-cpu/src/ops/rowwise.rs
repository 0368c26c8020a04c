//! The ops that make each row from one row: embedding, selection, normalisation and maps.

use lockstep_core::{
    TokenId,
    arithmetic::flush,
    kv::hadamard,
    quant::{BLOCK_TERMS, Quant},
};

use super::{Input, Machine, Output, sum};
use crate::{
    math::{self, LANES},
    simd::{Number, Simd},
    weights::{Packed, Weights},
};

/// Reads each token's lane out of its panel, so that a tied head needs no second copy of the table.
pub fn embed<N: Number>(
    machine: &mut Machine<impl Simd>,
    weights: &Weights,
    table: &Packed,
    tokens: &[TokenId],
    output: Output<'_>,
) {
    let vectors = weights.vectors::<N>(table);
    machine.fill_rows(output, |row, target| {
        let (panel, slot) = (tokens[row].index() / LANES, N::slot(tokens[row].index() % LANES));
        for (target, vector) in target.iter_mut().zip(&vectors[panel * table.panel_length()..]) {
            *target = vector[slot].widen();
        }
    });
}

pub fn embed_quantised(
    machine: &mut Machine<impl Simd>,
    weights: &Weights,
    table: &Packed,
    tokens: &[TokenId],
    output: Output<'_>,
    quant: Quant,
) {
    let scheme = quant.scheme();
    machine.fill_rows(output, |row, target| {
        let (panel, lane) = (tokens[row].index() / LANES, tokens[row].index() % LANES);
        let panel = &weights.words(table)[panel * table.panel_length()..];
        let (codes, scales) = panel.split_at(table.depth / BLOCK_TERMS * scheme.bits);
        for (block, target) in target.as_chunks_mut().0.iter_mut().enumerate() {
            *target = scheme.decode(&scheme.unpack(block, |word| codes[word][lane], |word| scales[word][lane]));
        }
    });
}

pub fn select(machine: &mut Machine<impl Simd>, input: Input<'_>, rows: &[usize], output: Output<'_>) {
    machine.fill_rows(output, |row, target| target.copy_from_slice(input.row(rows[row])));
}

pub fn norm(machine: &mut Machine<impl Simd>, input: Input<'_>, gain: &[f32], epsilon: f32, output: Output<'_>) {
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| {
            let source = input.row(row);
            let scale = math::norm_scale(sum(source, |x| x * x), source.len(), epsilon);
            for ((target, x), gain) in target.iter_mut().zip(source).zip(gain) {
                *target = flush(x * scale * gain);
            }
        },
    );
}

pub fn add(machine: &mut Machine<impl Simd>, a: Input<'_>, b: Input<'_>, output: Output<'_>) {
    machine.fill_rows(output, |row, target| {
        target.iter_mut().zip(a.row(row).iter().zip(b.row(row))).for_each(|(target, (a, b))| *target = flush(a + b));
    });
}

pub fn join(machine: &mut Machine<impl Simd>, a: Input<'_>, b: Input<'_>, output: Output<'_>) {
    machine.fill_rows(output, |row, target| {
        target[..a.width].copy_from_slice(a.row(row));
        target[a.width..].copy_from_slice(b.row(row));
    });
}

pub fn rotate_groups(machine: &mut Machine<impl Simd>, input: Input<'_>, output: Output<'_>) {
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| {
            for (target, &group) in target.as_chunks_mut().0.iter_mut().zip(input.row(row).as_chunks().0) {
                *target = hadamard(group).map(flush);
            }
        },
    );
}

pub fn silu_gate(machine: &mut Machine<impl Simd>, input: Input<'_>, output: Output<'_>) {
    machine.fill_rows(output, |row, target| {
        let (gates, values) = input.row(row).split_at(target.len());
        target.iter_mut().zip(gates.iter().zip(values)).for_each(|(target, (&a, &b))| *target = math::silu_gate(a, b));
    });
}
