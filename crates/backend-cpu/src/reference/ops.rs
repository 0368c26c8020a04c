//! The forward ops, for one row each.

use half::f16;
use lockstep_core::{
    Heads, KvFormat, Matrix,
    arithmetic::{
        BLOCK, CHUNK, LOWEST, ROW_LANES, SEGMENTS, SPLITS, flush, reciprocal, round_operand, segment_blocks,
        segment_chunks, splits_at,
    },
    kv::hadamard,
    quant::{Operands, Quant},
};

use crate::math::{self, LANES, exp, fold_lanes, larger};

/// What the cache holds for one token of one layer: all heads' keys, and their values.
pub struct KeyValue {
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
}

/// Term `i` goes to lane `i % N`, and then the lanes are folded.
pub fn lane_sum<const N: usize>(terms: impl IntoIterator<Item = f32>) -> f32 {
    let mut lanes = [0.0; N];
    terms.into_iter().enumerate().for_each(|(i, term)| lanes[i % N] += term);
    fold_lanes(lanes, |a, b| a + b)
}

fn sum_in_order(terms: impl IntoIterator<Item = f32>) -> f32 {
    terms.into_iter().fold(0.0, |sum, term| sum + term)
}

pub fn norm(row: &[f32], gain: &[f32], epsilon: f32) -> Vec<f32> {
    let scale = math::norm_scale(lane_sum::<ROW_LANES>(row.iter().map(|x| x * x)), row.len(), epsilon);
    row.iter().zip(gain).map(|(x, gain)| flush(x * scale * gain)).collect()
}

pub fn linear(row: &[f32], matrix: &[f32]) -> Vec<f32> {
    let depth = row.len();
    let product = |weights: &[f32]| {
        sum_in_order((0..SEGMENTS).map(|segment| {
            let chunks = segment_chunks(depth, segment);
            sum_in_order(
                (chunks.start * CHUNK..depth.min(chunks.end * CHUNK)).map(|k| round_operand(row[k]) * weights[k]),
            )
        }))
    };
    matrix.chunks(depth).map(product).collect()
}

pub fn linear_quantised(row: &[f32], matrix: &Matrix, quant: Quant) -> Vec<f32> {
    let (scheme, operands): (_, Vec<_>) = (quant.scheme(), row.as_chunks().0.iter().map(Operands::of).collect());
    let product = |output: usize| {
        let stored = matrix.row(output);
        let term = |(index, Operands { levels, scale }): (usize, &Operands)| {
            let (block, mut stepped, mut mins) = (quant.read(&stored, index), 0, 0);
            for (term, operand) in levels.map(i32::from).into_iter().enumerate() {
                let [step, min] = scheme.step_and_min(&block, term);
                stepped += step * scheme.level(block.codes[term]) * operand;
                mins += min * operand;
            }
            let [factor, min_factor] = scheme.factors(&block);
            let sum = stepped as f32 * factor;
            (if scheme.mins { sum + mins as f32 * min_factor } else { sum }) * scale
        };
        let terms: Vec<f32> = operands.iter().enumerate().map(term).collect();
        sum_in_order(terms.chunks(segment_blocks(terms.len())).map(|segment| sum_in_order(segment.iter().copied())))
    };
    (0..matrix.rows()).map(product).collect()
}

/// Ends a product.
pub fn add_bias(sums: &[f32], bias: Option<&[f32]>) -> Vec<f32> {
    sums.iter().enumerate().map(|(output, &sum)| flush(bias.map_or(sum, |bias| sum + bias[output]))).collect()
}

pub fn hadamard_map(row: &[f32]) -> Vec<f32> {
    rotate_groups(row).into_iter().map(flush).collect()
}

fn rotate_groups(row: &[f32]) -> Vec<f32> {
    row.as_chunks().0.iter().copied().flat_map(hadamard).collect()
}

pub fn add(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| flush(a + b)).collect()
}

pub fn silu_gate(row: &[f32]) -> Vec<f32> {
    let (gates, values) = row.split_at(row.len() / 2);
    gates.iter().zip(values).map(|(&gate, &value)| math::silu_gate(gate, value)).collect()
}

/// `angles` starts at the token's row of the rotary table. There are `gains` if the cache is quantised.
pub fn rope(
    row: &[f32],
    heads: &Heads,
    angles: &[f32],
    format: KvFormat,
    gains: Option<&[f32]>,
) -> (Vec<f32>, KeyValue) {
    let half = heads.key_width / 2;
    let rotated = |column: usize| {
        let (cosine, sine) = (angles[column % half], angles[half + column % half]);
        let partner = if column % heads.key_width < half { -row[column + half] } else { row[column - half] };
        (row[column] * cosine + partner * sine) * gains.map_or(1.0, |gains| gains[column])
    };
    let half_precision = |&x: &f32| f16::from_f32(x.clamp(f16::MIN.to_f32(), f16::MAX.to_f32())).to_f32();
    let quantised = |group| {
        let (codes, scale) = format.encode(group);
        codes.map(|code| format.decode(code, scale))
    };
    let rotated: Vec<f32> = (0..heads.values_start()).map(rotated).collect();
    let ((queries, keys), values) = (rotated.split_at(heads.keys_start()), &row[heads.values_start()..]);
    let [keys, values] = [keys, values].map(|numbers| match format {
        KvFormat::F16 => numbers.iter().map(half_precision).collect(),
        _ => numbers.as_chunks().0.iter().flat_map(quantised).collect(),
    });
    (if format == KvFormat::F16 { queries.to_vec() } else { rotate_groups(queries) }, KeyValue { keys, values })
}

/// `context` is every position up to and including the query's own.
pub fn attention(queries: &[f32], heads: &Heads, scale: f32, context: &[&KeyValue]) -> Vec<f32> {
    let attend = |(head, query): (usize, &[f32])| {
        let shared = head / heads.group();
        let entries: Vec<(f32, &[f32])> = context
            .iter()
            .map(|entry| {
                let terms = query.iter().zip(&entry.keys[shared * heads.key_width..]);
                let score = sum_in_order(terms.map(|(q, k)| round_operand(flush(q * scale)) * k));
                (score, &entry.values[shared * heads.value_width..][..heads.value_width])
            })
            .collect();
        merge(&(0..splits_at(context.len() - 1)).map(|split| sum_split(&entries, split)).collect::<Vec<_>>())
    };
    queries.chunks(heads.key_width).enumerate().flat_map(attend).collect()
}

struct Partial {
    highest: f32,
    total: f32,
    sums: Vec<f32>,
}

/// `entries` is each position's score and value.
fn sum_split(entries: &[(f32, &[f32])], split: usize) -> Partial {
    let mut partial = Partial { highest: LOWEST, total: 0.0, sums: vec![0.0; entries[0].1.len()] };
    for block in entries.chunks(BLOCK).skip(split).step_by(SPLITS) {
        let highest = block.iter().fold(partial.highest, |highest, &(score, _)| larger(highest, score));
        let decay = exp(partial.highest - highest);
        let weights: Vec<f32> = block.iter().map(|&(score, _)| round_operand(exp(score - highest))).collect();
        partial.highest = highest;
        partial.total = partial.total * decay + lane_sum::<LANES>(weights.iter().copied());
        for (dimension, sum) in partial.sums.iter_mut().enumerate() {
            *sum = block
                .iter()
                .zip(&weights)
                .fold(flush(*sum * decay), |sum, ((_, value), weight)| sum + weight * value[dimension]);
        }
    }
    partial
}

fn merge(partials: &[Partial]) -> Vec<f32> {
    let highest = partials.iter().fold(LOWEST, |highest, partial| larger(highest, partial.highest));
    let weight = |partial: &Partial| exp(partial.highest - highest);
    let scale = reciprocal(sum_in_order(partials.iter().map(|partial| weight(partial) * partial.total)));
    let sum = |dimension: usize| sum_in_order(partials.iter().map(|p| flush(weight(p) * p.sums[dimension])));
    (0..partials[0].sums.len()).map(|dimension| flush(sum(dimension) * scale)).collect()
}
