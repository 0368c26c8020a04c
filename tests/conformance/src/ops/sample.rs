//! Every kind of draw.

use lockstep_core::{Adjustment, Choice, Draw, Filters, Mask, TokenId, arithmetic::LOWEST};

pub fn any_draw(index: usize, vocabulary: usize) -> Draw {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let mut pick = |options: &[f32]| options[random.usize(..options.len())];
    let filters = Filters {
        temperature: pick(&[1e-5, 0.3, 1.0, 1.0, 5.0]),
        top_k: pick(&[0.0, 0.0, 1.0, 2.0, 40.0, 1e6]) as u32,
        top_p: pick(&[0.0, 0.5, 0.95, 1.0, 1.0]),
        min_p: pick(&[0.0, 0.0, 0.0, 0.05, 1.0]),
    };
    let choice = match index % 6 {
        0 => Choice::Given(TokenId(random.usize(..vocabulary) as u32)),
        1 => Choice::Greedy,
        _ => Choice::Random { filters, key: [random.u32(..), random.u32(..)] },
    };
    let adjusted = (1..vocabulary as u32).step_by(2).filter(|_| index % 4 < 2).map(|token| match token % 3 {
        0 => Adjustment { token: TokenId(token), if_positive: 0.0, if_negative: 0.0, add: LOWEST },
        _ => Adjustment { token: TokenId(token), if_positive: 0.5, if_negative: 2.0, add: random.i8(-8..=8).into() },
    });
    let adjustments = adjusted.collect();
    // One token, a few, or most. Even tokens are never banned, and each mask has one.
    let (sure, share) = (2 * random.u32(..vocabulary as u32 / 2), [0.0, 0.02, 0.9][random.usize(..3)]);
    let mask = Mask::of(
        (0..vocabulary as u32).filter(|&token| token == sure || random.f32() < share).map(TokenId),
        vocabulary,
    );
    Draw {
        choice,
        adjustments,
        mask: random.bool().then_some(mask),
        logprobs: [None, Some(0), Some(1), Some(5), Some(20)][index % 5],
        logits: index.is_multiple_of(7),
    }
}
