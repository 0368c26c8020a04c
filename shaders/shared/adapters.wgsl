// One site's share of every adapter's slot, as `lockstep_core::adapter::Site::words` lays it out.
//
// Constants: FOR_DRAWS, SLOT_WORDS, PARTS, RANK (the greatest).

const LANES = 64u;
// Neighbouring rows with one adapter read its weights together, up to this many.
const RUN = 4u;

@group(1) @binding(0) var<storage, read> adapters: array<u32>;

// One more than its slot, or zero.
fn adapter_of(row: u32) -> u32 {
    if FOR_DRAWS {
        return token_at(draw_row(row)).adapter;
    }
    return token_at(row).adapter;
}

// The rows in the run that begins at `row`. There are none if that is in the middle of one.
fn run_length(row: u32) -> u32 {
    if row % RUN > 0u && adapter_of(row - 1u) == adapter_of(row) {
        return 0u;
    }
    let limit = min(row / RUN * RUN + RUN, select(batch.tokens, batch.draws, FOR_DRAWS));
    var end = row + 1u;
    while end < limit && adapter_of(end) == adapter_of(row) {
        end++;
    }
    return end - row;
}

struct Delta {
    rank: u32,
    end: u32,
    down: u32,
    up: u32,
}

fn delta_of(adapter: u32, part: u32) -> Delta {
    if adapter == 0u {
        return Delta();
    }
    let start = (adapter - 1u) * SLOT_WORDS;
    let at = start + 4u * part;
    return Delta(adapters[at], adapters[at + 1u], start + adapters[at + 2u], start + adapters[at + 3u]);
}

fn row_words(numbers: u32) -> u32 {
    return (numbers + LANES - 1u) / LANES * (LANES / 2u);
}

fn widen_pair(word: u32) -> vec2<f32> {
    return bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u));
}
