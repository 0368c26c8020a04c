//! A draw, by sorting.

use lockstep_core::{
    Choice, Draw, Drawn, Filters, Logprobs, NotFinite, Outcome, TokenId,
    arithmetic::{LOWEST, ROW_LANES, reciprocal},
};

use crate::math::{MASS_UNITS, exp, lane_sum, ln, mass_needed, pace, uniform};

pub fn draw(logits: &[f32], draw: &Draw) -> Outcome {
    if !logits.iter().all(|logit| logit.is_finite()) {
        return Err(NotFinite);
    }
    let mut scores = logits.to_vec();
    for adjustment in &draw.adjustments {
        scores[adjustment.token.index()] = adjustment.apply(logits[adjustment.token.index()]);
    }
    if let Some(mask) = &draw.mask {
        (0..)
            .zip(&mut scores)
            .filter(|&(token, _)| !mask.allows(TokenId(token)))
            .for_each(|(_, score)| *score = LOWEST);
    }
    let token = match draw.choice {
        Choice::Given(token) => token,
        Choice::Greedy => ranked(&scores)[0],
        Choice::Random { filters, key } => random(&scores, &filters, key),
    };
    let logprobs = draw.logprobs.map(|count| {
        let order = ranked(logits);
        let highest = logits[order[0].index()];
        let log_total = ln(lane_sum::<ROW_LANES>(logits.iter().map(|logit| exp(logit - highest))));
        let logprob = |token: TokenId| (logits[token.index()] - highest) - log_total;
        let top = order.into_iter().take(count.into()).map(|token| (token, logprob(token))).collect();
        Logprobs { chosen: logprob(token), top }
    });
    Ok(Drawn { token, logprobs, logits: draw.logits.then(|| logits.to_vec()) })
}

/// Highest first, and the lower id first among equals. Adding zero makes the two zeros equal.
fn ranked(scores: &[f32]) -> Vec<TokenId> {
    let mut tokens: Vec<TokenId> = (0..scores.len() as u32).map(TokenId).collect();
    tokens.sort_by(|a, b| (scores[b.index()] + 0.0).total_cmp(&(scores[a.index()] + 0.0)));
    tokens
}

fn random(scores: &[f32], filters: &Filters, key: [u32; 2]) -> TokenId {
    let highest = scores[ranked(scores)[0].index()];
    let mut weights: Vec<f32> =
        scores.iter().map(|score| exp((score - highest) * (1.0 / filters.temperature))).collect();
    let descending: Vec<f32> = ranked(&weights).iter().map(|token| weights[token.index()]).collect();
    let drop_below =
        |weights: &mut [f32], floor: f32| weights.iter_mut().filter(|w| **w < floor).for_each(|w| *w = 0.0);

    if let Some(&floor) = (filters.top_k as usize).checked_sub(1).and_then(|last| descending.get(last)) {
        drop_below(&mut weights, floor);
    }
    if filters.top_p < 1.0 {
        let unit = MASS_UNITS * reciprocal(lane_sum::<ROW_LANES>(weights.iter().copied()));
        let mass = |weight: &f32| (weight * unit) as u32;
        let (needed, mut reached) = (mass_needed(filters.top_p, weights.iter().map(mass).sum()), 0);
        let floor = descending.iter().find(|weight| {
            reached += mass(weight);
            reached >= needed
        });
        drop_below(&mut weights, floor.copied().unwrap_or(0.0));
    }
    drop_below(&mut weights, filters.min_p);

    let pace = |(token, weight)| pace(weight, uniform(key, TokenId(token)));
    ranked(&(0..).zip(weights).map(pace).collect::<Vec<f32>>())[0]
}
