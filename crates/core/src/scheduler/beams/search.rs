//! The rules of a beam search, which are transformers'. Nothing here knows of pages or steps.

use std::{cmp::Ordering, fmt::Debug, sync::Arc};

use super::super::Ending;
use crate::{Adjustment, Drawn, Logprobs, TokenId, arithmetic::LOWEST};

/// How a job searches.
#[derive(Clone, Debug)]
pub struct Beams {
    /// The beams that go on from each token, and the results that are kept.
    pub width: usize,
    /// A result's score is its log-probability over its length to this power.
    pub length_penalty: f32,
    /// When there are enough results.
    pub stopping: Stopping,
    /// Tokens at the end of the prompt that count towards that length.
    pub forced: usize,
    /// What else ends a beam.
    pub stops: Option<Arc<dyn Stops>>,
}

/// When a search that has all its results ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopping {
    /// At once.
    WhenFull,
    /// When the best beam would be no better than them at its present length.
    WhenUnlikely,
    /// When it could be no better at any length.
    WhenImpossible,
}

/// A reason to end a reply that only its text shows.
pub trait Stops: Debug + Send + Sync {
    /// Whether `next` ends `reply`.
    fn ends(&self, reply: &[TokenId], next: TokenId) -> bool;
}

/// One way for a beam to go on.
pub struct Candidate {
    pub beam: usize,
    pub drawn: Drawn,
    /// Its log-probability after penalties, and then the beam's with it.
    pub score: f32,
}

#[derive(Clone, Copy, Debug)]
struct Path {
    score: f32,
    /// In the tree.
    last: Option<usize>,
    ending: Option<Ending>,
}

#[derive(Debug)]
pub struct Search {
    pub beams: Beams,
    /// Candidates to consider, so that enough are left if each stop token ends some.
    breadth: usize,
    /// The most that can matter from any one beam, since it has each stop token once.
    pub breadth_each: usize,
    max_tokens: usize,
    length: usize,
    /// Every token that has been kept, with the one before it.
    tree: Vec<(Option<usize>, Drawn)>,
    running: Vec<Path>,
    /// Best first.
    results: Vec<Path>,
}

fn best_first(a: &(TokenId, f32), b: &(TokenId, f32)) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// The best `count` tokens after a greedy draw, each with its log-probability before and after `adjustments`. The draw
/// has all the logits, unless its own list will do.
pub fn best_tokens(drawn: &Drawn, adjustments: &[Adjustment], count: usize) -> Vec<(TokenId, f32, f32)> {
    let Some(Logprobs { chosen, top }) = &drawn.logprobs else { return Vec::new() };
    let Some(logits) = &drawn.logits else {
        return top.iter().take(count).map(|&(token, logprob)| (token, logprob, logprob)).collect();
    };
    let logprob = |token: TokenId| logits[token.index()] - logits[drawn.token.index()] + chosen;
    let mut all: Vec<_> = (0..logits.len() as u32).map(|id| (TokenId(id), logprob(TokenId(id)))).collect();
    adjustments.iter().for_each(|entry| all[entry.token.index()].1 = entry.apply(logprob(entry.token)));
    if count < all.len() {
        all.select_nth_unstable_by(count, best_first);
        all.truncate(count);
    }
    all.sort_unstable_by(best_first);
    all.into_iter().filter(|&(_, score)| score > LOWEST).map(|(token, score)| (token, logprob(token), score)).collect()
}

impl Search {
    pub fn new(beams: Beams, stop_tokens: usize, max_tokens: usize) -> Self {
        let (breadth, running) =
            (beams.width * (1 + stop_tokens.max(1)), vec![Path { score: 0.0, last: None, ending: None }]);
        let breadth_each = breadth.min(2 * beams.width + stop_tokens);
        Search { beams, breadth, breadth_each, max_tokens, length: 0, tree: Vec::new(), running, results: Vec::new() }
    }

    /// Beams that are going on.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// Takes every beam's candidates. Returns the parent and the token of each new beam, which are none if it is over.
    ///
    /// `ends` may have to read a reply, so it is asked only about the few that matter.
    pub fn advance(
        &mut self,
        mut candidates: Vec<Candidate>,
        ends: impl Fn(usize, TokenId) -> Option<Ending>,
    ) -> Vec<(usize, TokenId)> {
        candidates.iter_mut().for_each(|candidate| candidate.score += self.running[candidate.beam].score);
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.length += 1;
        let (before, width, mut children) = (std::mem::take(&mut self.running), self.beams.width, Vec::new());
        for (rank, Candidate { beam, drawn, score }) in candidates.into_iter().take(self.breadth).enumerate() {
            if rank >= width && (children.len() == width || self.length == self.max_tokens) {
                break;
            }
            let ending = ends(beam, drawn.token);
            let path = Path { score, last: Some(self.tree.len()), ending };
            match ending.or((self.length == self.max_tokens).then_some(Ending::Length)) {
                ending @ Some(_) if rank < width => {
                    self.results.push(Path { score: self.normalised(score, self.length), ending, ..path })
                }
                None => {
                    self.running.push(path);
                    children.push((beam, drawn.token));
                }
                _ => continue,
            }
            self.tree.push((before[beam].last, drawn));
        }
        self.results.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.results.truncate(width);
        if self.is_over() { Vec::new() } else { children }
    }

    /// The tokens and the ending of each result, best first. If the search is `cut` short, running beams count too,
    /// and all say so: a finished one might not have been the answer.
    pub fn results(&self, cut: Option<Ending>) -> Vec<(Vec<Drawn>, Ending)> {
        let unfinished = |path: &Path| Path { score: self.normalised(path.score, self.length.max(1)), ..*path };
        let mut paths: Vec<_> =
            self.results.iter().copied().chain(self.running.iter().filter(|_| cut.is_some()).map(unfinished)).collect();
        paths.sort_by(|a, b| b.score.total_cmp(&a.score));
        let result = |path: Path| {
            let nodes: Vec<_> = std::iter::successors(path.last, |&node| self.tree[node].0).collect();
            (
                nodes.into_iter().rev().map(|node| self.tree[node].1.clone()).collect(),
                cut.or(path.ending).unwrap_or(Ending::Length),
            )
        };
        paths.into_iter().map(result).collect()
    }

    fn normalised(&self, score: f32, length: usize) -> f32 {
        score / libm::pow((length + self.beams.forced) as f64, self.beams.length_penalty.into()) as f32
    }

    fn is_over(&self) -> bool {
        let Beams { width, length_penalty, stopping, .. } = self.beams;
        let (Some(best), Some(worst)) = (self.running.first(), self.results.get(width - 1)) else { return false };
        let length =
            if stopping == Stopping::WhenImpossible && length_penalty > 0.0 { self.max_tokens } else { self.length };
        stopping == Stopping::WhenFull || self.normalised(best.score, length) <= worst.score
    }
}
