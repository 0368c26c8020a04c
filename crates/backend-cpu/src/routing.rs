//! Choosing a token's experts. It is too little work to tune, so the kernels and the reference share it.

use lockstep_core::{
    Routing,
    arithmetic::{HEAD_LANES, flush, reciprocal},
};

use crate::math::{exp, lane_sum, sigmoid};

/// Fills `routes` with the expert of each slot, and then the weight of each.
pub fn route(logits: &[f32], rule: &Routing, bias: &[f32], factors: &[f32], routes: &mut [f32]) {
    let key = |(&logit, bias): (&f32, &f32)| flush(if rule.sigmoid { sigmoid(logit) } else { logit } + bias);
    let keys: Vec<f32> = logits.iter().zip(bias).map(key).collect();
    let size = keys.len() / rule.groups;
    let candidates: Vec<usize> = if rule.groups == 1 {
        (0..size).collect()
    } else {
        let best_two = |keys: &[f32]| best(keys, (0..size).collect(), 2).iter().map(|&expert| keys[expert]).sum();
        let group_keys: Vec<f32> = keys.chunks(size).map(best_two).collect();
        let kept = best(&group_keys, (0..rule.groups).collect(), rule.kept_groups);
        kept.into_iter().flat_map(|group| group * size..(group + 1) * size).collect()
    };
    let chosen = best(&keys, candidates, rule.slots);

    let score = |logit: f32| if rule.sigmoid { sigmoid(logit) } else { exp(logit - logits[chosen[0]]) };
    let total = match *rule {
        Routing { normalised: true, .. } => chosen.iter().fold(0.0, |sum, &expert| sum + score(logits[expert])),
        Routing { sigmoid: true, .. } => 1.0,
        _ => lane_sum::<HEAD_LANES>(logits.iter().map(|&logit| score(logit))),
    };
    for (slot, &expert) in chosen.iter().enumerate() {
        routes[slot] = expert as f32;
        routes[rule.slots + slot] = flush(flush(score(logits[expert]) * reciprocal(total + 1e-20)) * factors[expert]);
    }
}

/// The `count` candidates with the best keys, best first.
fn best(keys: &[f32], mut candidates: Vec<usize>, count: usize) -> Vec<usize> {
    let order = |a: &usize, b: &usize| keys[*b].total_cmp(&keys[*a]).then(a.cmp(b));
    candidates.select_nth_unstable_by(count - 1, order);
    candidates.truncate(count);
    candidates.sort_unstable_by(order);
    candidates
}
