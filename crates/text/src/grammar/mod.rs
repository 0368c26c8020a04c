//! Which tokens may come next in a reply that must have some form, worked out by llguidance.
//!
//! One grammar covers a whole reply, thinking and tool calls included, so a token may straddle any two of its parts.

mod calls;
mod compiler;
mod gbnf;
mod gemma;
mod harmony;
mod lark;
mod schema;
mod vocabulary;
mod xml;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use compiler::Compiler;
use serde_json::Value;

use crate::{CallFormat, Error, Start, ThinkingTags, Tokenizer, Tool};

/// The form of an answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    /// JSON that fits this schema.
    Json(Value),
    /// Text that this matches in full.
    Regex(String),
    /// One of these.
    Choice(Vec<String>),
    /// A grammar in Lark's syntax or in GBNF.
    Grammar(String),
}

/// The calls that a reply may make.
#[derive(Clone, Copy, Debug)]
pub struct CallRules<'a> {
    /// How they are written.
    pub format: CallFormat,
    /// What they may call.
    pub tools: &'a [Tool],
    /// Whether the reply must be calls and nothing else.
    pub required: bool,
    /// Whether there may be more than one.
    pub parallel: bool,
}

/// All that a reply must keep to.
#[derive(Clone, Copy, Debug)]
pub struct Grammar<'a> {
    /// Thinking is free, but must be closed.
    pub start: Start,
    /// Its tags.
    pub thinking: ThinkingTags,
    /// Without one, the answer is any text.
    pub format: Option<&'a Format>,
    /// With a format too, the reply is either an answer or calls.
    pub calls: Option<CallRules<'a>>,
    /// Whether the reply opens with the space that marks a word, which is no part of its text.
    pub marks_first_word: bool,
}

/// Compiles grammars for one model.
pub struct Grammars {
    tokenizer: Arc<Tokenizer>,
    logits: usize,
    eos: Vec<u32>,
    markers: Vec<u32>,
    compiler: OnceLock<Result<Compiler, String>>,
}

impl Grammars {
    /// Masks cover `logits` tokens. Any of `eos` may end a reply. `markers` are special tokens that count as their text.
    pub fn new(tokenizer: Arc<Tokenizer>, logits: usize, eos: Vec<u32>, markers: Vec<u32>) -> Self {
        Grammars { tokenizer, logits, eos, markers, compiler: OnceLock::new() }
    }

    /// Indexes the vocabulary, which the first grammar would otherwise wait for.
    pub fn warm_up(&self) {
        self.compiler();
    }

    /// A matcher at the start of a reply.
    pub fn compile(&self, grammar: &Grammar<'_>) -> Result<Matcher, Error> {
        let job = self.compiler().as_ref().map_err(failure)?.job()?;
        let attempt = |grammar: &Grammar<'_>| job.compile(lark::compose(grammar)?);
        let inner = match (attempt(grammar), grammar.calls) {
            // A tool that is not strict does not fail a request, or unbind another tool, with a schema that cannot be enforced.
            (Err(_), Some(rules)) if rules.required => {
                let enforceable = |tool: &Tool| {
                    let alone = CallRules { tools: std::slice::from_ref(tool), ..rules };
                    let is_kept =
                        tool.strict || attempt(&Grammar { format: None, calls: Some(alone), ..*grammar }).is_ok();
                    Tool {
                        parameters: if is_kept { tool.parameters.clone() } else { schema::outline(&tool.parameters) },
                        ..tool.clone()
                    }
                };
                let tools: Vec<_> = rules.tools.iter().map(enforceable).collect();
                attempt(&Grammar { calls: Some(CallRules { tools: &tools, ..rules }), ..*grammar })
            }
            (compiled, _) => compiled,
        };
        Ok(Matcher { inner: inner?, logits: self.logits, is_shared: true })
    }

    fn compiler(&self) -> &Result<Compiler, String> {
        self.compiler.get_or_init(|| {
            vocabulary::factory(&self.tokenizer, self.logits, &self.eos, &self.markers).map(Compiler::new)
        })
    }
}

/// How far one reply has come in its grammar. Clones go their own ways.
#[derive(Clone)]
pub struct Matcher {
    inner: llguidance::Matcher,
    logits: usize,
    /// Clones share a lexer, with its lock and its limit on states. So each takes a copy as it starts.
    is_shared: bool,
}

impl Matcher {
    /// A clone of one that has started.
    pub fn fork(&self) -> Self {
        Matcher { is_shared: true, ..self.clone() }
    }

    /// The tokens that may come next: token `t` is bit `t % 32` of word `t / 32`. There is at least one.
    pub fn mask(&mut self) -> Result<Vec<u32>, Error> {
        let stuck = || failure("the model has no token for a character that must come next");
        let is_stuck = |cause: &dyn fmt::Display| cause.to_string().contains("NoExtensionBias");
        let mut allowed = self
            .inner
            .compute_mask_or_eos()
            .map_err(|cause| if is_stuck(&cause) { stuck() } else { failure(cause) })?;
        allowed.disallow_token(self.logits as u32);
        if allowed.is_zero() {
            return Err(stuck());
        }
        Ok(allowed.as_slice()[..self.logits.div_ceil(32)].to_vec())
    }

    /// Moves on past a token, and returns whether the reply is complete and can go no further.
    pub fn accept(&mut self, token: u32) -> Result<bool, Error> {
        if std::mem::take(&mut self.is_shared) {
            self.inner = self.inner.deep_clone();
        }
        if !self.inner.is_stopped() {
            self.inner.consume_token(token).map_err(failure)?;
        }
        Ok(self.inner.is_stopped())
    }
}

impl fmt::Debug for Grammars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grammars").field("logits", &self.logits).finish_non_exhaustive()
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matcher").finish_non_exhaustive()
    }
}

/// llguidance follows its cause with a listing of the grammar, which may be ours and not the user's.
fn failure(cause: impl fmt::Display) -> Error {
    let text = format!("{cause:#}");
    let is_listing = |line: &&str| {
        line.split_once('|').is_some_and(|(number, _)| number.trim().bytes().all(|byte| byte.is_ascii_digit()))
    };
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !is_listing(line) && !line.trim_matches('^').is_empty() && *line != "<non-verbose/>");
    Error::Grammar { cause: lines.collect::<Vec<_>>().join(" ") }
}
