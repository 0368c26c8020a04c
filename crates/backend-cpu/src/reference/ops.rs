//! The forward ops, for one row each.

use half::{bf16, f16};
use lockstep_core::{
    Activation, Dtype, Heads, KvFormat, Map, Matrix,
    adapter::{self, Delta, Site},
    arithmetic::{
        BLOCK, CHUNK, HEAD_LANES, LOWEST, ROW_LANES, SEGMENTS, SPLITS, flush, reciprocal, round_operand,
        segment_blocks, segment_chunks,
    },
    kv::hadamard,
    quant::{Operands, Quant},
};

use crate::math::{self, LANES, exp, lane_sum, larger};

/// What the cache holds for one token of one layer: all heads' keys, and their values.
pub struct KeyValue {
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
}

pub fn sum_in_order(terms: impl IntoIterator<Item = f32>) -> f32 {
    terms.into_iter().fold(0.0, |sum, term| sum + term)
}

pub fn norm(row: &[f32], gain: &[f32], epsilon: f32) -> Vec<f32> {
    let scale = math::norm_scale(lane_sum::<ROW_LANES>(row.iter().map(|x| x * x)), row.len(), epsilon);
    row.iter().zip(gain).map(|(x, gain)| flush(x * scale * gain)).collect()
}

pub fn layer_norm(row: &[f32], gain: &[f32], shift: &[f32], epsilon: f32) -> Vec<f32> {
    let mean = lane_sum::<ROW_LANES>(row.iter().copied()) * reciprocal(row.len() as f32);
    let centred = || row.iter().map(|x| x - mean);
    let scale = math::norm_scale(lane_sum::<ROW_LANES>(centred().map(|x| x * x)), row.len(), epsilon);
    centred().zip(gain).zip(shift).map(|((x, gain), shift)| flush(x * scale * gain + shift)).collect()
}

pub fn head_norm(row: &[f32], gain: &[f32], width: usize, epsilon: f32) -> Vec<f32> {
    let squares = |column: usize| lane_sum::<HEAD_LANES>(row[column / width * width..][..width].iter().map(|x| x * x));
    let normed =
        |column: usize, gain: &f32| flush(row[column] * math::norm_scale(squares(column), width, epsilon) * gain);
    (0..row.len()).map(|column| gain.get(column).map_or(row[column], |gain| normed(column, gain))).collect()
}

/// A matrix's product with a row, with its bias.
pub fn product(matrix: &Matrix, bias: Option<&[f32]>) -> impl Fn(&[f32]) -> Vec<f32> {
    let numbers = if let Dtype::Quant(_) = matrix.dtype() { Vec::new() } else { matrix.to_f32() };
    move |row| {
        let sums = match matrix.dtype() {
            Dtype::Quant(quant) => linear_quantised(row, matrix, quant),
            _ => linear(row, &numbers),
        };
        sums.iter().enumerate().map(|(output, &sum)| flush(bias.map_or(sum, |bias| sum + bias[output]))).collect()
    }
}

fn linear(row: &[f32], matrix: &[f32]) -> Vec<f32> {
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

fn linear_quantised(row: &[f32], matrix: &Matrix, quant: Quant) -> Vec<f32> {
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

/// `width` is that of the result. A row with no adapter has no deltas.
pub fn shrink(row: &[f32], deltas: &[Delta], width: usize) -> Vec<f32> {
    let mut reduced = vec![0.0; width];
    for (delta, reduced) in deltas.iter().zip(reduced.chunks_mut(width / deltas.len().max(1))) {
        let [down, _] = delta.rows();
        for (reduced, weights) in reduced.iter_mut().zip(down) {
            let terms = row.iter().zip(weights).map(|(&x, weight)| round_operand(x) * weight.to_f32());
            *reduced = flush(lane_sum::<{ adapter::LANES }>(terms));
        }
    }
    reduced
}

pub fn expand(reduced: &[f32], sums: &[f32], site: &Site, deltas: &[Delta]) -> Vec<f32> {
    let mut result = sums.to_vec();
    for ((delta, part), reduced) in deltas.iter().zip(&site.parts).zip(reduced.chunks(reduced.len() / site.parts.len()))
    {
        for (column, x) in result[part.clone()].iter_mut().enumerate() {
            let ([_, up], term) =
                (delta.rows(), |(weights, &x): (&[bf16], _)| round_operand(x) * weights[column].to_f32());
            *x = flush(*x + sum_in_order(up.zip(reduced).map(term)));
        }
    }
    result
}

pub fn combine(row: &[f32], routes: &[f32], addend: Option<&[f32]>) -> Vec<f32> {
    let weights = &routes[routes.len() / 2..];
    let width = row.len() / weights.len();
    let sum =
        |column: usize| sum_in_order(weights.iter().zip(row.chunks(width)).map(|(weight, part)| weight * part[column]));
    (0..width).map(|column| flush(sum(column) + addend.map_or(0.0, |addend| addend[column]))).collect()
}

pub fn map(map: Map<&[f32]>, width: usize) -> Vec<f32> {
    match map {
        Map::Add(a, b) => a.iter().zip(b).map(|(a, b)| flush(a + b)).collect(),
        Map::Gate(activation, row) => gate(activation, row),
        Map::Gated { activation, gates: (gates, first), values: (values, start), shared } => {
            let one = |i| math::gate(&activation.curve(), gates[first + if shared { 0 } else { i }], values[start + i]);
            (0..width).map(one).collect()
        }
        Map::Join(a, b, parts) => {
            a.chunks(a.len() / parts).zip(b.chunks(b.len() / parts)).flat_map(|(a, b)| [a, b].concat()).collect()
        }
        Map::Scale(row, factor) => row.iter().map(|x| flush(x * factor)).collect(),
        Map::SoftCap(row, cap) => row.iter().map(|&x| math::soft_cap(x, cap)).collect(),
        Map::Hadamard(row) => rotate_groups(row).into_iter().map(flush).collect(),
    }
}

fn rotate_groups(row: &[f32]) -> Vec<f32> {
    row.as_chunks().0.iter().copied().flat_map(hadamard).collect()
}

pub fn gate(activation: Activation, row: &[f32]) -> Vec<f32> {
    let (gates, values) = row.split_at(row.len() / 2);
    gates.iter().zip(values).map(|(&gate, &value)| math::gate(&activation.curve(), gate, value)).collect()
}

/// `angles` is the token's row of the rotary table. If `heads` has no key heads, the entry is empty.
pub fn rope(
    row: &[f32],
    heads: &Heads,
    angles: &[f32],
    format: KvFormat,
    gains: Option<&[f32]>,
) -> (Vec<f32>, KeyValue) {
    let half = angles.len() / 2;
    let rotated = |column: usize| {
        let x = match column % heads.key_width {
            low if low < half => row[column] * angles[low] - row[column + half] * angles[half + low],
            high if high < 2 * half => row[column] * angles[high - half] + row[column - half] * angles[high],
            _ => row[column],
        };
        x * gains.map_or(1.0, |gains| gains[column])
    };
    let half_precision = |&x: &f32| f16::from_f32(x.clamp(f16::MIN.to_f32(), f16::MAX.to_f32())).to_f32();
    let quantised = |group| {
        let (codes, scale) = format.encode(group);
        codes.map(|code| format.decode(code, scale))
    };
    let rotated: Vec<f32> = (0..heads.values_start()).map(rotated).collect();
    let ((queries, keys), values) =
        (rotated.split_at(heads.keys_start()), &row[heads.values_start()..heads.joined_width()]);
    let [keys, values] = [keys, values].map(|numbers| match format {
        KvFormat::F16 => numbers.iter().map(half_precision).collect(),
        _ => numbers.as_chunks().0.iter().flat_map(quantised).collect(),
    });
    (if format == KvFormat::F16 { queries.to_vec() } else { rotate_groups(queries) }, KeyValue { keys, values })
}

/// `context` is each position that the query sees, with what the cache has there. `distances` has the query's own position.
pub fn attention(
    queries: &[f32],
    heads: &Heads,
    scale: f32,
    sinks: Option<&[f32]>,
    distances: Option<(&[f32], usize)>,
    context: &[(usize, &KeyValue)],
) -> Vec<f32> {
    let attend = |(head, query): (usize, &[f32])| {
        let shared = head / heads.group();
        let entries: Vec<Entry<'_>> = context
            .iter()
            .map(|&(position, entry)| {
                let key = &entry.keys[shared * heads.key_width..][..heads.key_width];
                let score = sum_in_order(query.iter().zip(key).map(|(q, k)| round_operand(flush(q * scale)) * k));
                let score = distances.map_or(score, |(all, own)| {
                    score
                        + math::by_distance(
                            &all[head * all.len() / heads.queries..][..all.len() / heads.queries],
                            own,
                            position,
                        )
                });
                let value = match heads.latent {
                    true => &key[heads.key_width - heads.value_width..],
                    false => &entry.values[shared * heads.value_width..][..heads.value_width],
                };
                Entry { position, score, value }
            })
            .collect();
        let partials: Vec<_> = (0..SPLITS).filter_map(|split| sum_split(&entries, split)).collect();
        merge(&partials, sinks.map(|sinks| sinks[head]))
    };
    queries.chunks(heads.key_width).enumerate().flat_map(attend).collect()
}

struct Entry<'a> {
    position: usize,
    score: f32,
    value: &'a [f32],
}

struct Partial {
    highest: f32,
    total: f32,
    sums: Vec<f32>,
}

/// Nothing if the split has no block.
fn sum_split(entries: &[Entry<'_>], split: usize) -> Option<Partial> {
    let blocks = entries.chunk_by(|a, b| a.position / BLOCK == b.position / BLOCK);
    let mut blocks = blocks.filter(|block| block[0].position / BLOCK % SPLITS == split).peekable();
    let mut partial = Partial { highest: LOWEST, total: 0.0, sums: vec![0.0; blocks.peek()?[0].value.len()] };
    for block in blocks {
        let highest = block.iter().fold(partial.highest, |highest, entry| larger(highest, entry.score));
        let decay = exp(partial.highest - highest);
        let weights: Vec<f32> = block.iter().map(|entry| round_operand(exp(entry.score - highest))).collect();
        let unseen = std::iter::repeat_n(0.0, block[0].position % BLOCK);
        partial.highest = highest;
        partial.total = partial.total * decay + lane_sum::<LANES>(unseen.chain(weights.iter().copied()));
        for (dimension, sum) in partial.sums.iter_mut().enumerate() {
            let terms = block.iter().zip(&weights).map(|(entry, weight)| weight * entry.value[dimension]);
            *sum = terms.fold(flush(*sum * decay), |sum, term| sum + term);
        }
    }
    Some(partial)
}

fn merge(partials: &[Partial], sink: Option<f32>) -> Vec<f32> {
    let highest = partials.iter().fold(sink.unwrap_or(LOWEST), |highest, partial| larger(highest, partial.highest));
    let weight = |partial: &Partial| exp(partial.highest - highest);
    let totals = partials.iter().map(|partial| weight(partial) * partial.total);
    let scale = reciprocal(sum_in_order(totals.chain(sink.map(|sink| exp(sink - highest)))));
    let sum = |dimension: usize| sum_in_order(partials.iter().map(|p| flush(weight(p) * p.sums[dimension])));
    (0..partials[0].sums.len()).map(|dimension| flush(sum(dimension) * scale)).collect()
}
