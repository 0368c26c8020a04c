//! Per-channel key scales for a quantised cache, derived from the weights alone.
//!
//! Dividing a channel of the keys by `s` and multiplying the queries' by `s` changes no score. But rounding error is
//! spread evenly over a group of keys, and each channel's share reaches the score through its query. The total is least
//! when the two are equally large, so `s` is the square root of their ratio. It is rounded to a power of two, which makes
//! scaling exact, and shared by the two channels that RoPE mixes.

use super::{Graph, Heads, Map, Op, Value};
use crate::{Dtype, Tensor};

/// Keeps a channel that looks dead from being scaled without bound.
const MOST_OCTAVES: f32 = 4.0;

/// A factor for each column of the queries and keys in `qkv`, whose heads begin with `rotated` rotary dimensions.
pub(super) fn gains(graph: &Graph, qkv: Value, heads: &Heads, rotated: usize) -> Tensor {
    let (powers, width) = (powers(graph, qkv, heads.values_start()), heads.key_width);
    // The channels that RoPE leaves alone are paired among themselves in the same way.
    let pair_of = |channel: usize| match channel.checked_sub(rotated) {
        None => channel % (rotated / 2),
        Some(past) => rotated / 2 + past % ((width - rotated) / 2),
    };
    let pair_power = |head: usize, pair: usize| {
        (0..width)
            .filter(|&channel| pair_of(channel) == pair)
            .map(|channel| powers[head * width + channel])
            .sum::<f32>()
    };
    let mut gains = vec![1.0; heads.values_start()];
    for shared in 0..heads.kv {
        let (key_head, query_heads) = (heads.queries + shared, shared * heads.group()..(shared + 1) * heads.group());
        let octaves = |pair| {
            let queries: f32 = query_heads.clone().map(|head| pair_power(head, pair)).sum();
            Some(libm::log2f(pair_power(key_head, pair) / queries) / 4.0).filter(|x| x.is_finite()).unwrap_or(0.0)
        };
        // A factor common to all channels would gain nothing.
        let mean = (0..width / 2).map(octaves).sum::<f32>() / (width / 2) as f32;
        for channel in 0..width {
            let octaves = (octaves(pair_of(channel)) - mean).clamp(-MOST_OCTAVES, MOST_OCTAVES).round() as i32;
            gains[key_head * width + channel] = libm::ldexpf(1.0, -octaves);
            query_heads.clone().for_each(|head| gains[head * width + channel] = libm::ldexpf(1.0, octaves));
        }
    }
    Tensor::from_values(Dtype::F32, [gains.len(), 1], &gains)
}

/// The mean square of each of a value's first `columns`, if what the last norm saw were white noise.
fn powers(graph: &Graph, value: Value, columns: usize) -> Vec<f32> {
    let squares = |weight: super::Weight| graph.weights[weight.index()].to_f32().into_iter().map(|x| x * x);
    match graph.nodes[value.index()].op {
        Op::Norm { gain, .. } => squares(gain).take(columns).collect(),
        Op::HeadNorm { input, gain, head_width, .. } => {
            let mut powers = powers(graph, input, columns);
            for (head, gains) in powers.chunks_mut(head_width).zip(squares(gain).collect::<Vec<_>>().chunks(head_width))
            {
                let mean = head.iter().sum::<f32>() / head.len() as f32;
                head.iter_mut().zip(gains).for_each(|(power, gain)| *power *= gain / mean);
            }
            powers
        }
        Op::Linear { input, matrix, bias, .. } => {
            let (inputs, matrix) = (powers(graph, input, graph.width(input)), &graph.weights[matrix.index()]);
            let row = |row| matrix.dtype().decode(&matrix.row(row)).iter().zip(&inputs).map(|(w, x)| w * w * x).sum();
            let mut powers: Vec<f32> = (0..columns).map(row).collect();
            powers.iter_mut().zip(bias.into_iter().flat_map(squares)).for_each(|(power, bias)| *power += bias);
            matrix.release();
            powers
        }
        Op::Map(Map::Join(a, b, 1)) => {
            let first = columns.min(graph.width(a));
            [powers(graph, a, first), powers(graph, b, columns - first)].concat()
        }
        _ => vec![1.0; columns],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loud_pair_of_key_channels_is_turned_down_and_its_queries_up() {
        let heads = Heads::new(2, 1, 16, 16);
        let mut rows = [1.0; 64];
        (rows[32 + 3], rows[32 + 11]) = (16.0, 16.0);
        let mut graph = Graph::default();
        let table = graph.weight(Tensor::from_values(Dtype::F32, [1, 1], &[1.0]));
        let matrix = graph.weight(Tensor::from_values(Dtype::F32, [64, 1], &rows));
        let x = graph.embed(table);
        let qkv = graph.linear(x, matrix, None).unwrap();
        for (column, gain) in gains(&graph, qkv, &heads, 16).to_f32().into_iter().enumerate() {
            assert_eq!(gain, if column % 8 != 3 { 1.0 } else { [4.0, 4.0, 0.25][column / 16] });
        }
    }
}
