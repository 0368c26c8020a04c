//! The recurrent ops, for one token each.

use lockstep_core::{
    Activation, ScanHeads,
    arithmetic::{SEGMENTS, flush},
};

use super::ops::sum_in_order;
use crate::math::{self, fold_lanes};

/// `taps` is `[channel][tap]`, and `state` begins with the earlier inputs as `[token][channel]`, oldest first.
pub fn convolve(row: &[f32], taps: &[f32], count: usize, state: &mut [f32]) -> Vec<f32> {
    let channels = taps.len() / count;
    let kept = (count - 1) * channels;
    let inputs = [&state[..kept], &row[..channels]].concat();
    state[..kept].copy_from_slice(&inputs[channels..]);
    let sum =
        |channel: usize| sum_in_order((0..count).map(|i| inputs[i * channels + channel] * taps[channel * count + i]));
    (0..channels).map(|channel| math::gate(&Activation::Silu.curve(), flush(sum(channel)), 1.0)).collect()
}

/// A head's state is `[value dimension][key dimension]`.
pub fn scan(row: &[f32], gates: &[f32], heads: &ScanHeads, [rates, bias]: [&[f32]; 2], state: &mut [f32]) -> Vec<f32> {
    let mut answers = Vec::new();
    for (head, state) in state.chunks_mut(heads.head_numbers()).enumerate() {
        let [strength, decay] = math::scan_factors(gates[head], gates[heads.values + head], rates[head], bias[head]);
        let [query, key] = [0, heads.keys].map(|first| &row[(first + heads.key_head(head)) * heads.key_width..]);
        let values = &row[heads.values_start() + head * heads.value_width..][..heads.value_width];
        for (value, state) in values.iter().zip(state.chunks_mut(heads.key_width)) {
            let change = flush((value - dot(state, key) * decay) * strength);
            state.iter_mut().zip(key).for_each(|(x, key)| *x = flush(*x * decay + key * change));
            answers.push(flush(dot(state, query)));
        }
    }
    answers
}

fn dot(state: &[f32], other: &[f32]) -> f32 {
    let length = state.len() / SEGMENTS;
    let segment = |index: usize| sum_in_order((index * length..(index + 1) * length).map(|at| state[at] * other[at]));
    fold_lanes::<SEGMENTS>(std::array::from_fn(segment), |a, b| a + b)
}
