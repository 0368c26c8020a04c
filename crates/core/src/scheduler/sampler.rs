//! Turns a sequence's settings and history into its next draw. Devices keep no sampling state, so a preempted
//! sequence needs none restored.

use std::collections::BTreeMap;

use super::{Job, Sampling};
use crate::{
    Adjustment, Choice, Draw, Mask, TokenId,
    arithmetic::{LOWEST, flush},
};

#[derive(Clone, Debug)]
pub(super) struct Sampler {
    pub settings: Sampling,
    /// Every token whose logit is penalised or biased.
    marked: BTreeMap<TokenId, Mark>,
    /// Sorted, and each once.
    stop_tokens: Vec<TokenId>,
    /// Stop tokens are banned until the sequence has this many tokens.
    min_length: usize,
    pub logprobs: Option<u8>,
    pub logits: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    in_prompt: bool,
    generated: u32,
    bias: f32,
}

impl Sampler {
    pub fn new(job: &Job) -> Self {
        let (settings, prompt) = (job.sampling.clone(), job.own_prompt());
        let mut marked = BTreeMap::<TokenId, Mark>::new();
        if settings.repetition_penalty != 1.0 {
            prompt[job.source_places()..].iter().for_each(|&token| marked.entry(token).or_default().in_prompt = true);
        }
        settings.logit_bias.iter().for_each(|&(token, bias)| marked.entry(token).or_default().bias = bias);
        let mut stop_tokens = job.stop_tokens.clone();
        stop_tokens.sort_unstable();
        stop_tokens.dedup();
        let min_length = prompt.len().saturating_add(job.min_tokens);
        Sampler { settings, marked, stop_tokens, min_length, logprobs: job.logprobs, logits: job.logits }
    }

    pub fn stops_at(&self, token: TokenId) -> bool {
        self.stop_tokens.binary_search(&token).is_ok()
    }

    pub fn stop_count(&self) -> usize {
        self.stop_tokens.len()
    }

    pub fn offset_seed(&mut self, offset: u64) {
        self.settings.seed = self.settings.seed.wrapping_add(offset);
    }

    pub fn record(&mut self, generated: TokenId) {
        let Sampling { repetition_penalty, presence_penalty, frequency_penalty, .. } = self.settings;
        if repetition_penalty != 1.0 || presence_penalty != 0.0 || frequency_penalty != 0.0 {
            self.marked.entry(generated).or_default().generated += 1;
        }
    }

    /// The draw for the token that will stand at `position`.
    pub fn draw(&self, position: usize, mask: Option<Mask>) -> Draw {
        let must_stop =
            |mask: &Mask| mask.count() == self.stop_tokens.iter().filter(|&&stop| mask.allows(stop)).count();
        let may_stop = position >= self.min_length || mask.as_ref().is_some_and(must_stop);
        let adjustments = self.adjustments(if may_stop { &[] } else { &self.stop_tokens });
        Draw { choice: self.choice(position), adjustments, mask, logprobs: self.logprobs, logits: self.logits }
    }

    fn choice(&self, position: usize) -> Choice {
        self.settings.filters.map_or(Choice::Greedy, |filters| {
            let key = mix(mix(self.settings.seed) ^ position as u64);
            Choice::Random { filters, key: [key as u32, (key >> 32) as u32] }
        })
    }

    fn adjustments(&self, banned: &[TokenId]) -> Vec<Adjustment> {
        if self.marked.is_empty() && banned.is_empty() {
            return Vec::new();
        }
        let allowed = self.marked.iter().filter(|(token, _)| banned.binary_search(token).is_err());
        let bans = banned.iter().map(|&token| Adjustment { token, if_positive: 0.0, if_negative: 0.0, add: LOWEST });
        allowed.map(|(&token, mark)| self.adjustment(token, mark)).chain(bans).collect()
    }

    fn adjustment(&self, token: TokenId, mark: &Mark) -> Adjustment {
        let Sampling { repetition_penalty, presence_penalty, frequency_penalty, .. } = self.settings;
        let factor = if mark.in_prompt || mark.generated > 0 { repetition_penalty } else { 1.0 };
        let presence = if mark.generated > 0 { presence_penalty } else { 0.0 };
        let add = flush(mark.bias - presence - frequency_penalty * mark.generated as f32);
        Adjustment { token, if_positive: 1.0 / factor, if_negative: factor, add }
    }
}

/// One round of SplitMix64.
pub(crate) fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repetition_counts_the_prompt_and_the_other_penalties_only_the_reply() {
        let settings = Sampling {
            repetition_penalty: 2.0,
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            logit_bias: vec![(TokenId(3), 1.0), (TokenId(4), 100.0)],
            ..Sampling::default()
        };
        let mut sampler = Sampler::new(&Job { sampling: settings, prompt: vec![TokenId(1)], ..Job::default() });
        sampler.record(TokenId(2));
        sampler.record(TokenId(2));
        let adjustments = sampler.adjustments(&[TokenId(4)]);
        let adjusted: Vec<_> = adjustments.iter().map(|a| (a.token.0, a.apply(8.0), a.apply(-8.0))).collect();
        assert_eq!(adjusted, [(1, 4.0, -16.0), (2, 3.0, -17.0), (3, 9.0, -7.0), (4, LOWEST, LOWEST)]);
    }
}
