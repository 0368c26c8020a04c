// Everything that changes between steps: one upload for the forward pass, and one of the draws for sampling.
// `lockstep_core::wire` writes both.

struct Step {
    tokens: u32,
    draws: u32,
    // Where the tiles and the draws' rows begin in `words`. The tokens, or for sampling the draws, begin at 0.
    tiles_start: u32,
    rows_start: u32,
    words: array<u32>,
}

@group(0) @binding(0) var<storage, read> batch: Step;

// A long dispatch is cut along y into slices, which may go in different submissions. This is where this one begins.
@group(0) @binding(1) var<uniform> first_y: u32;

struct Token {
    id: u32,
    position: u32,
    // In the pool for the whole context, and in that for windows.
    pages: vec2<u32>,
    // One more than its slot, or zero.
    adapter: u32,
    // Where its given row begins in `words`, or zero.
    given: u32,
    turn: vec3<u32>,
    source: u32,
    span_end: u32,
}

fn token_at(row: u32) -> Token {
    let at = 11u * row;
    return Token(
        batch.words[at], batch.words[at + 1u], vec2(batch.words[at + 2u], batch.words[at + 3u]),
        batch.words[at + 4u], batch.words[at + 5u],
        vec3(batch.words[at + 6u], batch.words[at + 7u], batch.words[at + 8u]),
        batch.words[at + 9u], batch.words[at + 10u],
    );
}

// A few consecutive tokens of one span.
struct Tile {
    row: u32,
    tokens: u32,
    position: u32,
    // Where the span's page tables begin in `words`.
    pages: u32,
    span_start: u32,
    span_end: u32,
    // Where the span's guesses begin, and so where it leaves its running state.
    known_end: u32,
    source: u32,
}

fn tile_at(index: u32) -> Tile {
    let at = batch.tiles_start + 8u * index;
    return Tile(
        batch.words[at], batch.words[at + 1u], batch.words[at + 2u],
        batch.words[at + 3u], batch.words[at + 4u], batch.words[at + 5u], batch.words[at + 6u], batch.words[at + 7u],
    );
}

fn draw_row(index: u32) -> u32 {
    return batch.words[batch.rows_start + index];
}

const GIVEN = 0u;
const GREEDY = 1u;
const RANDOM = 2u;
const NO_LOGPROBS = 0xffffffffu;
const NO_MASK = 0u;

struct Draw {
    choice: u32,
    given: u32,
    logprobs: u32,
    // Where the adjustments begin in `words`, four words each, and how many there are.
    adjustments: u32,
    adjustment_count: u32,
    coldness: f32,
    top_k: u32,
    top_p: f32,
    min_p: f32,
    key: vec2<u32>,
    // Where the mask begins, with a bit for each token.
    mask: u32,
}

fn float_at(at: u32) -> f32 {
    return bitcast<f32>(batch.words[at]);
}

fn draw_at(index: u32) -> Draw {
    let at = 12u * index;
    return Draw(
        batch.words[at], batch.words[at + 1u], batch.words[at + 2u],
        batch.words[at + 3u], batch.words[at + 4u],
        float_at(at + 5u), batch.words[at + 6u], float_at(at + 7u), float_at(at + 8u),
        vec2(batch.words[at + 9u], batch.words[at + 10u]), batch.words[at + 11u],
    );
}
