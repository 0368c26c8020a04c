//! Checks a request and turns it into a job. This runs on the caller's thread, so a bad or huge request never holds
//! up the others.

use std::{sync::Arc, time::Duration};

use lockstep_core::{
    MAX_TOP_LOGPROBS, TokenId,
    scheduler::{Job, Refusal},
};
use lockstep_text::{ChatTemplate, Decoder, StopMatcher, Tokenizer};
use serde_json::{Map, json};

use crate::{
    Error, ErrorKind, Message, Request, Sampling,
    request::{Options, Prompt},
    sampling::check_range,
    stream::TextStream,
};

/// For `logit_bias` and for `stop_token_ids`. With both, a draw stays within what devices keep room for.
const MAX_LISTED_TOKENS: usize = 1000;
const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;
const MAX_CHOICES: usize = 128;

/// What the model needs of a request.
pub(crate) struct Preparer {
    pub tokenizer: Arc<Tokenizer>,
    pub template: Option<ChatTemplate>,
    pub eos_tokens: Vec<TokenId>,
    pub sampling: Sampling,
    pub vocabulary: usize,
    pub context: usize,
    pub timeout: Option<Duration>,
}

pub(crate) struct Prepared {
    pub job: Job,
    /// One for each choice.
    pub texts: Vec<TextStream>,
}

impl Preparer {
    pub fn prepare(&self, Request { prompt, options }: Request, n: usize, now: Duration) -> Result<Prepared, Error> {
        check_scheduling(&options, n)?;
        check_endings(&options)?;
        options.sampling.check()?;
        let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
        let sampling = options.sampling.or(self.sampling).resolve(seed, self.logit_bias(&options.logit_bias)?);
        let mut stop_tokens = self.listed("stop_token_ids", &options.stop_token_ids)?;
        if !options.ignore_eos {
            stop_tokens.extend(&self.eos_tokens);
        }

        // A chat's reply is a text of its own, and any other continues its prompt.
        let (field, continues, ids) = match prompt {
            Prompt::Chat(messages) => ("messages", false, self.encode("messages", &self.render(&messages)?, false)?),
            Prompt::Text(text) => ("prompt", true, self.encode("prompt", &text, true)?),
            Prompt::Tokens(ids) => ("prompt", true, ids),
        };
        let job = Job {
            prompt: self.known(field, &ids)?,
            sampling,
            max_tokens: options.max_tokens.unwrap_or(usize::MAX),
            min_tokens: options.min_tokens,
            stop_tokens,
            logprobs: top_count("logprobs", options.logprobs)?,
            prompt_logprobs: top_count("prompt_logprobs", options.prompt_logprobs)?,
            logits: options.logits,
            salt: options.cache_salt,
            deadline: options
                .timeout
                .into_iter()
                .chain(self.timeout)
                .min()
                .and_then(|timeout| now.checked_add(timeout)),
        };
        job.check(self.context).map_err(|refusal| match refusal {
            Refusal::EmptyPrompt => empty(field),
            Refusal::PromptTooLong => self.too_long(field, ids.len().to_string()),
        })?;
        let text = || {
            let decoder = Decoder::new(self.tokenizer.clone(), if continues { &ids } else { &[] }, true);
            TextStream::new(decoder, StopMatcher::new(options.stop.clone()), options.min_tokens)
        };
        Ok(Prepared { job, texts: std::iter::repeat_with(text).take(n).collect() })
    }

    fn render(&self, messages: &[Message]) -> Result<String, Error> {
        if messages.is_empty() {
            return Err(Error::invalid("messages", "there are no messages; give at least one"));
        }
        let Some(template) = &self.template else {
            let message =
                "this model has no chat template; give it a plain prompt, or choose an instruction-tuned model";
            return Err(Error::invalid("messages", message));
        };
        let messages: Vec<_> = messages.iter().map(|m| json!({"role": m.role, "content": m.content})).collect();
        template.render(&messages, &Map::new()).map_err(|cause| Error::invalid("messages", cause))
    }

    fn encode(&self, field: &'static str, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        // Counting the tokens of a huge text would take seconds, and no token stands for more than this many bytes.
        let fewest = text.len() / self.tokenizer.max_token_bytes().max(1);
        match fewest {
            _ if text.is_empty() => Err(empty(field)),
            _ if fewest > self.context && text.len() > 1 << 18 => {
                Err(self.too_long(field, format!("at least {fewest}")))
            }
            _ => self.tokenizer.encode(text, add_special_tokens).map_err(|cause| Error::invalid(field, cause)),
        }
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

fn check_scheduling(options: &Options, n: usize) -> Result<(), Error> {
    if !(1..=MAX_CHOICES).contains(&n) {
        return Err(Error::invalid("n", format!("n is {n}, and must be from 1 to {MAX_CHOICES}")));
    }
    if options.cache_salt.len() > MAX_SALT_BYTES {
        let message = format!("cache_salt has {} bytes, and the limit is {MAX_SALT_BYTES}", options.cache_salt.len());
        return Err(Error::invalid("cache_salt", message));
    }
    if options.timeout.is_some_and(|timeout| timeout.is_zero()) {
        return Err(Error::invalid("timeout", "timeout is 0, and must be more"));
    }
    Ok(())
}

fn check_endings(options: &Options) -> Result<(), Error> {
    if let Some(max_tokens) = options.max_tokens.filter(|&max_tokens| max_tokens < options.min_tokens) {
        let message = format!("min_tokens is {}, which is more than max_tokens, {max_tokens}", options.min_tokens);
        return Err(Error::invalid("min_tokens", message));
    }
    if options.stop.len() > MAX_STOP_STRINGS
        || options.stop.iter().any(|stop| !(1..=MAX_STOP_BYTES).contains(&stop.len()))
    {
        let message = format!("stop takes at most {MAX_STOP_STRINGS} strings, of 1 to {MAX_STOP_BYTES} bytes each");
        return Err(Error::invalid("stop", message));
    }
    Ok(())
}

fn top_count(field: &'static str, count: Option<usize>) -> Result<Option<u8>, Error> {
    match count {
        Some(count) if count > MAX_TOP_LOGPROBS => {
            Err(Error::invalid(field, format!("{field} asks for {count} tokens, and the limit is {MAX_TOP_LOGPROBS}")))
        }
        _ => Ok(count.map(|count| count as u8)),
    }
}
