//! What a caller gets back.

use std::{fmt, sync::Arc};

use crate::{
    Error, ToolCall,
    worker::{Canceller, Worker},
};

/// One piece of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// More of the prompt is done. How often this comes depends on the load, but the last has all of it.
    Prefill(Prefill),
    /// A token of the prompt, from the second on, if the request asked for their log-probabilities.
    PromptToken(Token),
    /// A generated token. A stop token is reported too, though it adds no text.
    Token(Token),
    /// More of the answer, never empty. It follows the token that completes it: part of a character, or what could be the
    /// start of a stop string, is held back until that is settled.
    Text(String),
    /// More of what the model thinks before it answers, without its tags.
    Reasoning(String),
    /// A call begins. Its arguments are empty, and follow.
    ToolCall(ToolCall),
    /// More of the latest call's arguments.
    ToolArguments(String),
    /// All that a prompt gets from [`Engine::embed`](crate::Engine::embed).
    Embedding(Vec<f32>),
    /// The last event.
    Finished(Finish),
}

/// How far a prompt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prefill {
    /// Tokens computed or found in the prefix cache.
    pub done: usize,
    /// Tokens in the prompt.
    pub total: usize,
}

/// A token, with whatever the request asked to have reported.
///
/// Log-probabilities come from the raw logits, before penalties, bias and temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id in the vocabulary.
    pub id: u32,
    /// Its log-probability.
    pub logprob: Option<f32>,
    /// The likeliest ids in its place, best first, with their log-probabilities.
    pub top_logprobs: Vec<(u32, f32)>,
    /// The logit of every id in its place.
    pub logits: Option<Vec<f32>>,
}

/// How a reply ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finish {
    /// Why.
    pub reason: FinishReason,
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// Those of them that came from the prefix cache. Unlike the rest of a reply, this depends on other requests.
    pub cached_tokens: usize,
    /// Tokens generated.
    pub completion_tokens: usize,
    /// Those of them that were thinking, or its tags.
    pub reasoning_tokens: usize,
    /// The stop string that ended it, if one did.
    pub stop_string: Option<String>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended it, or it reached a stop token or stop string.
    Stop,
    /// It reached `max_tokens` or the end of the context.
    Length,
    /// A [`Canceller`] ended it.
    Cancelled,
    /// Its time ran out. What it had made by then is kept.
    Timeout,
    /// The model ended it after calling tools, and expects their results.
    ToolCalls,
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// Its answer.
    pub text: String,
    /// What the model thought first.
    pub reasoning: String,
    /// The calls that it made.
    pub tool_calls: Vec<ToolCall>,
    /// The generated tokens.
    pub tokens: Vec<Token>,
    /// The prompt's tokens from the second on, if the request asked for their log-probabilities.
    pub scored_prompt: Vec<Token>,
    /// From [`Engine::embed`](crate::Engine::embed), unless it was cancelled or ran out of time. Otherwise it is empty.
    pub embedding: Vec<f32>,
    /// How it ended.
    pub finish: Finish,
}

/// A reply in progress: an iterator over its events, which ends after [`Event::Finished`] or an error.
///
/// The engine never waits for a reader. Dropping the reply stops its work within a step.
#[must_use = "dropping a reply cancels it"]
pub struct Reply {
    pub(crate) events: flume::Receiver<Result<Event, Error>>,
    pub(crate) canceller: Canceller,
    /// Keeps the model loaded.
    pub(crate) worker: Arc<Worker>,
    pub(crate) prompt: Arc<[u32]>,
    pub(crate) seed: u64,
    pub(crate) ended: bool,
}

impl Reply {
    /// The prompt as token ids.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// The seed in use. Giving it to the same request repeats this reply.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// A handle that ends this reply from anywhere.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// [`Iterator::next`] for asynchronous code. It works on any runtime, and dropping the future loses no event.
    pub async fn next_event(&mut self) -> Option<Result<Event, Error>> {
        if self.ended {
            return None;
        }
        let received = self.events.recv_async().await;
        Some(self.take(received))
    }

    /// Waits for the rest of the reply.
    pub fn complete(self) -> Result<Completion, Error> {
        let (mut text, mut tokens, mut scored_prompt) = (String::new(), Vec::new(), Vec::new());
        let (mut reasoning, mut tool_calls, mut embedding) = (String::new(), Vec::<ToolCall>::new(), Vec::new());
        for event in self {
            match event? {
                Event::Prefill(_) => {}
                Event::PromptToken(token) => scored_prompt.push(token),
                Event::Token(token) => tokens.push(token),
                Event::Text(more) => text += &more,
                Event::Reasoning(more) => reasoning += &more,
                Event::ToolCall(call) => tool_calls.push(call),
                Event::ToolArguments(more) => {
                    tool_calls.last_mut().into_iter().for_each(|call| call.arguments += &more)
                }
                Event::Embedding(numbers) => embedding = numbers,
                Event::Finished(finish) => {
                    return Ok(Completion { text, reasoning, tool_calls, tokens, scored_prompt, embedding, finish });
                }
            }
        }
        Err(Error::new(crate::ErrorKind::InvalidRequest, "this reply has already been read to its end"))
    }

    fn take(&mut self, received: Result<Result<Event, Error>, flume::RecvError>) -> Result<Event, Error> {
        let event = received.unwrap_or_else(|_| Err(self.worker.failure()));
        self.ended = matches!(event, Err(_) | Ok(Event::Finished(_)));
        event
    }
}

impl Iterator for Reply {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.ended).then(|| self.take(self.events.recv()))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.ended {
            self.canceller.cancel();
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("seed", &self.seed).field("ended", &self.ended).finish_non_exhaustive()
    }
}
