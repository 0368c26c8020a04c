//! A reply, cut into the pieces that are worth sending.
//!
//! A piece ends with some text or with the reply. Tokens whose text is empty or held back ride in the next piece, so
//! each is delivered once. The cuts depend only on the reply, never on timing, and a whole reply is its pieces joined.

use futures_util::{Stream, StreamExt, stream};
use lockstep::{Event, Finish, Reply, Token};

use crate::failure::Failure;

#[derive(Debug, Default)]
pub(crate) struct Piece {
    /// The prompt's tokens from the second on, if they were scored. They all come in the first piece.
    pub prompt: Vec<Token>,
    pub tokens: Vec<Token>,
    pub text: String,
    pub finish: Option<Finish>,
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
            match event {
                Ok(Event::PromptToken(token)) => piece.prompt.push(token),
                Ok(Event::Token(token)) => piece.tokens.push(token),
                Ok(Event::Text(text)) => return Some(Ok(Piece { text, ..piece })),
                Ok(Event::Finished(finish)) => return Some(Ok(Piece { finish: Some(finish), ..piece })),
                Ok(_) => {}
                Err(error) => self.failure = Some(error.into()),
            }
        }
        if piece.tokens.is_empty() { self.failure.take().map(Err) } else { Some(Ok(piece)) }
    }

    /// The pieces of all replies as they come, each with its reply's index. The first failure is the last item.
    pub fn merged(replies: Vec<Reply>) -> impl Stream<Item = Result<(usize, Piece), Failure>> + Unpin {
        let each = replies.into_iter().enumerate().map(|(index, reply)| {
            Box::pin(stream::unfold(Pieces::new(reply), move |mut pieces| async move {
                Some((pieces.next().await?.map(|piece| (index, piece)), pieces))
            }))
        });
        Box::pin(stream::unfold(Some(stream::select_all(each)), |all| async {
            let mut all = all?;
            let item = all.next().await?;
            let rest = item.is_ok().then_some(all);
            Some((item, rest))
        }))
    }
}

impl Piece {
    pub fn join(&mut self, next: Piece) {
        self.prompt.extend(next.prompt);
        self.tokens.extend(next.tokens);
        self.text += &next.text;
        self.finish = next.finish;
    }
}
