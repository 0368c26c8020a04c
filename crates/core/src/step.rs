//! The unit of work that a device runs. A step is plain data: it can be saved, and replayed on any device.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Mask, PAGE_TOKENS, PageId, Position, SequenceId, TokenId};

/// The most alternatives that a draw can report.
pub const MAX_TOP_LOGPROBS: usize = 20;

/// One forward pass over the tokens of all its spans, in order, followed by their draws.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// At most one for each sequence.
    pub spans: Vec<Span>,
    /// Which of the program's nodes run.
    pub pass: Pass,
    /// If present, only these of the pass's nodes do. The next step must have the same spans and go on from there, and
    /// only the one that ends the pass may have draws.
    pub part: Option<Range<usize>>,
}

/// Numbers that the host gives a token, such as a patch's pixels or what an encoder made of them.
pub type Row = Arc<[f32]>;

/// A token's place along each of three axes: time, and an image's rows and columns. For plain text all are its position.
pub type Turn = [u32; 3];

/// One of the ways through a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pass {
    /// The model.
    #[default]
    Main,
    /// A cheap guess at it, which only some programs have.
    Draft,
    /// Stores the keys and values of an encoder's output, for a decoder to attend to. It has no logits.
    Source,
    /// All of an encoder, which is a program of its own. Its "logits" are its output.
    Encode,
}

impl Pass {
    /// In the order of a program's nodes.
    pub const ALL: [Pass; 4] = [Pass::Main, Pass::Encode, Pass::Draft, Pass::Source];
}

/// Consecutive tokens of one sequence. A prefill chunk is a long span and a decode is a span of one, which allocates
/// nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Whose tokens these are. Devices do not look at it.
    pub sequence: SequenceId,
    /// The position of the first token. The cache already holds every earlier one.
    pub start: Position,
    /// The tokens to run.
    pub tokens: SmallVec<[TokenId; 4]>,
    /// If present, the last token is a placeholder. The real one is still on the device: it is what the draw with
    /// this index chose in the step before, or any token if that draw had no finite logits or chose one that has no
    /// embedding.
    pub fed: Option<u32>,
    /// This many tokens at the end are guesses. They are run like the others, but the running state that the span leaves
    /// is the one before them, and it leaves none if they are all its tokens.
    pub draft: u32,
    /// The slot of the adapter that its tokens go through.
    pub adapter: Option<u8>,
    /// The sequence's page table, from position zero to the end of the span. Spans may share the pages that they only
    /// read, and one may read what another writes in the same step.
    ///
    /// There is one such table for each of the [`Pools`](crate::Pools) that has pages, end to end.
    pub pages: Arc<[PageId]>,
    /// What to do with the logits of the span's last `draws.len()` tokens. The others get no logits.
    pub draws: SmallVec<[Draw; 1]>,
    /// For [`Op::Given`](crate::Op::Given): an entry for each token, or none at all.
    pub given: Vec<Option<Row>>,
    /// Likewise, if tokens do not simply turn by their place in the reply.
    pub turns: Vec<Turn>,
    /// In an encoder-decoder, the sequence begins with this many positions of the encoder's output. The decoder's own
    /// begin with the next page.
    pub source: u32,
}

impl Span {
    /// The position after the last token.
    pub fn end(&self) -> usize {
        self.start.index() + self.tokens.len()
    }

    /// See [`source`](Self::source).
    pub fn reply_start(&self) -> usize {
        (self.source as usize).next_multiple_of(PAGE_TOKENS)
    }

    /// Of the token at `position`.
    pub fn turn(&self, position: usize) -> Turn {
        let plain = [position.saturating_sub(self.reply_start()) as u32; 3];
        self.turns.get(position - self.start.index()).copied().unwrap_or(plain)
    }

    /// Likewise.
    pub fn row(&self, position: usize) -> Option<&Row> {
        self.given.get(position - self.start.index())?.as_ref()
    }

    /// The position of the first guess, or else the end.
    pub fn known_end(&self) -> usize {
        self.end() - self.draft as usize
    }

    /// See [`draft`](Self::draft).
    pub fn guesses(&self) -> &[TokenId] {
        &self.tokens[self.tokens.len() - self.draft as usize..]
    }
}

/// What to make of one row of logits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// How the token is chosen.
    pub choice: Choice,
    /// Changes to single logits, made before choosing. A token appears at most once.
    pub adjustments: Vec<Adjustment>,
    /// If present, only these tokens may be chosen, whatever the adjustments say.
    pub mask: Option<Mask>,
    /// Report the token's log-probability, with this many of the likeliest tokens.
    pub logprobs: Option<u8>,
    /// Report the whole row.
    pub logits: bool,
}

impl From<Choice> for Draw {
    fn from(choice: Choice) -> Self {
        Draw { choice, adjustments: Vec::new(), mask: None, logprobs: None, logits: false }
    }
}

/// How a draw chooses its token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Choice {
    /// The token is known, as in a prompt, and only its log-probability is wanted.
    Given(TokenId),
    /// The highest logit, and the lowest id among equals.
    Greedy,
    /// At random.
    Random {
        /// Which tokens take part.
        filters: Filters,
        /// Keys the noise that each token gets.
        key: [u32; 2],
    },
}

/// Narrows a random choice. The fields apply in order, and tokens that tie at a cut-off are all kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filters {
    /// Divides the logits.
    pub temperature: f32,
    /// Keep this many tokens. Zero keeps all.
    pub top_k: u32,
    /// Keep the fewest tokens that hold this share of the remaining probability.
    pub top_p: f32,
    /// Keep tokens at least this likely relative to the likeliest.
    pub min_p: f32,
}

/// A penalty, bias or ban: the logit is multiplied by one of two factors, by its sign, and then `add` is added.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adjustment {
    /// Whose logit changes.
    pub token: TokenId,
    /// The factor for a logit above zero.
    pub if_positive: f32,
    /// The factor for any other.
    pub if_negative: f32,
    /// Added last.
    pub add: f32,
}

impl Adjustment {
    /// The adjusted logit.
    pub fn apply(&self, logit: f32) -> f32 {
        logit * if logit > 0.0 { self.if_positive } else { self.if_negative } + self.add
    }
}

/// The result of one draw.
pub type Outcome = Result<Drawn, NotFinite>;

/// A row of logits held an infinity or a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotFinite;

/// A chosen token, with whatever its draw asked to have reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drawn {
    /// The token.
    pub token: TokenId,
    /// Present if the draw asked.
    pub logprobs: Option<Logprobs>,
    /// The raw logits, if the draw asked.
    pub logits: Option<Vec<f32>>,
}

/// Log-probabilities under the raw logits, before adjustments and filters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprobs {
    /// Of the chosen token.
    pub chosen: f32,
    /// Of the likeliest tokens, best first.
    pub top: Vec<(TokenId, f32)>,
}

impl Step {
    /// Tokens in all spans.
    pub fn token_count(&self) -> usize {
        self.spans.iter().map(|span| span.tokens.len()).sum()
    }

    /// Every draw, in the order of the rows of logits.
    pub fn draws(&self) -> impl Iterator<Item = &Draw> {
        self.spans.iter().flat_map(|span| &span.draws)
    }

    /// Each span with the row of its first token.
    pub fn spans_with_rows(&self) -> impl Iterator<Item = (usize, &Span)> {
        self.spans.iter().scan(0, |row, span| Some((std::mem::replace(row, *row + span.tokens.len()), span)))
    }

    /// For each draw, the row of the token whose logits it reads.
    pub fn draw_rows(&self) -> impl Iterator<Item = usize> {
        self.spans_with_rows().flat_map(|(row, span)| {
            let end = row + span.tokens.len();
            end - span.draws.len()..end
        })
    }
}
