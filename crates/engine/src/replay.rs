//! What a caller gets back from checking an earlier reply.

use crate::{Error, Event, Reply, Token};

/// An iterator over the tokens that a request chooses in the places of an earlier reply, each given the earlier reply's
/// tokens before it. Each has what the request asked to have reported.
///
/// It ends early where those tokens could not have gone on, as after a stop token.
#[derive(Debug)]
#[must_use = "dropping a replay cancels it"]
pub struct Replay {
    pub(crate) reply: Reply,
    pub(crate) text: String,
    pub(crate) is_whole: bool,
}

impl Replay {
    /// The answer that the earlier reply's tokens come to, as [`Completion::text`](crate::Completion::text) has it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether those tokens reach the request's end: a stop token or string, a complete format, or `max_tokens`.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }
}

impl Iterator for Replay {
    type Item = Result<Token, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reply.find_map(|event| match event {
            Ok(Event::PromptToken(token) | Event::Token(token)) => Some(Ok(token)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }
}
