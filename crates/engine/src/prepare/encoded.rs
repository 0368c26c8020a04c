//! Prompts that go through an encoder whole: a decoder's source, and a text to embed.

use std::{borrow::Cow, sync::Arc, time::Duration};

use lockstep_core::{
    PAGE_TOKENS, TokenId,
    scheduler::{Input, Job, Purpose},
};
use lockstep_models::{Intake, Tile, Words};

use super::{Prepared, Preparer, checks, empty, images::MOST_HELD_MIB, reading::Reading};
use crate::{
    Error, ErrorKind, Request, encoder,
    queue::Queue,
    request::{Options, Prompt},
};

/// What a model's encoder takes.
pub(crate) struct Inputs {
    pub(super) intake: Intake,
    pub(super) wanted: encoder::Wanted,
    /// The most rows of output that one input may have on this device.
    pub(super) most_outputs: usize,
    /// The MiB of pixels that unfinished requests hold.
    pub(super) held: Arc<Queue>,
    default_language: Option<u32>,
}

impl Inputs {
    pub fn new(intake: Intake, wanted: encoder::Wanted, most_outputs: usize, default_language: Option<u32>) -> Self {
        Inputs { intake, wanted, most_outputs, held: Queue::new(MOST_HELD_MIB), default_language }
    }

    pub(super) fn has_video_parts(&self) -> bool {
        matches!(&self.intake, Intake::Images(vision) if vision.has_video_parts())
    }

    pub(super) fn cased<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.intake {
            Intake::Embedding(embedder) if embedder.lower_case => text.to_lowercase().into(),
            _ => text.into(),
        }
    }

    fn check_length(&self, tokens: usize) -> Result<(), Error> {
        let message = || {
            format!(
                "the prompt has {tokens} tokens, but the model's encoder takes at most {}; shorten it",
                self.most_outputs
            )
        };
        match tokens {
            0 => Err(empty("prompt")),
            _ if tokens > self.most_outputs => {
                Err(Error::new(ErrorKind::ContextLengthExceeded, message()).at("prompt"))
            }
            _ => Ok(()),
        }
    }
}

fn encode(job: &mut Job, purpose: Purpose, words: &Words, ids: &[u32]) {
    let Tile { digest, content } = words.tile(ids);
    (job.purpose, job.inputs) =
        (purpose, [Input { digest, start: 0, outputs: ids.len(), columns: None, content }].into());
}

impl Preparer {
    /// The tokens that a decoder begins with. A model that continues its prompt has none.
    pub(super) fn opening(&self, options: &Options) -> Result<Vec<TokenId>, Error> {
        let language = |field, code: &Option<String>| {
            code.as_ref()
                .map(|code| self.tokenizer.language(code).map_err(|cause| Error::invalid(field, cause)))
                .transpose()
        };
        let (_, target) = (language("src_lang", &options.src_lang)?, language("tgt_lang", &options.tgt_lang)?);
        let Intake::Source(source) = &self.inputs.intake else { return Ok(Vec::new()) };
        match target.or(self.inputs.default_language) {
            None if self.tokenizer.has_languages() => {
                Err(Error::invalid("tgt_lang", "this model translates, so it needs tgt_lang"))
            }
            language => self.known("tgt_lang", &Vec::from_iter([source.start].into_iter().chain(language))),
        }
    }

    pub(super) fn encode_source(&self, text: &str, code: &str) -> Result<Vec<u32>, Error> {
        self.tokenizer.encode_source(text, Some(code)).map_err(|cause| Error::invalid("src_lang", cause))
    }

    /// A job's prompt. If there is an `opening`, the tokens are a source, and only whole pages of places stand for them.
    pub(super) fn places(&self, tokens: Vec<TokenId>, opening: &[TokenId]) -> Result<Vec<TokenId>, Error> {
        if opening.is_empty() {
            return Ok(tokens);
        }
        self.inputs.check_length(tokens.len())?;
        Ok([&vec![TokenId(0); tokens.len().next_multiple_of(PAGE_TOKENS)], opening].concat())
    }

    pub(super) fn add_source(&self, job: &mut Job, ids: &[u32]) {
        if let Intake::Source(source) = &self.inputs.intake {
            encode(job, Purpose::Source, &source.words, ids);
        }
    }

    pub fn embeddings(&self, Request { prompt, options }: Request, now: Duration) -> Result<Vec<Prepared>, Error> {
        let Intake::Embedding(embedder) = &self.inputs.intake else {
            return Err(Error::invalid(
                "model",
                "this model generates text, and makes no embeddings; use a BERT model",
            ));
        };
        if options.truncation.is_some_and(|tokens| tokens < 2) {
            return Err(Error::invalid("truncate_prompt_tokens", "truncate_prompt_tokens must be at least 2"));
        }
        checks::check(&options)?;
        let is_closed = !matches!(prompt, Prompt::Tokens(_)) && options.add_special_tokens != Some(false);
        let admit = |text: &str| {
            if text.is_empty() || options.truncation.is_some() { Ok(()) } else { self.check_bytes("prompt", text) }
        };
        let (job, reading) = (
            Job { max_tokens: 0, prompt_logprobs: None, ..self.job(&options, now)? },
            Reading::new(self, &options, None)?,
        );
        let prepared = |mut ids: Vec<u32>| {
            if let Some(most) =
                options.truncation.map(|most| most.min(self.inputs.most_outputs)).filter(|&most| most < ids.len())
            {
                ids.drain(most - usize::from(is_closed)..ids.len() - usize::from(is_closed));
            }
            self.inputs.check_length(ids.len())?;
            let mut job = Job { prompt: self.known("prompt", &ids)?, ..job.clone() };
            encode(&mut job, Purpose::Result, &embedder.words, &ids);
            let choices = vec![reading.start(self, &options, &[], 0)];
            Ok(Prepared { job, prompt: ids.into(), pooling: Some(embedder.pooling), choices })
        };
        let prompts = self.tokenize(prompt, &options, admit)?.prompts;
        let count = prompts.len();
        let placed = |(index, ids)| prepared(ids).map_err(|error: Error| error.among("input", index, count));
        prompts.into_iter().enumerate().map(placed).collect()
    }
}
