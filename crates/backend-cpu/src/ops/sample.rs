//! Draws, with no sort: cut-offs come from a radix selection and the token from a race (see `math::pace`).

use std::sync::OnceLock;

use lockstep_core::{
    Choice, Draw, Drawn, Filters, Logprobs, NotFinite, Outcome, TokenId,
    arithmetic::{LOWEST, reciprocal},
};

use super::{Input, Machine, maximum, sum};
use crate::{
    math::{LANES, MASS_UNITS, exp, ln, mass_needed, pace, uniform},
    simd::Simd,
};

pub fn run(machine: &mut Machine<impl Simd>, logits: Input<'_>, draws: &[Draw]) -> Vec<Outcome> {
    let (simd, outcomes) = (machine.simd, vec![OnceLock::new(); draws.len()]);
    machine.pool.run(draws.len(), |row, _| {
        outcomes[row].get_or_init(|| {
            simd.enable(
                #[inline(always)]
                || draw(logits.row(row), &draws[row]),
            )
        });
    });
    outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
}

#[inline(always)]
fn draw(logits: &[f32], draw: &Draw) -> Outcome {
    // Zero times anything finite is zero, and times anything else NaN.
    if sum(logits, |logit| logit * 0.0).is_nan() {
        return Err(NotFinite);
    }
    let token = match draw.choice {
        Choice::Given(token) => token,
        Choice::Greedy if draw.adjustments.is_empty() && draw.mask.is_none() => best(logits),
        Choice::Greedy => best(&adjusted(logits, draw)),
        Choice::Random { filters, key } => random(&mut adjusted(logits, draw), &filters, key),
    };
    let mut logprobs = None;
    if let Some(count) = draw.logprobs {
        let highest = maximum(logits);
        let log_total = ln(sum(logits, |logit| exp(logit - highest)));
        let logprob = |token: TokenId| (logits[token.index()] - highest) - log_total;
        let top = likeliest(logits, count.into()).into_iter().map(|token| (token, logprob(token))).collect();
        logprobs = Some(Logprobs { chosen: logprob(token), top });
    }
    Ok(Drawn { token, logprobs, logits: draw.logits.then(|| logits.to_vec()) })
}

#[inline(always)]
fn adjusted(logits: &[f32], draw: &Draw) -> Vec<f32> {
    let mut scores = logits.to_vec();
    draw.adjustments.iter().for_each(|entry| scores[entry.token.index()] = entry.apply(logits[entry.token.index()]));
    if let Some(mask) = &draw.mask {
        for (run, word) in scores.chunks_mut(32).zip(mask.0.iter()) {
            for (bit, score) in run.iter_mut().enumerate() {
                *score = if word >> bit & 1 == 0 { LOWEST } else { *score };
            }
        }
    }
    scores
}

#[inline(always)]
fn best(scores: &[f32]) -> TokenId {
    let highest = maximum(scores);
    let run = scores.chunks(4 * LANES).position(|run| run.contains(&highest)).unwrap_or(0) * 4 * LANES;
    TokenId((run + scores[run..].iter().position(|&score| score == highest).unwrap_or(0)) as u32)
}

fn likeliest(logits: &[f32], count: usize) -> Vec<TokenId> {
    let (mut top, mut bar) = (Vec::<TokenId>::new(), f32::NEG_INFINITY);
    for (token, &logit) in (0..).zip(logits).take(if count == 0 { 0 } else { logits.len() }) {
        if logit > bar {
            top.insert(top.partition_point(|other| logits[other.index()] >= logit), TokenId(token));
            top.truncate(count);
            bar = top.get(count - 1).map_or(bar, |last| logits[last.index()]);
        }
    }
    top
}

#[inline(always)]
fn random(scores: &mut [f32], filters: &Filters, key: [u32; 2]) -> TokenId {
    let (highest, coldness) = (maximum(scores), 1.0 / filters.temperature);
    for score in scores.iter_mut() {
        *score = exp((*score - highest) * coldness);
    }
    let (weights, mut floor) = (&*scores, 0.0);
    if (1..weights.len()).contains(&(filters.top_k as usize)) {
        floor = cut_off(weights, |_| 1, |_| filters.top_k);
    }
    if filters.top_p < 1.0 {
        let unit = MASS_UNITS * reciprocal(sum(weights, |weight| if weight >= floor { weight } else { 0.0 }));
        let mass = |weight: f32| if weight >= floor { (weight * unit) as u32 } else { 0 };
        floor = cut_off(weights, mass, |total| mass_needed(filters.top_p, total));
    }
    floor = floor.max(filters.min_p);

    let (mut winner, mut record) = (TokenId(0), 0.0);
    for (token, &weight) in (0..).map(TokenId).zip(weights) {
        // A waiting time is at least its uniform, so nearly every token loses before the logarithm.
        if weight >= floor && weight >= 0.99 * record * uniform(key, token) {
            let pace = pace(weight, uniform(key, token));
            if pace > record {
                (winner, record) = (token, pace);
            }
        }
    }
    winner
}

/// The greatest weight such that the weights from it upwards have the mass needed. Weights are not negative, so they
/// order as their bits do, and each pass fixes one byte of the answer.
fn cut_off(weights: &[f32], mass: impl Fn(f32) -> u32, needed: impl Fn(u32) -> u32) -> f32 {
    let (mut candidates, mut prefix, mut missing) = (weights.to_vec(), 0, None);
    for shift in [24, 16, 8, 0] {
        let digit = |weight: f32| usize::from((weight.to_bits() >> shift) as u8);
        let mut bins = [0u32; 256];
        candidates.iter().for_each(|&weight| bins[digit(weight)] += mass(weight));
        let missing = missing.get_or_insert_with(|| needed(bins.iter().sum()));
        let mut bin = bins.len() - 1;
        while bin > 0 && bins[bin] < *missing {
            *missing -= bins[bin];
            bin -= 1;
        }
        candidates.retain(|&weight| digit(weight) == bin);
        prefix |= (bin as u32) << shift;
    }
    f32::from_bits(prefix)
}
