//! Checks a request and turns it into jobs. This runs on the caller's thread, so a bad or huge request, or a grammar
//! that is slow to compile, never holds up the others.

mod beams;
mod chat;
mod checks;
mod encoded;
mod images;
mod reading;
mod replay;

use std::{sync::Arc, time::Duration};

use chat::Turn;
use checks::top_count;
pub(crate) use checks::{MAX_REPLIES, reply_count};
pub(crate) use encoded::Inputs;
use images::Placed;
use lockstep_core::{
    TokenId,
    scheduler::{Job, Refusal},
};
use lockstep_models::{Intake, Pooling};
use lockstep_text::{Chat, Grammars, Tokenizer};
use reading::Reading;

use crate::{
    Error, ErrorKind, Request, Sampling,
    adapters::Adaptable,
    guide::Guide,
    output::Output,
    request::{ChatOptions, Options, Prompt},
    sampling::check_range,
};

/// For `logit_bias` and for `stop_token_ids`.
const MAX_LISTED_TOKENS: usize = 1000;
/// Each choice has its own copy of its prompt.
const MAX_BATCH_TOKENS: usize = 1 << 24;

const MAX_PROMPT_LOGPROBS: usize = 1 << 20;

/// What the model needs of a request.
pub(crate) struct Preparer {
    pub tokenizer: Arc<Tokenizer>,
    pub chat: Option<Chat>,
    pub grammars: Grammars,
    /// The special tokens that mark thinking and tool calls.
    pub markers: Vec<u32>,
    pub eos_tokens: Vec<TokenId>,
    pub sampling: Sampling,
    pub vocabulary: usize,
    pub logits: usize,
    pub context: usize,
    pub timeout: Option<Duration>,
    pub adaptable: Adaptable,
    pub inputs: Inputs,
    pub speculates: bool,
}

/// One prompt of a request.
pub(crate) struct Prepared {
    pub job: Job,
    /// As its caller knows it.
    pub prompt: Arc<[u32]>,
    /// Present if it is to be embedded.
    pub pooling: Option<Pooling>,
    pub choices: Vec<(Output, Guide)>,
}

/// A request's prompts, and what only a chat has.
#[derive(Default)]
struct Tokenized {
    prompts: Vec<Vec<u32>>,
    turn: Option<Turn>,
    media: Vec<Placed>,
}

impl Preparer {
    pub fn prepare(
        &self,
        Request { prompt, options }: Request,
        n: usize,
        now: Duration,
    ) -> Result<Vec<Prepared>, Error> {
        checks::check(&options)?;
        self.check_kind(&options)?;
        let mut job = self.job(&options, now)?;
        let (beams, opening) = (self.beams(&options, n)?, self.opening(&options)?);
        let field = if matches!(prompt, Prompt::Chat(_)) { "messages" } else { "prompt" };
        let Tokenized { prompts, turn, media } =
            self.tokenize(prompt, &options, |text| self.check_bytes(field, text))?;
        let tokens = n * prompts.iter().map(Vec::len).sum::<usize>();
        let mut check = |ids: &[u32]| {
            job.prompt = self.places(self.known(field, ids)?, &opening)?;
            job.check(self.context).map_err(|refusal| match refusal {
                Refusal::EmptyPrompt => empty(field),
                Refusal::PromptTooLong => self.too_long(field, ids.len().to_string()),
            })
        };
        for (index, ids) in prompts.iter().enumerate() {
            check(ids).map_err(|error| error.among("prompt", index, prompts.len()))?;
        }
        if tokens > MAX_BATCH_TOKENS {
            return Err(Error::invalid(
                "n",
                format!("the prompts times n come to {tokens} tokens, and the limit is {MAX_BATCH_TOKENS}"),
            ));
        }
        let scores = options.prompt_logprobs.map_or(0, |top| tokens * (top + 1));
        if scores > MAX_PROMPT_LOGPROBS {
            return Err(Error::invalid(
                field,
                format!("the prompts would have {scores} log-probabilities, and the limit is {MAX_PROMPT_LOGPROBS}"),
            ));
        }
        let reading = Reading::new(self, &options, turn.as_ref())?;
        reading.check_search(beams.is_some())?;
        job.inputs = self.cut(media)?;
        (job.mask, job.prompt) = (reading.mask.clone(), Vec::new());
        let prepared = |ids: Vec<u32>| {
            let mut job = Job { prompt: self.places(self.known(field, &ids)?, &opening)?, ..job.clone() };
            self.add_source(&mut job, &ids);
            job.sampling.seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
            let seeds = (0..n as u64).map(|choice| job.sampling.seed.wrapping_add(choice));
            let choices: Vec<_> = seeds.map(|seed| reading.start(self, &options, &ids, seed)).collect();
            // The first token of the opening is the decoder's own, and any other was forced on it.
            job.beams =
                beams.clone().map(|beams| self.search(beams, opening.len().saturating_sub(1), &options, &choices[0].0));
            Ok(Prepared { job, prompt: ids.into(), pooling: None, choices })
        };
        prompts.into_iter().map(prepared).collect()
    }

    /// The ids of a request's one prompt, however many there are.
    pub fn prompt_tokens(&self, Request { prompt, options }: Request) -> Result<Vec<u32>, Error> {
        Ok(self.tokenize(prompt, &options, |_| Ok(()))?.prompts.concat())
    }

    /// All that every prompt of a request has alike, but for the adapter and the mask.
    fn job(&self, options: &Options, now: Duration) -> Result<Job, Error> {
        let mut stop_tokens = self.listed("stop_token_ids", &options.stop_token_ids)?;
        if !options.ignore_eos {
            stop_tokens.extend(&self.eos_tokens);
        }
        let timeout = options.timeout.into_iter().chain(self.timeout).min();
        let mut sampling = options.sampling.or(self.sampling);
        sampling.temperature = options.search.width().map(|_| 0.0).or(sampling.temperature);
        Ok(Job {
            sampling: sampling.resolve(0, self.logit_bias(&options.logit_bias)?),
            max_tokens: options.max_tokens.unwrap_or(usize::MAX),
            min_tokens: options.min_tokens,
            stop_tokens,
            logprobs: top_count("logprobs", options.logprobs)?,
            prompt_logprobs: top_count("prompt_logprobs", options.prompt_logprobs)?,
            logits: options.logits,
            salt: options.cache_salt.clone(),
            deadline: timeout.and_then(|timeout| now.checked_add(timeout)),
            ..Job::default()
        })
    }

    /// `admit` sees each text first.
    fn tokenize(
        &self,
        prompt: Prompt,
        options: &Options,
        admit: impl Fn(&str) -> Result<(), Error>,
    ) -> Result<Tokenized, Error> {
        let encode = |field, text: &str, marked| {
            admit(text).and_then(|()| self.encode(field, text, options.add_special_tokens.unwrap_or(marked)))
        };
        match prompt {
            Prompt::Chat(messages) => {
                let mut media = self.lay_out(&messages)?;
                let (text, turn) = self.render(&messages, options)?;
                let ids = encode("messages", &images::with_tiles(text, &media)?, false)?;
                Ok(Tokenized { prompts: vec![self.expand(ids, &mut media)?], turn: Some(turn), media })
            }
            _ if options.chat != ChatOptions::default() => {
                Err(Error::invalid("prompt", "tools, thinking and template variables need a chat, not a plain prompt"))
            }
            Prompt::Texts(texts) => {
                let encode = |text: &String| match &options.src_lang {
                    Some(code) => admit(text).and_then(|()| self.encode_source(text, code)),
                    None => encode("prompt", &self.inputs.cased(text), true),
                };
                Ok(Tokenized { prompts: texts.iter().map(encode).collect::<Result<_, _>>()?, ..Tokenized::default() })
            }
            Prompt::Tokens(_) if options.src_lang.is_some() => {
                Err(Error::invalid("src_lang", "src_lang is for a text; token ids must have their language among them"))
            }
            Prompt::Tokens(prompts) => Ok(Tokenized { prompts, ..Tokenized::default() }),
        }
    }

    /// Refuses what this kind of model has no use for.
    fn check_kind(&self, options: &Options) -> Result<(), Error> {
        Err(match self.inputs.intake {
            Intake::Embedding(_) => Error::invalid("model", "this is an embedding model, and generates no text"),
            Intake::Source(_) if options.prompt_logprobs.is_some() => {
                Error::invalid("prompt_logprobs", "an encoder-decoder gives its prompt no log-probabilities")
            }
            _ if options.truncation.is_some() => {
                Error::invalid("truncate_prompt_tokens", "truncate_prompt_tokens is only for embeddings")
            }
            _ => return Ok(()),
        })
    }

    /// Counting the tokens of a huge text would take seconds, and no token stands for more than so many bytes.
    fn check_bytes(&self, field: &'static str, text: &str) -> Result<(), Error> {
        match text.len() / self.tokenizer.max_token_bytes().max(1) {
            _ if text.is_empty() => Err(empty(field)),
            fewest if fewest > self.context && text.len() > 1 << 18 => {
                Err(self.too_long(field, format!("at least {fewest}")))
            }
            _ => Ok(()),
        }
    }

    fn encode(&self, field: &'static str, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        self.tokenizer.encode(text, add_special_tokens).map_err(|cause| Error::invalid(field, cause))
    }

    fn known(&self, field: &'static str, ids: &[u32]) -> Result<Vec<TokenId>, Error> {
        match ids.iter().find(|&&id| id as usize >= self.vocabulary) {
            Some(id) => {
                let message = format!("{field} has token id {id}, but the model's ids end at {}", self.vocabulary - 1);
                Err(Error::invalid(field, message))
            }
            None => Ok(ids.iter().copied().map(TokenId).collect()),
        }
    }

    fn listed(&self, field: &'static str, ids: &[u32]) -> Result<Vec<TokenId>, Error> {
        if ids.len() > MAX_LISTED_TOKENS {
            return Err(Error::invalid(
                field,
                format!("{field} has {} tokens, and the limit is {MAX_LISTED_TOKENS}", ids.len()),
            ));
        }
        self.known(field, ids)
    }

    fn logit_bias(&self, bias: &[(u32, f32)]) -> Result<Vec<(TokenId, f32)>, Error> {
        let (ids, amounts): (Vec<u32>, Vec<f32>) = bias.iter().copied().unzip();
        amounts.iter().try_for_each(|&amount| check_range("logit_bias", amount, -100.0..=100.0))?;
        Ok(self.listed("logit_bias", &ids)?.into_iter().zip(amounts).collect())
    }

    fn too_long(&self, field: &'static str, tokens: String) -> Error {
        let message = format!(
            "the prompt has {tokens} tokens, but the maximum context length is {} tokens, reply included; shorten it",
            self.context
        );
        Error::new(ErrorKind::ContextLengthExceeded, message).at(field)
    }
}

fn empty(field: &'static str) -> Error {
    Error::invalid(field, "the prompt is empty; give at least one token to continue")
}
