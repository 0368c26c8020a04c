//! What a caller asks for. Nothing is checked until the request is submitted.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::{EarlyStopping, Message, OutputFormat, Sampling, Tool, ToolChoice, beams::Search};

#[derive(Clone, Debug)]
pub(crate) enum Prompt {
    Chat(Vec<Message>),
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

impl Prompt {
    /// How many prompts it is.
    pub fn count(&self) -> usize {
        match self {
            Prompt::Chat(_) => 1,
            Prompt::Texts(texts) => texts.len(),
            Prompt::Tokens(lists) => lists.len(),
        }
    }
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
    pub format: Option<OutputFormat>,
    pub add_special_tokens: Option<bool>,
    pub show_special_tokens: bool,
    pub chat: ChatOptions,
    pub search: Search,
    pub src_lang: Option<String>,
    pub tgt_lang: Option<String>,
    pub truncation: Option<usize>,
}

/// What only a chat has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ChatOptions {
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub single_call: bool,
    pub thinking: Option<bool>,
    pub thinking_budget: Option<usize>,
    pub variables: Map<String, Value>,
    pub continues: bool,
}

impl Request {
    /// The assistant's next turn, through the model's chat template.
    pub fn chat(messages: impl IntoIterator<Item = Message>) -> Self {
        Request { prompt: Prompt::Chat(messages.into_iter().collect()), options: Options::default() }
    }

    /// A continuation of plain text. The tokenizer adds a beginning-of-sequence token if the model uses one. For
    /// an encoder-decoder, it is the source.
    pub fn text(prompt: impl Into<String>) -> Self {
        Request::text_batch([prompt])
    }

    /// A continuation of exactly these token ids.
    pub fn tokens(prompt: impl IntoIterator<Item = u32>) -> Self {
        Request::token_batch([prompt.into_iter().collect()])
    }

    /// Several [texts](Self::text) with the same settings, for [`Engine::submit_choices`](crate::Engine::submit_choices).
    pub fn text_batch(prompts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Request { prompt: Prompt::Texts(prompts.into_iter().map(Into::into).collect()), options: Options::default() }
    }

    /// The same for lists of [token ids](Self::tokens).
    pub fn token_batch(prompts: impl IntoIterator<Item = Vec<u32>>) -> Self {
        Request { prompt: Prompt::Tokens(prompts.into_iter().collect()), options: Options::default() }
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

    /// No stop token or stop string ends the reply within its first `tokens` tokens, thinking included. A [`OutputFormat`] or a
    /// tool call that is complete still does.
    pub fn min_tokens(self, tokens: usize) -> Self {
        self.with(|options| options.min_tokens = tokens)
    }

    /// Ends the reply just before any of these strings: at most 64, of 1 to 1,024 bytes each. They are not looked for in
    /// thinking or in tool calls.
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

    /// Whether the tokenizer adds its beginning-of-sequence token. By default it does for text, and not for a chat.
    pub fn add_special_tokens(self, add: bool) -> Self {
        self.with(|options| options.add_special_tokens = Some(add))
    }

    /// Whether special tokens are left out of the reply's text. By default they are.
    pub fn skip_special_tokens(self, skip: bool) -> Self {
        self.with(|options| options.show_special_tokens = !skip)
    }

    /// Searches for the likeliest replies with up to 32 beams, as transformers does. The choices are the best results in
    /// order, so there can be no more of them than beams, and their events come when the search ends.
    ///
    /// A search does not sample, and does not go with a format, bound tools, a thinking budget, logits or speculation.
    /// One beam is no search.
    pub fn num_beams(self, beams: usize) -> Self {
        self.with(|options| options.search.num_beams = Some(beams))
    }

    /// A search ranks each result by its log-probability over its length to this power, from -10 to 10. The default is 1.
    pub fn length_penalty(self, power: f32) -> Self {
        self.with(|options| options.search.length_penalty = Some(power))
    }

    /// When a search ends.
    pub fn early_stopping(self, rule: EarlyStopping) -> Self {
        self.with(|options| options.search.early_stopping = rule)
    }

    /// The language of a text for a translation model, such as NLLB's `fra_Latn` or M2M-100's `fr`. The default is the
    /// tokenizer's.
    pub fn src_lang(self, code: impl Into<String>) -> Self {
        self.with(|options| options.src_lang = Some(code.into()))
    }

    /// The language to translate into. It is needed unless the checkpoint has a `forced_bos_token_id`.
    pub fn tgt_lang(self, code: impl Into<String>) -> Self {
        self.with(|options| options.tgt_lang = Some(code.into()))
    }

    /// For [embeddings](crate::Engine::embed): cuts each prompt to this many tokens, or to the model's limit if that is
    /// fewer, and keeps its closing token. By default one that is too long is refused.
    pub fn truncate_prompt_tokens(self, tokens: usize) -> Self {
        self.with(|options| options.truncation = Some(tokens))
    }

    /// Holds the answer to a form.
    pub fn format(self, format: OutputFormat) -> Self {
        self.with(|options| options.format = Some(format))
    }

    /// Offers a chat up to 512 tools, of at most 1 MiB in all.
    pub fn tools(self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.with(|options| options.chat.tools = tools.into_iter().collect())
    }

    /// Whether the reply may or must call them.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.with(|options| options.chat.tool_choice = choice)
    }

    /// Whether the reply may have more than one call. By default it may.
    pub fn parallel_tool_calls(self, parallel: bool) -> Self {
        self.with(|options| options.chat.single_call = !parallel)
    }

    /// Switches a chat's thinking on or off. The default is the template's. Off holds even if the template ignores it.
    pub fn thinking(self, think: bool) -> Self {
        self.with(|options| options.chat.thinking = Some(think))
    }

    /// Closes a chat's thinking block after this many tokens, whoever opened it, so that the answer follows.
    pub fn thinking_budget(self, tokens: usize) -> Self {
        self.with(|options| options.chat.thinking_budget = Some(tokens))
    }

    /// Sets a variable for the chat template, such as `add_generation_prompt`. `enable_thinking` is the same as
    /// [`thinking`](Self::thinking). `lockstep_now`, such as `"2026-01-31T12:00:00"`, stands in for the clock.
    pub fn template_variable(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(|options| options.chat.variables.extend([(name.into(), value.into())]))
    }

    /// Goes on with a chat's last message instead of answering it. The reply has only what is new.
    pub fn continue_final_message(self, go_on: bool) -> Self {
        self.with(|options| options.chat.continues = go_on)
    }
}
