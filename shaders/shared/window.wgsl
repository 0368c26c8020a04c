// What a token attends to.
//
// Constants: WINDOW, which is 0 if it sees the whole context, and SKIPS_FIRST.

fn first_seen(position: u32) -> u32 {
    return select(u32(SKIPS_FIRST && position > 0u), position + 1u - WINDOW, WINDOW > 0u && position >= WINDOW);
}

// Where a split's first block begins, among those that end after `position`.
fn split_start(split: u32, position: u32) -> u32 {
    let block = position / BLOCK;
    return (block + (split + SPLITS - block % SPLITS) % SPLITS) * BLOCK;
}
