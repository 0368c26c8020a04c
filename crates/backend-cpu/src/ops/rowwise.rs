//! The ops that make each row from one row: embedding, selection, normalisation and the trace.

use lockstep_core::{
    PAGE_TOKENS, StateKind, Step, TokenId,
    arithmetic::{HEAD_LANES, flush, reciprocal, round_kept},
    quant::{BLOCK_TERMS, Quant},
};

use super::{Input, Machine, Output, reduce, rope::Place, sum};
use crate::{
    cache::Cache,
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

pub fn merge(machine: &mut Machine<impl Simd>, input: Input<'_>, output: Output<'_>) {
    let merged = Input { width: output.width, ..input };
    machine.fill_rows(output, |row, target| target.copy_from_slice(merged.row(row)));
}

pub fn given(
    machine: &mut Machine<impl Simd>,
    step: &Step,
    first: usize,
    otherwise: Option<Input<'_>>,
    output: Output<'_>,
) {
    let rows: Vec<_> =
        step.spans.iter().flat_map(|span| (span.start.index()..span.end()).map(|at| span.row(at))).collect();
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| match rows[row].map(|given| &given[first..]).or(otherwise.map(|input| input.row(row))) {
            Some(source) => target.iter_mut().zip(source).for_each(|(target, &x)| *target = flush(x)),
            None => target.fill(0.0),
        },
    );
}

pub fn keep(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    places: &[Place],
    cache: &mut Cache,
    output: Output<'_>,
) {
    for (row, place) in places.iter().enumerate() {
        cache
            .trace_mut(place.page, place.position)
            .iter_mut()
            .zip(input.row(row))
            .for_each(|(kept, &x)| *kept = round_kept(x));
    }
    machine.fill_rows(output, |row, target| target.copy_from_slice(input.row(row)));
}

pub fn recall(step: &Step, cache: &mut Cache, output: Output<'_>) {
    let tokens = step.spans.iter().flat_map(|span| (span.start.index()..span.end()).map(move |at| (span, at)));
    for (row, (span, position)) in tokens.enumerate() {
        // SAFETY: there is no other thread.
        let target = unsafe { output.columns(row, 0, output.width) };
        target.fill(0.0);
        if let Some(before) = position.checked_sub(1) {
            let kept = cache.trace_mut(cache.pages.table(StateKind::Full, span)[before / PAGE_TOKENS], before);
            target.iter_mut().zip(kept).for_each(|(x, &mut bits)| *x = f32::from_bits(u32::from(bits) << 16));
        }
    }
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

pub fn layer_norm(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    [gain, shift]: [&[f32]; 2],
    epsilon: f32,
    output: Output<'_>,
) {
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| {
            let source = input.row(row);
            let mean = sum(source, |x| x) * reciprocal(source.len() as f32);
            let scale = math::norm_scale(sum(source, |x| (x - mean) * (x - mean)), source.len(), epsilon);
            for (((target, x), gain), shift) in target.iter_mut().zip(source).zip(gain).zip(shift) {
                *target = flush((x - mean) * scale * gain + shift);
            }
        },
    );
}

pub fn head_norm(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    gain: &[f32],
    width: usize,
    epsilon: f32,
    output: Output<'_>,
) {
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| {
            target.copy_from_slice(input.row(row));
            for (head, gain) in target.chunks_mut(width).zip(gain.chunks(width)) {
                let scale = math::norm_scale(reduce::<HEAD_LANES>(head, 0.0, |x| x * x, |a, b| a + b), width, epsilon);
                head.iter_mut().zip(gain).for_each(|(x, gain)| *x = flush(*x * scale * gain));
            }
        },
    );
}
