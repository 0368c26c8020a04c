//! Guesses that a reply goes on as the text did the last time that it ended the same way.

use std::collections::HashMap;

use super::{Ask, Drafter};
use crate::{DeviceError, Executor, SequenceId, TokenId};

/// A match this long is as good as any.
const LONG_ENOUGH: usize = 32;
/// The most places that one lookup tries.
const MOST_TRIED: usize = 256;

/// Looks continuations up in the prompt and the reply so far.
#[derive(Debug, Default)]
pub struct Ngram(HashMap<SequenceId, Index>);

/// Where each pair of neighbouring tokens has been. A place is the position after the pair.
#[derive(Debug, Default)]
struct Index {
    latest: HashMap<[TokenId; 2], u32>,
    /// For each place, the one before with the same pair, or zero.
    earlier: Vec<u32>,
    /// How far back the last match was. A copy usually goes on from there.
    distance: usize,
}

impl Index {
    /// The length of the longest earlier match of the end of `tokens`, whose distance is then kept.
    fn search(&mut self, tokens: &[TokenId]) -> Option<usize> {
        for place in self.earlier.len()..=tokens.len() {
            let pair = tokens[..place].last_chunk();
            self.earlier.push(pair.and_then(|&pair| self.latest.insert(pair, place as u32)).unwrap_or(0));
        }
        let length = |place: usize| {
            tokens[..place].iter().rev().zip(tokens.iter().rev()).take(LONG_ENOUGH).take_while(|(a, b)| a == b).count()
        };
        let chain = std::iter::successors(Some(tokens.len()), |&place| Some(self.earlier[place] as usize));
        let resumed = (self.distance > 0).then(|| tokens.len() - self.distance);
        let mut best = (1, 0);
        for place in resumed.into_iter().chain(chain.skip(1).take_while(|&place| place > 0).take(MOST_TRIED)) {
            best = std::cmp::max_by_key((length(place), place), best, |&(length, _)| length);
            if best.0 == LONG_ENOUGH {
                break;
            }
        }
        (best.1 > 0).then(|| {
            self.distance = tokens.len() - best.1;
            best.0
        })
    }
}

impl Drafter for Ngram {
    fn cost(&self) -> f64 {
        0.0
    }

    fn streak(&mut self, id: SequenceId, tokens: &[TokenId], _: usize) -> Option<usize> {
        // Any match has its pair, so only what comes before that tells one from another.
        self.0.entry(id).or_default().search(tokens).map(|length| length - 2)
    }

    fn propose(&mut self, asks: &[Ask<'_>], _: &mut dyn Executor) -> Result<Vec<Vec<TokenId>>, DeviceError> {
        let guesses = |ask: &Ask<'_>| {
            let distance = self.0.get(&ask.sequence.id).map_or(0, |index| index.distance);
            ask.tokens()[ask.tokens().len() - distance..].iter().copied().cycle().take(ask.count).collect()
        };
        Ok(asks.iter().map(guesses).collect())
    }

    fn forget(&mut self, id: SequenceId) {
        self.0.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_match_found_is_the_longest_that_there_is() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let (mut index, mut tokens, kinds) = (Index::default(), Vec::new(), random.u32(1..6));
            while tokens.len() < 120 {
                tokens.extend((0..random.usize(1..5)).map(|_| TokenId(random.u32(..kinds))));
                let matches = |place: usize, length: usize| tokens[..place].ends_with(&tokens[tokens.len() - length..]);
                let lengths = (2..=LONG_ENOUGH.min(tokens.len())).rev();
                let longest = lengths.into_iter().find(|&length| (0..tokens.len()).any(|place| matches(place, length)));
                assert_eq!(index.search(&tokens), longest, "{tokens:?}");
                assert!(longest.is_none_or(|length| matches(tokens.len() - index.distance, length)));
            }
        }
    }
}
