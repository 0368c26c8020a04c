//! Chooses the draft lengths that give the most tokens a second, from what steps have cost and guesses have earned.
//!
//! What has not been measured lately is assumed to go well. So it is tried now and then, at the cost of a step or two in
//! a few hundred, and a drafter that has stopped paying gets another chance when the text or the batch changes.

use std::{collections::BTreeMap, time::Duration};

use super::MAX_DRAFT;

/// The longest draft, unless a length is given.
const LONGEST: usize = 16;
/// Guesses are told apart by the streak before them: 0, 1, 2 to 3, and so on.
const CLASSES: usize = 6;
/// The chance of a guess until more is known, and how many trials that belief is worth.
const HOPE: (f64, f64) = (0.8, 2.0);
/// What is left of old evidence after each trial, and after each step.
const FADING: [f64; 2] = [0.98, 0.995];
/// A guess that is less likely than this is not considered.
const LEAST_CHANCE: f64 = 0.1;
/// Steps for which a time is believed.
const MEMORY: u64 = 300;
/// Past the sizes that have been timed, twice the rows are assumed to take this much longer.
const HOPED_SLOPE: f64 = 0.25;
/// Drafting must look this much better than not, since it gives up overlap and the times are noisy.
const MARGIN: f64 = 1.05;

/// A stream that may get guesses.
#[derive(Clone, Copy)]
pub(super) struct Prospect {
    pub streak: usize,
    pub most: usize,
}

#[derive(Debug)]
pub(in super::super) struct Advisor {
    pinned: Option<usize>,
    /// Whether an accepted guess is run a second time.
    reruns: bool,
    /// For each class, the guesses accepted and those tried.
    evidence: [[f64; 2]; CLASSES],
    /// By rows, the seconds that a step of streams takes, and when that was last seen.
    times: BTreeMap<usize, (f64, u64)>,
    steps: u64,
    /// [`Drafter::cost`](super::Drafter::cost), as it was given and as it has been measured.
    costs: [f64; 2],
}

fn class(streak: usize) -> usize {
    (streak.checked_ilog2().map_or(0, |log| log as usize + 1)).min(CLASSES - 1)
}

impl Advisor {
    pub fn new(pinned: Option<usize>, cost: f64, reruns: bool) -> Self {
        let pinned = pinned.map(|length| length.min(MAX_DRAFT));
        Advisor { pinned, reruns, evidence: Default::default(), times: BTreeMap::new(), steps: 0, costs: [cost; 2] }
    }

    /// A guess that came after this streak has been accepted, or not.
    pub fn judged(&mut self, streak: usize, accepted: bool) {
        let [hits, trials] = &mut self.evidence[class(streak)];
        (*hits, *trials) = (*hits * FADING[0] + f64::from(accepted), *trials * FADING[0] + 1.0);
    }

    /// A step of streams has run. Noise only ever makes one slower, so a faster time counts for more.
    pub fn stepped(&mut self, rows: usize, took: Duration) {
        self.steps += 1;
        self.evidence.as_flattened_mut().iter_mut().for_each(|count| *count *= FADING[1]);
        self.costs[1] += (self.costs[0] - self.costs[1]) * (1.0 - FADING[1]);
        self.times.retain(|_, &mut (_, seen)| seen + MEMORY > self.steps);
        // Sizes within an eighth of each other count as one.
        let (size, took) =
            (rows >> rows.ilog2().saturating_sub(3) << rows.ilog2().saturating_sub(3), took.as_secs_f64());
        let (time, seen) = self.times.entry(size).or_insert((took, 0));
        (*time, *seen) = (*time + (took - *time) * if took < *time { 0.4 } else { 0.2 }, self.steps);
    }

    /// The drafter has made up to `depth` guesses for a step of this many streams.
    pub fn drafted(&mut self, streams: usize, depth: usize, took: Duration) {
        if let Some(plain) = self.time(streams as f64).filter(|&plain| plain > 0.0 && depth > 0) {
            self.costs[1] += (took.as_secs_f64() / depth as f64 / plain - self.costs[1]) * 0.2;
        }
    }

    fn chance(&self, streak: usize) -> f64 {
        let [hits, trials] = self.evidence[class(streak)];
        (hits + HOPE.0 * HOPE.1) / (trials + HOPE.1)
    }

    fn time(&self, rows: f64) -> Option<f64> {
        let point = |(&rows, &(time, _)): (&usize, &(f64, u64))| (rows as f64, time);
        let (below, above) =
            (self.times.range(..=rows as usize).next_back(), self.times.range(rows as usize + 1..).next());
        match (below.map(point), above.map(point)) {
            (Some((few, short)), Some((many, long))) => Some(short + (long - short) * (rows - few) / (many - few)),
            (Some((few, short)), None) => Some(short * (1.0 + HOPED_SLOPE * (rows - few) / few.max(4.0))),
            (None, Some((many, long))) => Some(long * rows / many),
            (None, None) => None,
        }
    }

    /// A length for each prospect. They add up to at most `room`.
    pub(super) fn lengths(&self, prospects: &[Prospect], room: usize) -> Vec<usize> {
        let mut guesses = Vec::new();
        for (index, &Prospect { streak, most }) in prospects.iter().enumerate() {
            let chances = (streak..).scan(1.0, |chance, streak| {
                *chance *= self.chance(streak);
                Some(*chance)
            });
            let likely = chances.take_while(|&chance| self.pinned.is_some() || chance >= LEAST_CHANCE);
            guesses.extend(likely.take(most.min(self.pinned.unwrap_or(LONGEST))).map(|chance| (chance, index)));
        }
        // A stream's later guesses are less likely than its earlier ones, so any prefix of these makes whole drafts.
        guesses.sort_by(|a, b| b.0.total_cmp(&a.0));
        guesses.truncate(room);
        let count = if self.pinned.is_some() { guesses.len() } else { self.best_count(prospects.len(), &guesses) };
        let mut lengths = vec![0; prospects.len()];
        guesses[..count].iter().for_each(|&(_, index)| lengths[index] += 1);
        lengths
    }

    /// How many of the likeliest guesses to make.
    fn best_count(&self, streams: usize, guesses: &[(f64, usize)]) -> usize {
        let (Some(plain), Some((&largest, _))) = (self.time(streams as f64), self.times.last_key_value()) else {
            return 0;
        };
        let (mut tokens, mut rows, mut lengths, mut depth) = (streams as f64, streams as f64, vec![0; streams], 0);
        let mut best = (MARGIN * tokens / plain, 0);
        // A step that turns out not to pay should not be a huge one.
        for (count, &(chance, index)) in (1..).zip(guesses).take((2 * largest + 4).saturating_sub(streams)) {
            lengths[index] += 1;
            (tokens, depth) = (tokens + chance, depth.max(lengths[index]));
            rows += if self.reruns { 1.0 + chance } else { 1.0 };
            let rate = tokens / (self.time(rows).unwrap_or(plain) + f64::from(depth) * self.costs[1] * plain);
            if rate > best.0 {
                best = (rate, count);
            }
        }
        best.1
    }
}
