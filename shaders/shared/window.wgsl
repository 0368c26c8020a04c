// What a token attends to.
//
// Constants: SIGHT, and for a causal one WINDOW, which is 0 if it sees the whole context, and SKIPS_FIRST.

const CAUSAL = 0u;
const WHOLE = 1u;
const REPLY = 2u;
const SOURCE = 3u;

// The first position that a token sees, and the one after its last.
fn sight_of(position: u32, source: u32, span_end: u32) -> vec2<u32> {
    if SIGHT == WHOLE {
        return vec2(0u, span_end);
    }
    if SIGHT == REPLY {
        return vec2((source + PAGE_TOKENS - 1u) / PAGE_TOKENS * PAGE_TOKENS, position + 1u);
    }
    if SIGHT == SOURCE {
        return vec2(0u, max(source, 1u));
    }
    let first = select(u32(SKIPS_FIRST && position > 0u), position + 1u - WINDOW, WINDOW > 0u && position >= WINDOW);
    return vec2(first, position + 1u);
}

// Where a split's first block begins, among those that end after `position`.
fn split_start(split: u32, position: u32) -> u32 {
    let block = position / BLOCK;
    return (block + (split + SPLITS - block % SPLITS) % SPLITS) * BLOCK;
}
