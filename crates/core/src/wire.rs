//! Steps and outcomes as the 32-bit words that GPU kernels read and write.
//!
//! A step is a header of four words (tokens, draws, and where the tiles and the draws begin), followed by its tokens,
//! page tables, tiles, draws and adjustments. Offsets count from the end of the header. A result is a flag for logits
//! that are not finite, the token, its log-probability, and then a token and a log-probability for each alternative.

use crate::{
    Choice, Draw, Drawn, Limits, Logprobs, MAX_TOP_LOGPROBS, NotFinite, Outcome, PAGE_TOKENS, Program, Rows, Step,
    TokenId,
};

/// Words in one draw's result.
pub const RESULT_WORDS: usize = 4 + 2 * MAX_TOP_LOGPROBS;

const HEADER_WORDS: usize = 4;
const DRAW_WORDS: usize = 12;
const ADJUSTMENT_WORDS: usize = 4;
const NO_LOGPROBS: u32 = u32::MAX;
/// Room for a draw's biases and bans, on top of a penalty for each token of its sequence.
const LISTED_TOKENS: usize = 2048;

/// The sizes of a step that decide its grids.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// Tokens in all spans.
    pub tokens: usize,
    /// Draws in all spans.
    pub draws: usize,
    /// Attention takes each span in tiles of a few tokens, and this is how many there are.
    pub tiles: usize,
    /// Tokens in the largest tile.
    pub longest_tile: usize,
    /// The greatest end of any span.
    pub longest_context: usize,
}

impl Extent {
    /// The extent of `step`, with tiles of at most `tile_tokens`.
    pub fn of(step: &Step, tile_tokens: usize) -> Self {
        let lengths = || step.spans.iter().map(|span| span.tokens.len());
        Extent {
            tokens: step.token_count(),
            draws: step.draws().count(),
            tiles: lengths().map(|length| length.div_ceil(tile_tokens)).sum(),
            longest_tile: lengths().max().unwrap_or(0).min(tile_tokens),
            longest_context: step.spans.iter().map(|span| span.end()).max().unwrap_or(1),
        }
    }

    /// How many such rows there are.
    pub fn rows(&self, rows: Rows) -> usize {
        if rows == Rows::Tokens { self.tokens } else { self.draws }
    }
}

/// Room for any step that the scheduler plans, in which no two sequences share a page.
pub fn most_words(program: &Program, limits: &Limits) -> usize {
    let every_token = limits.step_draws * program[program.logits()].width;
    let adjustments = every_token.min(limits.cache_tokens() + limits.step_draws * LISTED_TOKENS);
    HEADER_WORDS
        + (3 + 4) * limits.step_tokens
        + limits.pages
        + DRAW_WORDS * limits.step_draws
        + ADJUSTMENT_WORDS * adjustments
}

/// Replaces the contents of `words` with `step`.
pub fn encode(step: &Step, tile_tokens: usize, words: &mut Vec<u32>) {
    let offset = |words: &Vec<u32>| words.len() - HEADER_WORDS;
    words.clear();
    words.resize(HEADER_WORDS, 0);
    for span in &step.spans {
        for (position, token) in (span.start.0..).zip(&span.tokens) {
            words.extend([token.0, position, span.pages[position as usize / PAGE_TOKENS].0]);
        }
    }
    let mut pages_start = offset(words);
    for span in &step.spans {
        words.extend(span.pages.iter().map(|page| page.0));
    }
    let tiles_start = offset(words);
    for (row, span) in step.spans_with_rows() {
        for first in (0..span.tokens.len()).step_by(tile_tokens) {
            let tokens = tile_tokens.min(span.tokens.len() - first);
            words.extend([row + first, tokens, span.start.index() + first, pages_start].map(|word| word as u32));
        }
        pages_start += span.pages.len();
    }

    let (draws_start, draws) = (offset(words), step.draws().count());
    let mut adjustments_start = draws_start + DRAW_WORDS * draws;
    for (row, draw) in step.draw_rows().zip(step.draws()) {
        words.extend(encode_draw(row, draw, adjustments_start));
        adjustments_start += ADJUSTMENT_WORDS * draw.adjustments.len();
    }
    for entry in step.draws().flat_map(|draw| &draw.adjustments) {
        words.extend([entry.token.0, entry.if_positive.to_bits(), entry.if_negative.to_bits(), entry.add.to_bits()]);
    }
    words[..HEADER_WORDS]
        .copy_from_slice(&[step.token_count(), draws, tiles_start, draws_start].map(|word| word as u32));
}

fn encode_draw(row: usize, draw: &Draw, adjustments_start: usize) -> [u32; DRAW_WORDS] {
    let (choice, given, [coldness, top_k, top_p, min_p], [key_low, key_high]) = match draw.choice {
        Choice::Given(token) => (0, token.0, [0; 4], [0; 2]),
        Choice::Greedy => (1, 0, [0; 4], [0; 2]),
        Choice::Random { filters: f, key } => {
            (2, 0, [(1.0 / f.temperature).to_bits(), f.top_k, f.top_p.to_bits(), f.min_p.to_bits()], key)
        }
    };
    let (row, start, count) = (row as u32, adjustments_start as u32, draw.adjustments.len() as u32);
    let logprobs = draw.logprobs.map_or(NO_LOGPROBS, u32::from);
    [row, choice, given, logprobs, start, count, coldness, top_k, top_p, min_p, key_low, key_high]
}

/// What a draw asked to have reported.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    logprobs: Option<u8>,
    logits: bool,
}

impl From<&Draw> for Wanted {
    fn from(draw: &Draw) -> Self {
        Wanted { logprobs: draw.logprobs, logits: draw.logits }
    }
}

/// One outcome for each of `wanted`. `logits` has a row for each draw that asked for one.
pub fn decode(
    results: &[u32],
    wanted: &[Wanted],
    vocabulary: usize,
    mut logits: impl Iterator<Item = Vec<f32>>,
) -> Vec<Outcome> {
    let outcome = |(result, wanted): (&[u32], &Wanted)| {
        let logits = wanted.logits.then(|| logits.next()).flatten();
        let logprobs = wanted.logprobs.map(|count| {
            let top = result[3..].chunks_exact(2).take(vocabulary.min(count.into()));
            let top = top.map(|entry| (TokenId(entry[0]), f32::from_bits(entry[1]))).collect();
            Logprobs { chosen: f32::from_bits(result[2]), top }
        });
        if result[0] == 0 { Ok(Drawn { token: TokenId(result[1]), logprobs, logits }) } else { Err(NotFinite) }
    };
    results.chunks_exact(RESULT_WORDS).zip(wanted).map(outcome).collect()
}
