// Keeps each token's row in its page as bf16, or recalls that of the position before.
//
// Threads: x is a column, y a tile of tokens.
// Memory: a page's share is [slot][column], with `length` columns.

struct Trace {
    // Its data is null if this recalls.
    Input input;
    Pages pages;
    Output output;
    u32 length;
};

extern "C" __global__ void trace(const Step* step, const Trace trace) {
    const u32 column = blockIdx.x * blockDim.x + threadIdx.x;
    if (blockIdx.y >= step->tiles() || column >= trace.output.width) return;
    const Tile tile = step->tile(blockIdx.y);
    const auto kept = [&](u32 position) -> u16& {
        u8* page = trace.pages.at(trace.pages.holding(step, tile, position));
        return reinterpret_cast<u16*>(page)[position % PAGE_TOKENS * trace.length + column];
    };
    for (u32 token = 0; token < tile.tokens; token++) {
        const u32 row = tile.row + token, position = tile.position + token;
        float x = 0.0f;
        if (trace.input.data) {
            x = trace.input.row(row)[column];
            kept(position) = u16(roundable_bits(x) + 0x8000 >> 16);
        } else if (position > 0) {
            x = widen(BF16, kept(position - 1));
        }
        trace.output.store(row, column, x);
    }
}
