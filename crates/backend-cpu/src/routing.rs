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

/// The `count` candidates with the best keys, best first. A NaN beats every number, whatever its sign, so that it fails
/// its token on every device.
fn best(keys: &[f32], mut candidates: Vec<usize>, count: usize) -> Vec<usize> {
    let key = |&index: &usize| if keys[index].is_nan() { f32::INFINITY } else { keys[index] };
    let order = |a: &usize, b: &usize| key(b).total_cmp(&key(a)).then(a.cmp(b));
    candidates.select_nth_unstable_by(count - 1, order);
    candidates.truncate(count);
    candidates.sort_unstable_by(order);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routed(logits: [f32; 6], rule: Routing, bias: [f32; 6]) -> [f32; 4] {
        let mut routes = [0.0; 4];
        route(&logits, &rule, &bias, &[1.0; 6], &mut routes);
        routes
    }

    const GROUPED: Routing = Routing { slots: 2, sigmoid: true, normalised: true, groups: 3, kept_groups: 1 };

    #[test]
    fn the_lowest_expert_wins_a_tie_and_a_bias_changes_no_weight() {
        let near = |found: [f32; 4], expected: [f32; 4]| found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(near(routed([-1.0, -0.0, -2.0, 0.0, 0.0, -1.0], Routing::top(2), [0.0; 6]), [1.0, 3.0, 0.5, 0.5]));
        // The best expert is in a group that loses.
        let (logits, bias) = ([9.0, -9.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.25]);
        assert!(near(routed(logits, GROUPED, bias), [5.0, 4.0, 0.5, 0.5]));
    }

    #[test]
    fn one_nan_of_either_sign_spoils_the_weights() {
        for (rule, nan) in [Routing::top(2), GROUPED].into_iter().flat_map(|rule| [(rule, f32::NAN), (rule, -f32::NAN)])
        {
            let routes = routed([3.0, 2.0, 1.0, 0.0, nan, 0.0], rule, [0.0; 6]);
            assert!(routes[0] == 4.0 && routes[2].is_nan(), "{rule:?}: {routes:?}");
        }
    }
}
