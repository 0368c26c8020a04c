//! `/v1/completions`. An echoed prompt goes out with the first piece of the reply, with one entry for each of its
//! tokens. The first has nothing before it, so its log-probability is null.

use std::sync::Arc;

use lockstep::{Engine, Reply, Request, Token};

use serde_json::{Map, Value, json};

use super::{MAX_TOP_LOGPROBS, Route, response_format};
use crate::{
    body::{Body, TextOr},
    failure::Failure,
    media::Media,
    options,
    pieces::Piece,
    unsupported,
};

const DEFAULT_MAX_TOKENS: usize = 16;

pub(crate) struct Completions {
    logprobs: bool,
    /// The prompt, until it has been sent.
    echo: Option<Arc<Echo>>,
    /// Where the next token starts in the choice's text, in characters.
    offset: isize,
    /// Whether the next token opens a text of its own, and so loses the space before it.
    opens: bool,
}

pub(crate) enum Prompts {
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

struct Echo {
    text: String,
    ids: Vec<u32>,
}

impl Route for Completions {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";

    fn submit(body: &Body<'_>, _: &Media, n: usize, engine: &Engine) -> Result<Vec<(Self, Reply)>, Failure> {
        unsupported::refuse(body, unsupported::IN_COMPLETIONS)?;
        let prompts = Prompts::read(body, "prompt")?;
        let request = options::apply(body, prompts.request().max_tokens(DEFAULT_MAX_TOKENS), response_format(body)?)?;
        let (echo, top) = (body.flag("echo")?, body.count("logprobs", MAX_TOP_LOGPROBS)?);
        let request = match top {
            Some(top) if echo => request.logprobs(top).prompt_logprobs(top),
            Some(top) => request.logprobs(top),
            None => request,
        };
        let replies = engine.submit_choices(request, n)?;
        let echo = |(index, choices): (usize, &[Reply])| {
            let ids = choices[0].prompt();
            echo.then(|| {
                Arc::new(match &prompts {
                    Prompts::Texts(texts) => Echo { text: texts[index].clone(), ids: ids.into() },
                    Prompts::Tokens(_) => Echo { text: finished_text(ids, engine), ids: ids.into() },
                })
            })
        };
        let echoes: Vec<_> = replies.chunks(n).enumerate().map(echo).collect();
        let opens = engine.info().is_encoder_decoder;
        let start =
            |index: usize| Completions { logprobs: top.is_some(), echo: echoes[index / n].clone(), offset: 0, opens };
        Ok((0..).map(start).take(replies.len()).zip(replies).collect())
    }

    fn choice(&mut self, piece: &Piece, _streamed: bool, engine: &Engine) -> Value {
        let echo = self.echo.take();
        let logprobs = self.logprobs.then(|| self.columns(echo.as_deref(), piece, engine));
        let mut choice = json!({"text": echo.map(|echo| echo.text.clone()).unwrap_or_default() + &piece.text()});
        choice["logprobs"] = logprobs.into();
        choice
    }
}

impl Completions {
    fn columns(&mut self, echo: Option<&Echo>, piece: &Piece, engine: &Engine) -> Value {
        if let Some(Echo { text, ids }) = echo {
            // A tokenizer may put a token or a space before the text, so the two are lined up at their ends.
            let spelled: isize = ids.iter().map(|&id| characters(&engine.token_bytes(id))).sum();
            self.offset = (characters(text.as_bytes()) - spelled).min(0);
        }
        let scored = || piece.prompt.iter().chain(&piece.tokens);
        let first = echo.and_then(|echo| echo.ids.first().copied());
        let (mut tokens, mut offsets) = (Vec::new(), Vec::new());
        for bytes in first.into_iter().chain(scored().map(|token| token.id)).map(|id| engine.token_bytes(id)) {
            offsets.push(self.offset.max(0));
            self.offset += characters(&bytes) - isize::from(std::mem::take(&mut self.opens) && bytes.starts_with(b" "));
            tokens.push(name(bytes));
        }
        let unscored = || first.map(|_| Value::Null).into_iter();
        Value::from_iter([
            ("tokens", Value::from(tokens)),
            ("token_logprobs", unscored().chain(scored().map(|token| token.logprob.into())).collect()),
            ("top_logprobs", unscored().chain(scored().map(|token| alternatives(token, engine))).collect()),
            ("text_offset", offsets.into()),
        ])
    }
}

impl Prompts {
    /// A text, a list of token ids, or a list of either.
    pub fn read(body: &Body<'_>, field: &str) -> Result<Self, Failure> {
        let first = body.raw(field).and_then(|json| json.strip_prefix('[')?.trim_start().chars().next());
        Ok(match first {
            Some('"') => Prompts::Texts(body.require(field)?),
            Some('[') => Prompts::Tokens(body.require(field)?),
            _ => match body.require(field)? {
                TextOr::Text(text) => Prompts::Texts(vec![text]),
                TextOr::List(ids) => Prompts::Tokens(vec![ids]),
            },
        })
    }

    pub fn request(&self) -> Request {
        match self {
            Prompts::Texts(texts) => Request::text_batch(texts),
            Prompts::Tokens(lists) => Request::token_batch(lists.clone()),
        }
    }
}

/// The text of a prompt, less any character that it leaves unfinished: the reply starts with that one.
fn finished_text(ids: &[u32], engine: &Engine) -> String {
    let mut text = engine.detokenize(ids);
    let last: Vec<u8> = ids[ids.len().saturating_sub(3)..].iter().flat_map(|&id| engine.token_bytes(id)).collect();
    let tail = last.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) {
        text.pop();
    }
    text
}

/// The likeliest tokens, and the chosen one if it is not among them. Of two that are spelled alike, the likelier stays.
fn alternatives(token: &Token, engine: &Engine) -> Value {
    let mut named = Map::new();
    for (id, logprob) in token.top_logprobs.iter().copied().chain(token.logprob.map(|logprob| (token.id, logprob))) {
        named.entry(name(engine.token_bytes(id))).or_insert(logprob.into());
    }
    named.into()
}

/// Names are keys, so parts of characters are spelled out as OpenAI spells them. They would otherwise all be U+FFFD.
fn name(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        error.as_bytes().iter().fold("bytes:".into(), |name, byte| format!("{name}\\x{byte:02x}"))
    })
}

/// How many characters start in these bytes.
fn characters(bytes: &[u8]) -> isize {
    bytes.iter().map(|byte| isize::from(byte & 0xc0 != 0x80)).sum()
}
