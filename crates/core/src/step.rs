//! The unit of work that a device runs. A step is plain data: it can be saved, and replayed on any device.

use serde::{Deserialize, Serialize};

use crate::{DeviceError, Limits, PAGE_TOKENS, PageId, Position, Program, SequenceId, TokenId};

/// The most alternatives that a draw can report.
pub const MAX_TOP_LOGPROBS: usize = 20;

/// One forward pass over the tokens of all its spans, in order, followed by their draws.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// At most one for each sequence.
    pub spans: Vec<Span>,
}

/// Consecutive tokens of one sequence. A prefill chunk is a long span and a decode is a span of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Whose tokens these are. Devices do not look at it.
    pub sequence: SequenceId,
    /// The position of the first token. The cache already holds every earlier one.
    pub start: Position,
    /// The tokens to run.
    pub tokens: Vec<TokenId>,
    /// The sequence's page table, from position zero to the end of the span.
    pub pages: Vec<PageId>,
    /// What to do with the logits of the span's last `draws.len()` tokens. The others get no logits.
    pub draws: Vec<Draw>,
}

impl Span {
    /// The position after the last token.
    pub fn end(&self) -> usize {
        self.start.index() + self.tokens.len()
    }
}

/// What to make of one row of logits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// How the token is chosen.
    pub choice: Choice,
    /// Changes to single logits, made before choosing. A token appears at most once.
    pub adjustments: Vec<Adjustment>,
    /// Report the token's log-probability, with this many of the likeliest tokens.
    pub logprobs: Option<u8>,
    /// Report the whole row.
    pub logits: bool,
}

impl From<Choice> for Draw {
    fn from(choice: Choice) -> Self {
        Draw { choice, adjustments: Vec::new(), logprobs: None, logits: false }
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

/// What a step must stay within to run on one executor.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    limits: Limits,
    vocabulary: usize,
    logits: usize,
}

impl Bounds {
    /// The bounds of `program` loaded with `limits`.
    pub fn new(program: &Program, limits: Limits) -> Self {
        Bounds { limits, vocabulary: program.vocabulary(), logits: program[program.logits()].width }
    }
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

    /// Checks every size and index, so that kernels need not. Each executor calls this first.
    pub fn check(&self, bounds: &Bounds) -> Result<(), DeviceError> {
        let Bounds { limits, vocabulary, logits } = *bounds;
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(DeviceError::InvalidStep(fault)) };
        let known = |token: TokenId| token.index() < logits;
        require((1..=limits.step_tokens).contains(&self.token_count()), "no tokens, or too many")?;
        require(self.draws().count() <= limits.step_draws, "too many draws")?;
        let mut written = Vec::new();
        for span in &self.spans {
            require(span.tokens.len() >= span.draws.len().max(1), "a span is empty or has more draws than tokens")?;
            require(span.end() <= limits.context, "a span ends past the context")?;
            require(span.pages.len() == span.end().div_ceil(PAGE_TOKENS), "a page table does not match its span")?;
            require(span.pages.iter().all(|page| page.index() < limits.pages), "a page is outside the pool")?;
            require(span.tokens.iter().all(|token| token.index() < vocabulary), "a token is outside the vocabulary")?;
            written.extend_from_slice(&span.pages[span.start.index() / PAGE_TOKENS..]);
        }
        written.sort_unstable();
        require(written.windows(2).all(|pair| pair[0] != pair[1]), "a page is written twice")?;
        for draw in self.draws() {
            require(!matches!(draw.choice, Choice::Given(token) if !known(token)), "a given token is unknown")?;
            require(draw.adjustments.iter().all(|entry| known(entry.token)), "an adjusted token is unknown")?;
            require(usize::from(draw.logprobs.unwrap_or(0)) <= MAX_TOP_LOGPROBS, "too many top log-probabilities")?;
        }
        Ok(())
    }
}
