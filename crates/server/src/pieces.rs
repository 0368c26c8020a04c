//! A reply, cut into the pieces that are worth sending.
//!
//! A piece ends with some content or with the reply. Tokens whose text is empty or held back ride in the next piece, so
//! each is delivered once. The cuts depend only on the reply, never on timing, and a whole reply is its pieces joined.

use std::task::{Poll, ready};

use futures_util::{Stream, StreamExt, stream};
use lockstep::{Event, Finish, Reply, Token, ToolCall};

use crate::failure::Failure;

#[derive(Debug, Default)]
pub(crate) struct Piece {
    /// The prompt's tokens from the second on, if they were scored. They all come in the first piece.
    pub prompt: Vec<Token>,
    pub tokens: Vec<Token>,
    pub content: Vec<Content>,
    pub finish: Option<Finish>,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Reasoning(String),
    Text(String),
    Call(ToolCall),
    /// More of the latest call's.
    Arguments(String),
}

impl Content {
    /// Its text, or a call's arguments.
    pub fn text(&self) -> &str {
        let (Content::Reasoning(text)
        | Content::Text(text)
        | Content::Arguments(text)
        | Content::Call(ToolCall { arguments: text, .. })) = self;
        text
    }

    /// Adds this to `last` if it is more of the same, and otherwise gives it back.
    pub fn after(self, last: Option<&mut Content>) -> Option<Content> {
        match (last, self) {
            (Some(Content::Reasoning(text)), Content::Reasoning(more))
            | (Some(Content::Text(text)), Content::Text(more))
            | (Some(Content::Call(ToolCall { arguments: text, .. })), Content::Arguments(more)) => *text += &more,
            (_, fresh) => return Some(fresh),
        }
        None
    }
}

/// Dropping this stops the engine's work, so it belongs to whatever dies with the client's connection.
pub(crate) struct Pieces {
    reply: Reply,
    /// Waits for the tokens before it to be delivered.
    failure: Option<Failure>,
}

impl Pieces {
    fn new(reply: Reply) -> Self {
        Pieces { reply, failure: None }
    }

    async fn next(&mut self) -> Option<Result<Piece, Failure>> {
        let mut piece = Piece::default();
        while let Some(event) = self.reply.next_event().await {
            let ending = |content, piece| Some(Ok(Piece { content: vec![content], ..piece }));
            match event {
                Ok(Event::PromptToken(token)) => piece.prompt.push(token),
                Ok(Event::Token(token)) => piece.tokens.push(token),
                Ok(Event::Reasoning(text)) => return ending(Content::Reasoning(text), piece),
                Ok(Event::Text(text)) => return ending(Content::Text(text), piece),
                Ok(Event::ToolCall(call)) => return ending(Content::Call(call), piece),
                Ok(Event::ToolArguments(text)) => return ending(Content::Arguments(text), piece),
                Ok(Event::Finished(finish)) => return Some(Ok(Piece { finish: Some(finish), ..piece })),
                Ok(_) => {}
                Err(error) => {
                    // Its field would be the library's, which no protocol has.
                    self.failure = Some(Failure { field: None, ..error.into() });
                }
            }
        }
        if piece.tokens.is_empty() { self.failure.take().map(Err) } else { Some(Ok(piece)) }
    }

    /// The pieces of all replies as they come, each with its reply's index. The first failure is the last item.
    ///
    /// Replies begin in order, since OpenAI's client cannot place a choice before it has seen the one before.
    pub fn merged(replies: Vec<Reply>) -> impl Stream<Item = Result<(usize, Piece), Failure>> + Unpin {
        let mut unread = replies.into_iter().enumerate().map(|(index, reply)| {
            Box::pin(stream::unfold(Pieces::new(reply), move |mut pieces| async move {
                Some((pieces.next().await?.map(|piece| (index, piece)), pieces))
            }))
        });
        let (mut reading, mut begun) = (stream::select_all(unread.next()), 0);
        stream::poll_fn(move |context| {
            let item = ready!(reading.poll_next_unpin(context));
            match item {
                Some(Ok((index, _))) if index == begun => {
                    reading.extend(unread.next());
                    begun += 1;
                }
                Some(Err(_)) => reading.clear(),
                _ => {}
            }
            Poll::Ready(item)
        })
    }
}

impl Piece {
    pub fn join(&mut self, next: Piece) {
        self.prompt.extend(next.prompt);
        self.tokens.extend(next.tokens);
        for content in next.content {
            let fresh = content.after(self.content.last_mut());
            self.content.extend(fresh);
        }
        self.finish = next.finish;
    }

    /// Its part of the answer.
    pub fn text(&self) -> String {
        self.content
            .iter()
            .filter_map(|content| if let Content::Text(text) = content { Some(&**text) } else { None })
            .collect()
    }
}
