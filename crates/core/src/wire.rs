//! Steps and outcomes as the 32-bit words that GPU kernels read and write.
//!
//! A step is two uploads. Each has a header of four words (tokens, draws, and where the tiles and the draws' rows
//! begin), and offsets count from the end of it. The forward pass gets the tokens, page tables, tiles and the row of
//! each draw, and then any given rows. Sampling gets the draws and then the adjustments and mask of each, under a header that counts only draws.
//!
//! A page is given by its index in its own pool. A token has its id, its position, its page in each of the two pools
//! of attention, one more than its adapter's slot or else zero, where its given row begins or else zero, its turn, and its
//! span's source and end. A tile has its first row, its tokens, its first position, where its span's tables begin, and
//! that span's start, end, end without its guesses, and source.
//!
//! A result is a flag for logits that are not finite, the token, its log-probability, and then a token and a
//! log-probability for each alternative.

use crate::{
    Choice, Draw, Drawn, Limits, Logprobs, MAX_TOP_LOGPROBS, NotFinite, Outcome, PAGE_TOKENS, Pools, Rows, StateKind,
    Step, TokenId,
};

/// Words in one draw's result.
pub const RESULT_WORDS: usize = 4 + 2 * MAX_TOP_LOGPROBS;
/// Set in a token's word if the rest is the index of a result of the step before.
pub const FED: u32 = 1 << 31;

const HEADER_WORDS: usize = 4;
const TOKEN_WORDS: usize = 11;
const GIVEN_WORD: usize = 5;
const TILE_WORDS: usize = 8;
const DRAW_WORDS: usize = 12;
const ADJUSTMENT_WORDS: usize = 4;
const NO_LOGPROBS: u32 = u32::MAX;
const NO_MASK: u32 = 0;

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

/// Room for the forward pass of any step that passes its checks.
pub fn most_words(limits: &Limits, given_width: usize) -> usize {
    HEADER_WORDS
        + (TOKEN_WORDS + TILE_WORDS + given_width) * limits.step_tokens
        + limits.step_pages()
        + limits.step_draws
}

/// Room for this many draws, with this many adjustments among them.
pub fn draw_words(draws: usize, adjustments: usize) -> usize {
    HEADER_WORDS + DRAW_WORDS * draws + ADJUSTMENT_WORDS * adjustments
}

/// Replaces the contents of `words` with what the forward pass of `step` reads.
pub fn encode_spans(step: &Step, pages: &Pools<usize>, tile_tokens: usize, words: &mut Vec<u32>) {
    let offset = |words: &Vec<u32>| words.len() - HEADER_WORDS;
    let index = |kind, page| pages.index_in(kind, page).unwrap_or(0) as u32;
    words.clear();
    words.resize(HEADER_WORDS, 0);
    for span in &step.spans {
        let page_at = |kind, position: u32| match pages[kind] {
            0 => 0,
            _ => index(kind, pages.table(kind, span)[position as usize / PAGE_TOKENS]),
        };
        for (position, token) in (span.start.0..).zip(&span.tokens) {
            let fed = span.fed.filter(|_| position as usize + 1 == span.end());
            let token = fed.map_or(token.0, |draw| FED | draw);
            words.extend([token, position, page_at(StateKind::Full, position), page_at(StateKind::Window, position)]);
            words.extend([span.adapter.map_or(0, |slot| u32::from(slot) + 1), 0]);
            words.extend(span.turn(position as usize).into_iter().chain([span.source, span.end() as u32]));
        }
    }
    let mut pages_start = offset(words);
    for span in &step.spans {
        for kind in pages.kinds() {
            words.extend(pages.table(kind, span).iter().map(|&page| index(kind, page)));
        }
    }
    let tiles_start = offset(words);
    for (row, span) in step.spans_with_rows() {
        for first in (0..span.tokens.len()).step_by(tile_tokens) {
            let tokens = tile_tokens.min(span.tokens.len() - first);
            let start = span.start.index();
            words.extend(
                [
                    row + first,
                    tokens,
                    start + first,
                    pages_start,
                    start,
                    span.end(),
                    span.known_end(),
                    span.source as usize,
                ]
                .map(|word| word as u32),
            );
        }
        pages_start += span.pages.len();
    }
    let rows_start = offset(words);
    words.extend(step.draw_rows().map(|row| row as u32));
    for (first_row, span) in step.spans_with_rows() {
        for (row, given) in (first_row..).zip(&span.given) {
            if let Some(numbers) = given {
                words[HEADER_WORDS + row * TOKEN_WORDS + GIVEN_WORD] = offset(words) as u32;
                words.extend_from_slice(bytemuck::cast_slice(numbers));
            }
        }
    }
    let header = [step.token_count(), step.draws().count(), tiles_start, rows_start];
    words[..HEADER_WORDS].copy_from_slice(&header.map(|word| word as u32));
}

/// Replaces the contents of `words` with the draws of `step`.
pub fn encode_draws(step: &Step, words: &mut Vec<u32>) {
    let draws = step.draws().count();
    words.clear();
    words.extend([0, draws as u32, 0, 0]);
    let mut adjustments_start = DRAW_WORDS * draws;
    for draw in step.draws() {
        words.extend(encode_draw(draw, adjustments_start));
        adjustments_start += ADJUSTMENT_WORDS * draw.adjustments.len() + mask_words(draw).len();
    }
    for draw in step.draws() {
        for entry in &draw.adjustments {
            words.extend([
                entry.token.0,
                entry.if_positive.to_bits(),
                entry.if_negative.to_bits(),
                entry.add.to_bits(),
            ]);
        }
        words.extend_from_slice(mask_words(draw));
    }
}

fn mask_words(draw: &Draw) -> &[u32] {
    draw.mask.as_ref().map_or(&[], |mask| &mask.0)
}

fn encode_draw(draw: &Draw, adjustments_start: usize) -> [u32; DRAW_WORDS] {
    let (choice, given, [coldness, top_k, top_p, min_p], [key_low, key_high]) = match draw.choice {
        Choice::Given(token) => (0, token.0, [0; 4], [0; 2]),
        Choice::Greedy => (1, 0, [0; 4], [0; 2]),
        Choice::Random { filters: f, key } => {
            (2, 0, [(1.0 / f.temperature).to_bits(), f.top_k, f.top_p.to_bits(), f.min_p.to_bits()], key)
        }
    };
    let (start, count) = (adjustments_start as u32, draw.adjustments.len() as u32);
    let logprobs = draw.logprobs.map_or(NO_LOGPROBS, u32::from);
    let mask = if draw.mask.is_some() { start + ADJUSTMENT_WORDS as u32 * count } else { NO_MASK };
    [choice, given, logprobs, start, count, coldness, top_k, top_p, min_p, key_low, key_high, mask]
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
