//! What the scheduler is asked to do, and what it reports back.

use std::{sync::Arc, time::Duration};

use super::{Beams, Input, Purpose};
use crate::{Drawn, Filters, Mask, PAGE_TOKENS, Row, SequenceId, TokenId, adapter::Adapter};

/// One sequence to generate. The caller has checked its token ids and the ranges of its settings.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The tokens to continue.
    pub prompt: Vec<TokenId>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// Stop after this many tokens, or at the end of the context. Zero only scores the prompt.
    pub max_tokens: usize,
    /// Stop tokens are banned until this many tokens have been generated, unless a mask allows nothing else.
    pub min_tokens: usize,
    /// Generating one of these ends the sequence.
    pub stop_tokens: Vec<TokenId>,
    /// What the first token may be. [`Scheduler::set_mask`](super::Scheduler::set_mask) says so for later ones.
    pub mask: Option<Mask>,
    /// Report each generated token's log-probability, with this many alternatives.
    pub logprobs: Option<u8>,
    /// The same for each token of the prompt after the first.
    pub prompt_logprobs: Option<u8>,
    /// Report the logits behind each reported token.
    pub logits: bool,
    /// Only jobs with the same salt share pages.
    pub salt: String,
    /// What it runs through. Only jobs whose adapters have the same numbers share pages.
    pub adapter: Option<Arc<Adapter>>,
    /// When to end it, however far it has come.
    pub deadline: Option<Duration>,
    /// If there are any, the prompt ends with all but the last token of an earlier reply, and these are the masks of that
    /// reply's tokens. Each gets the draw that it had then. The last is reported as generated, and the others as scored.
    pub replayed: Arc<[Option<Mask>]>,
    /// What the encoder must make parts of the prompt from, in order.
    pub inputs: Arc<[Input]>,
    /// What becomes of those.
    pub purpose: Purpose,
    /// If present, the job's choices are the best results of a search, and each is reported when that ends.
    pub beams: Option<Beams>,
}

impl Job {
    /// Tokens of the prompt that are no part of a replayed reply.
    pub(super) fn own_prompt(&self) -> &[TokenId] {
        &self.prompt[..self.prompt.len() - self.replayed.len().saturating_sub(1)]
    }

    /// Those at its start that only hold the places of a source.
    pub(super) fn source_places(&self) -> usize {
        let source = self.inputs.first().filter(|_| self.purpose == Purpose::Source);
        source.map_or(0, |source| source.outputs.next_multiple_of(PAGE_TOKENS))
    }

    /// Whether a scheduler with this context would accept the job.
    pub fn check(&self, context: usize) -> Result<(), Refusal> {
        match self.prompt.len() {
            0 => Err(Refusal::EmptyPrompt),
            length if length + self.max_tokens.min(1) > context => Err(Refusal::PromptTooLong),
            _ => Ok(()),
        }
    }
}

/// How a job's tokens are chosen.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// `None` is greedy.
    pub filters: Option<Filters>,
    /// With a token's position, this decides all of its randomness.
    pub seed: u64,
    /// Divides positive logits, and multiplies negative ones, of tokens in the prompt or the reply.
    pub repetition_penalty: f32,
    /// Subtracted from the logits of tokens in the reply.
    pub presence_penalty: f32,
    /// Subtracted once for each time that a token occurs in the reply.
    pub frequency_penalty: f32,
    /// Added to single logits.
    pub logit_bias: Vec<(TokenId, f32)>,
}

impl Default for Sampling {
    fn default() -> Self {
        Sampling {
            filters: None,
            seed: 0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
        }
    }
}

/// Why a job was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is nothing to continue.
    EmptyPrompt,
    /// The prompt leaves no room in the context.
    PromptTooLong,
}

/// What a step did for one sequence. Each accepted guess brings a further update.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    /// Whose it is.
    pub sequence: SequenceId,
    /// When it first held pages.
    pub started: Option<Duration>,
    /// Prompt tokens that it has taken from the cache so far.
    pub cached_tokens: usize,
    /// How much of the prompt is done, if that is more than before.
    pub prefilled: Option<usize>,
    /// Prompt tokens scored in this step. Each is reported once, even if it is computed again.
    pub scored: Vec<Drawn>,
    /// The token generated in this step.
    pub generated: Option<Drawn>,
    /// The encoder's output, for [`Purpose::Result`].
    pub encoded: Option<Arc<[Row]>>,
    /// Present if the sequence has ended and left the scheduler.
    pub ending: Option<Ending>,
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It generated a stop token.
    StopToken,
    /// It reached `max_tokens` or the end of the context.
    Length,
    /// Its logits held an infinity or a NaN.
    NotFinite,
    /// The device failed with it again and again, at last with nothing else running.
    Fault,
    /// Its deadline came.
    Timeout,
    /// It was cancelled.
    Cancelled,
}
