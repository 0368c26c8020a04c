// Which rows a workgroup of a matrix kernel multiplies, and by which expert. Each step along y is one bin.
//
// With experts, every slot of every token counts as a row. They are packed as one matrix, EXPERT_COLUMNS to each.
// Memory: `bins` is as `sort.wgsl` leaves it.
// Constants: BINNING, SLOTS, SHARED_INPUT (whether a token's slots all read one row), EXPERT_COLUMNS, MOST_BINS,
// FOR_DRAWS.

const DENSE = 0u;
// Slot i takes expert i.
const BY_SLOT = 1u;
const ROUTED = 2u;

@group(1) @binding(5) var<storage, read> bins: array<u32>;

struct Bin {
    expert: u32,
    first: u32,
    count: u32,
}

fn bin_at(index: u32, height: u32) -> Bin {
    if BINNING == ROUTED {
        return Bin(bins[3u * index], bins[3u * index + 1u], bins[3u * index + 2u]);
    }
    let first = index / SLOTS * height;
    return Bin(index % SLOTS, first, min(select(batch.tokens, batch.draws, FOR_DRAWS) - first, height));
}

// Past the end of a bin, its last row repeats.
fn output_row(bin: Bin, index: u32) -> u32 {
    let at = bin.first + min(index, bin.count - 1u);
    if BINNING == ROUTED {
        return bins[3u * MOST_BINS + at];
    }
    return at * SLOTS + bin.expert;
}

fn input_row(bin: Bin, index: u32) -> u32 {
    return output_row(bin, index) / select(1u, SLOTS, SHARED_INPUT);
}

// A column of the grid as one of this piece. It is COLUMNS or more if there is nothing to do.
fn piece_column(bin: Bin, column: u32) -> u32 {
    if BINNING == DENSE {
        return column;
    }
    return select(COLUMNS, bin.expert * EXPERT_COLUMNS + column - FIRST_COLUMN, bin.count > 0u);
}
