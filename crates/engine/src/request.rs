//! What a caller asks for. Nothing is checked until the request is submitted.

use std::time::Duration;

use crate::Sampling;

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub(crate) role: String,
    pub(crate) content: String,
}

impl Message {
    /// A turn with any role that the model's template knows. `developer` becomes `system` unless it knows that too.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Message { role: role.into(), content: content.into() }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Message::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Message::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Message::new("assistant", content)
    }

    /// The text of the turn.
    pub fn text(&self) -> &str {
        &self.content
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Prompt {
    Chat(Vec<Message>),
    Text(String),
    Tokens(Vec<u32>),
}

/// A prompt, and how to continue it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) prompt: Prompt,
    pub(crate) options: Options,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub sampling: Sampling,
    pub seed: Option<u64>,
    pub logit_bias: Vec<(u32, f32)>,
    pub max_tokens: Option<usize>,
    pub min_tokens: usize,
    pub stop: Vec<String>,
    pub stop_token_ids: Vec<u32>,
    pub ignore_eos: bool,
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    pub logits: bool,
    pub cache_salt: String,
    pub timeout: Option<Duration>,
}

impl Request {
    /// The assistant's next turn, through the model's chat template.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        Request { prompt: Prompt::Chat(messages.into_iter().collect()), options: Options::default() }
    }

    /// A continuation of plain text. The tokenizer adds a beginning-of-sequence token if the model uses one.
    pub fn text(prompt: impl Into<String>) -> Self {
        Request { prompt: Prompt::Text(prompt.into()), options: Options::default() }
    }

    /// A continuation of exactly these token ids.
    pub fn tokens(prompt: impl IntoIterator<Item = u32>) -> Self {
        Request { prompt: Prompt::Tokens(prompt.into_iter().collect()), options: Options::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Sets each field that `sampling` has, and leaves the others.
    pub fn sampling(self, sampling: Sampling) -> Self {
        self.with(|options| options.sampling = sampling.or(options.sampling))
    }

    /// Sets [`Sampling::temperature`].
    pub fn temperature(self, temperature: f32) -> Self {
        self.with(|options| options.sampling.temperature = Some(temperature))
    }

    /// Makes a sampled reply repeatable. Without one a seed is drawn at random, and [`Reply::seed`] reports it.
    ///
    /// [`Reply::seed`]: crate::Reply::seed
    pub fn seed(self, seed: u64) -> Self {
        self.with(|options| options.seed = Some(seed))
    }

    /// Adds an amount from -100 to 100 to the logit of each of up to 1,000 token ids.
    pub fn logit_bias(self, bias: impl IntoIterator<Item = (u32, f32)>) -> Self {
        self.with(|options| options.logit_bias = bias.into_iter().collect())
    }

    /// Ends the reply after this many tokens. It also ends when the context is full, which is the only default.
    pub fn max_tokens(self, tokens: usize) -> Self {
        self.with(|options| options.max_tokens = Some(tokens))
    }

    /// No stop token or stop string ends the reply within its first `tokens` tokens.
    pub fn min_tokens(self, tokens: usize) -> Self {
        self.with(|options| options.min_tokens = tokens)
    }

    /// Ends the reply just before any of these strings: at most 64, of 1 to 1,024 bytes each.
    pub fn stop(self, strings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.stop = strings.into_iter().map(Into::into).collect())
    }

    /// Ends the reply at any of up to 1,000 token ids, as well as at the model's own.
    pub fn stop_token_ids(self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.with(|options| options.stop_token_ids = ids.into_iter().collect())
    }

    /// Carries on past the model's end-of-sequence tokens.
    pub fn ignore_eos(self, ignore: bool) -> Self {
        self.with(|options| options.ignore_eos = ignore)
    }

    /// Shares the prefix cache only with requests that have the same salt, of up to 1,024 bytes. Without that, one user
    /// could tell from the speed of a reply that another had sent the same text.
    pub fn cache_salt(self, salt: impl Into<String>) -> Self {
        self.with(|options| options.cache_salt = salt.into())
    }

    /// Ends the reply with [`FinishReason::Timeout`](crate::FinishReason::Timeout) this long after it was submitted,
    /// time in the queue included. It cannot extend the engine's own limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.timeout = Some(timeout))
    }

    /// Reports each generated token's log-probability, with up to 20 of the likeliest tokens.
    pub fn logprobs(self, top: usize) -> Self {
        self.with(|options| options.logprobs = Some(top))
    }

    /// The same for the prompt, as [`Event::PromptToken`](crate::Event::PromptToken).
    pub fn prompt_logprobs(self, top: usize) -> Self {
        self.with(|options| options.prompt_logprobs = Some(top))
    }

    /// Reports the full row of raw logits behind each token, in [`Token::logits`](crate::Token::logits).
    pub fn logits(self, report: bool) -> Self {
        self.with(|options| options.logits = report)
    }
}
