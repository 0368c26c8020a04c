//! How GPU kernels share out the rows of a product. A **bin** is a few rows that one matrix is read once for.
//!
//! With experts, every slot of every token counts as a row. The host never learns the routes, so it launches as many
//! bins as there could be, and those left empty end at once.

use crate::Op;

/// The experts of a product, and how its rows come to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binning {
    /// One for a plain product.
    pub experts: usize,
    /// In each token.
    pub slots: usize,
    /// If not, slot `i` takes expert `i`.
    pub routed: bool,
}

impl Binning {
    /// Of a plain product.
    pub const DENSE: Binning = Binning { experts: 1, slots: 1, routed: false };

    /// Of an op. Any but [`Op::IndexedLinear`] is dense.
    pub fn of<V>(op: &Op<V>) -> Self {
        match op {
            Op::IndexedLinear { routes, experts, slots, .. } => {
                Binning { experts: experts.count, slots: *slots, routed: routes.is_some() }
            }
            _ => Binning::DENSE,
        }
    }

    /// The rows that a busy expert can expect of this many tokens, which is what a bin's height should suit.
    pub fn busy_rows(&self, tokens: usize) -> usize {
        (3 * tokens * self.slots).div_ceil(2 * self.experts).min(tokens)
    }

    /// The most bins that this many tokens can fill.
    pub fn bins(&self, tokens: usize, height: usize) -> usize {
        let rows = tokens * self.slots;
        if self.routed {
            (rows + self.experts.min(rows) * (height - 1)) / height
        } else {
            self.slots * tokens.div_ceil(height)
        }
    }

    /// The most in a step of up to `tokens`, where `height` makes its choice from the [busy rows](Self::busy_rows).
    pub fn most_bins(&self, tokens: usize, height: impl Fn(usize) -> usize) -> usize {
        (1..=tokens).map(|tokens| self.bins(tokens, height(self.busy_rows(tokens)))).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_routes_fill_more_bins_than_are_launched() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (experts, tokens, height) = (random.usize(1..20), random.usize(1..40), 1 << random.usize(0..7));
            let binning = Binning { experts, slots: random.usize(1..=experts), routed: true };
            let (mut counts, popular) = (vec![0usize; experts], random.usize(binning.slots..=experts));
            for _ in 0..tokens {
                random.choose_multiple(0..popular, binning.slots).into_iter().for_each(|expert| counts[expert] += 1);
            }
            let filled: usize = counts.iter().map(|count| count.div_ceil(height)).sum();
            assert!((filled..=tokens * binning.slots).contains(&binning.bins(tokens, height)));
        }
    }
}
