// Each token's row of the embedding table. The host defines FED and RESULT_WORDS.
//
// Threads: x is a column, y a token.
// Memory: a table that a tied head also multiplies by is read in that product's packed order (see linear.cuh and
// linear_exact.cu), so it is stored once, and so is a quantised one. Any other is plain rows. A fed token is read from
// the results of the step before.

struct Embed {
    const void* table;
    const u32* results;
    Output output;
    Format format;
    // The packed depth in units of 16 terms, or zero for plain rows.
    u32 packed_steps;
    u32 last_token;
    // Whether a row is that of the token's turn, and not of its id.
    u32 by_turn;
};

INLINE float number_at(const Embed& embed, u32 token, u32 column) {
#ifdef BITS
    return QuantisedTile(embed.table, embed.packed_steps / 4, token / 16).at(token % 16, column);
#else
    u64 at = u64(token) * embed.output.width + column;
    if (embed.packed_steps && EXACT) {
        at = ((u64(token / WARP) * ((embed.output.width + 7) / 8) + column / 8) * WARP + token % WARP) * 8 + column % 8;
    } else if (embed.packed_steps) {
        const u32 lane = token % 8 * 4 + column % 8 / 2, pair = token / 8 % 2 + column / 8 % 2 * 2;
        at = ((u64(token / 16) * embed.packed_steps + column / 16) * WARP + lane) * 8 + pair * 2 + column % 2;
    }
    return embed.format == F32 ? static_cast<const float*>(embed.table)[at]
                               : widen(embed.format, static_cast<const u16*>(embed.table)[at]);
#endif
}

extern "C" __global__ void embed(const Step* step, const Embed embed) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens || column >= embed.output.width) return;
    u32 token = embed.by_turn ? min(step->token(row).time, embed.last_token) : step->token(row).id;
    // A draw with no finite logits leaves any word there, and logits may be wider than the table.
    if (token >= FED) token = min(embed.results[(token - FED) * RESULT_WORDS + 1], embed.last_token);

    embed.output.store_across_warp(row, column, number_at(embed, token, column));
}
