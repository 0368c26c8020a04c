//! One job in progress: a count of computed tokens catching up with the known ones.

use super::{Ending, Job, Update, sampler::Sampler};
use crate::{Choice, Draw, Drawn, Outcome, PageId, Position, SequenceId, Span, TokenId};

#[derive(Debug)]
pub(super) struct Sequence {
    pub id: SequenceId,
    pub pages: Vec<PageId>,
    /// Tokens whose keys and values are in `pages`.
    pub computed: usize,
    /// The prompt, then the reply so far.
    tokens: Vec<TokenId>,
    prompt_length: usize,
    /// The sequence ends when it has this many tokens.
    max_length: usize,
    /// Stop tokens are banned until it has this many.
    min_length: usize,
    /// The first position whose logits are still wanted.
    next_draw: usize,
    stop_tokens: Vec<TokenId>,
    sampler: Sampler,
    logprobs: Option<u8>,
    prompt_logprobs: Option<u8>,
    logits: bool,
}

impl Sequence {
    pub fn new(id: SequenceId, mut job: Job, context: usize) -> Self {
        let prompt_length = job.prompt.len();
        job.stop_tokens.sort_unstable();
        job.stop_tokens.dedup();
        Sequence {
            id,
            pages: Vec::new(),
            computed: 0,
            prompt_length,
            max_length: prompt_length.saturating_add(job.max_tokens).min(context),
            min_length: prompt_length.saturating_add(job.min_tokens),
            next_draw: if job.prompt_logprobs.is_some() { 0 } else { prompt_length - 1 },
            stop_tokens: job.stop_tokens,
            sampler: Sampler::new(job.sampling, &job.prompt),
            tokens: job.prompt,
            logprobs: job.logprobs,
            prompt_logprobs: job.prompt_logprobs,
            logits: job.logits,
        }
    }

    pub fn known(&self) -> usize {
        self.tokens.len()
    }

    /// The end of the longest next span that has at most `tokens` tokens and `draws` draws.
    pub fn reach(&self, tokens: usize, draws: usize) -> usize {
        self.known().min(self.computed + tokens).min(self.next_draw + draws)
    }

    /// The span from the first token not computed up to `end`. The pages must already cover it.
    pub fn span(&self, end: usize) -> Span {
        Span {
            sequence: self.id,
            start: Position(self.computed as u32),
            tokens: self.tokens[self.computed..end].to_vec(),
            fed: None,
            pages: self.pages.clone(),
            draws: (self.next_draw..end).map(|position| self.draw(position + 1)).collect(),
        }
    }

    /// The draw for the token at `position`.
    fn draw(&self, position: usize) -> Draw {
        if position < self.prompt_length {
            let choice = Choice::Given(self.tokens[position]);
            return Draw { logprobs: self.prompt_logprobs, logits: self.logits, ..choice.into() };
        }
        let banned = if position < self.min_length { &self.stop_tokens[..] } else { &[] };
        Draw {
            choice: self.sampler.choice(position),
            adjustments: self.sampler.adjustments(banned),
            logprobs: self.logprobs,
            logits: self.logits,
        }
    }

    /// Takes in the outcomes of `span`'s draws.
    pub fn settle(&mut self, span: &Span, outcomes: Vec<Outcome>) -> Update {
        let mut update = Update { sequence: self.id, scored: Vec::new(), generated: None, ending: None };
        self.computed = span.end();
        for outcome in outcomes {
            self.next_draw += 1;
            match outcome {
                Err(_) => return Update { ending: Some(Ending::NotFinite), ..update },
                Ok(drawn) if self.next_draw < self.prompt_length => update.scored.push(drawn),
                Ok(_) if self.known() == self.max_length => update.ending = Some(Ending::Length),
                Ok(drawn) => {
                    update.ending = self.append(&drawn);
                    update.generated = Some(drawn);
                }
            }
        }
        update
    }

    fn append(&mut self, drawn: &Drawn) -> Option<Ending> {
        self.tokens.push(drawn.token);
        self.sampler.record(drawn.token);
        if self.stop_tokens.binary_search(&drawn.token).is_ok() {
            Some(Ending::StopToken)
        } else {
            (self.known() == self.max_length).then_some(Ending::Length)
        }
    }
}
