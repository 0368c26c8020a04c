//! What is kept of each draw. Rows of logits are too large to keep, so each leaves a digest of its bits.

use std::collections::{BTreeMap, HashMap};

use lockstep_core::{Choice, DeviceError, Draw, Drawn, Executor, TokenId};

use crate::{
    compare::bits,
    plan::{Place, Plan, places},
};

pub type Scores = HashMap<Place, Score>;

#[derive(Clone, Copy)]
pub struct Score {
    /// The greedy token.
    pub best: TokenId,
    /// Between the best two log-probabilities.
    pub margin: f32,
    /// The log-probability of the token that comes next in the forced sequence.
    pub forced: f32,
    /// Of everything that the draw reported.
    pub digest: blake3::Hash,
}

/// One draw of a plan.
pub struct Scored {
    pub step: usize,
    pub place: Place,
    /// `None` if the device gave no finite outcome with all that was asked for.
    pub score: Option<Score>,
}

pub const TOP: u8 = 2;

impl Score {
    pub fn of(draw: &Draw, drawn: &Drawn, forced: TokenId) -> Option<Score> {
        let (logprobs, logits) = (drawn.logprobs.as_ref()?, drawn.logits.as_ref()?);
        let &[(first, highest), (_, second)] = logprobs.top.first_chunk()?;

        let score = Score {
            best: if draw.choice == Choice::Greedy { drawn.token } else { first },
            margin: highest - second,
            forced: logprobs.chosen + (logits.get(forced.index())? - logits.get(drawn.token.index())?),
            digest: blake3::hash(bytemuck::cast_slice(&bits(drawn))),
        };
        score.forced.is_finite().then_some(score)
    }
}

/// The first score at each place.
pub fn firsts(scored: &[Scored]) -> Scores {
    scored.iter().rev().filter_map(|entry| Some((entry.place, entry.score?))).collect()
}

/// One name for all the bits of some draws, whatever their order.
pub fn hash(scored: &[Scored]) -> String {
    let digests: BTreeMap<_, _> = firsts(scored).into_iter().map(|(place, score)| (place, score.digest)).collect();
    blake3::hash(&digests.values().flat_map(blake3::Hash::as_bytes).copied().collect::<Vec<_>>()).to_hex()[..16].into()
}

pub fn run(executor: &mut dyn Executor, plan: &Plan, sequences: &[Vec<TokenId>]) -> Result<Vec<Scored>, DeviceError> {
    let mut scored = Vec::new();
    plan.run(executor, |step, outcomes| {
        for (row, (place, draw)) in places(&plan.steps[step]).zip(plan.steps[step].draws()).enumerate() {
            let drawn = outcomes.get(row).and_then(|outcome| outcome.as_ref().ok());
            let score = drawn.and_then(|drawn| Score::of(draw, drawn, sequences[place.0][place.1 + 1]));
            scored.push(Scored { step, place, score });
        }
    })?;
    Ok(scored)
}
