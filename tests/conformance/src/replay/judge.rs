//! Holds a plan's scores to the promises.

use std::collections::HashSet;

use super::score::{self, Scored, Scores};
use crate::{
    Bound,
    report::{Flip, PlanResult},
};

#[derive(Clone, Copy)]
pub enum Promise {
    Right,
    PlanInvariant,
    DeviceInvariant,
}

/// The first draw that shows a promise to be broken.
pub struct Breach {
    pub promise: Promise,
    pub step: usize,
    pub what: String,
}

impl Breach {
    fn at(&Scored { step, place: (sequence, position), .. }: &Scored, promise: Promise, what: &str) -> Self {
        Breach { promise, step, what: format!("at position {position} of sequence {sequence}, {what}") }
    }
}

/// The figures of a plan's line in the report.
pub fn tally(scored: &[Scored], cpu: &Scores, bound: Bound) -> PlanResult {
    let mut tally = PlanResult { bound: bound.mean_error, hash: score::hash(scored), ..PlanResult::default() };
    let mut total = 0.0;
    let mut seen = HashSet::new();
    for (place, found) in
        scored.iter().filter_map(|entry| Some((entry.place, entry.score?))).filter(|(place, _)| seen.insert(*place))
    {
        let (expected, (sequence, position)) = (cpu[&place], place);
        let error = (found.forced - expected.forced).abs();
        total += f64::from(error);
        tally.draws += 1;
        tally.worst_error = tally.worst_error.max(error);
        if expected.margin <= bound.near_tie() {
            tally.near_ties += 1;
            let flip =
                Flip { sequence, position, expected: expected.best.0, found: found.best.0, margin: expected.margin };
            tally.flips.extend((found.best != expected.best).then_some(flip));
        }
    }
    PlanResult { mean_error: (total / tally.draws.max(1) as f64) as f32, ..tally }
}

/// Promise 1. One large error breaks nothing, unless the mean is over the bound.
pub fn against_the_cpu(scored: &[Scored], cpu: &Scores, bound: Bound, mean_error: f32) -> Option<Breach> {
    let error = |entry: &Scored| entry.score.map_or(0.0, |found| (found.forced - cpu[&entry.place].forced).abs());
    // A sound device passes the bound here and there, so blame goes to the first error that is above the mean.
    let too_far = |entry: &Scored| mean_error > bound.mean_error && error(entry) >= mean_error;
    scored.iter().find_map(|entry| {
        let expected = cpu[&entry.place];
        let what = match entry.score {
            None => "the logits are missing or not finite".into(),
            Some(found) if found.best != expected.best && expected.margin > bound.near_tie() => format!(
                "the best token is {}, and on the CPU it is {} by {:.4}",
                found.best.0, expected.best.0, expected.margin
            ),
            Some(_) if too_far(entry) => format!(
                "the log-probability is off by {:.4}, and the mean error of {mean_error:.4} is over {}",
                error(entry),
                bound.mean_error
            ),
            Some(_) => return None,
        };
        Some(Breach::at(entry, Promise::Right, &what))
    })
}

/// Promise 2.
pub fn against_itself(scored: &[Scored], own: &Scores) -> Option<Breach> {
    Some(Breach::at(
        other_bits(scored, own)?,
        Promise::PlanInvariant,
        "the bits are not those that the recorded plan gave",
    ))
}

/// Promise 3.
pub fn against_the_cpus_bits(scored: &[Scored], cpu: &Scores) -> Option<Breach> {
    Some(Breach::at(other_bits(scored, cpu)?, Promise::DeviceInvariant, "the bits are not the CPU's"))
}

fn other_bits<'a>(scored: &'a [Scored], expected: &Scores) -> Option<&'a Scored> {
    scored.iter().find(|entry| entry.score.is_none_or(|found| found.digest != expected[&entry.place].digest))
}
