// Rotates queries and keys, and in the same pass writes keys and values into their pages and queries out as f16.
//
// Threads: y is a token. Along x come the padded dimensions of every query head, then of every key head, then of every
// value head.
// Memory: a row of `angles` is the cosines of all pairs and then their sines. Dimension i pairs with i + width / 2.
//
// Attention gives later positions of a bundle a weight of zero, which would not stop a NaN. So a NaN moves from the
// value to the key, whose score is masked by selection.

struct Rope {
    Input input;
    const float* angles;
    u16* queries;
    Cache cache;
};

INLINE float rotated(const float* head, const float* angles, u32 dimension, u32 half) {
    const bool is_low = dimension < half;
    const u32 pair = is_low ? dimension : dimension - half;
    const float partner = is_low ? -head[half + pair] : head[pair];
    return head[dimension] * angles[pair] + partner * angles[half + pair];
}

extern "C" __global__ void rope(const Step* step, const Rope rope) {
    const u32 row = blockIdx.y, index = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens) return;
    const Cache& cache = rope.cache;
    const Token token = step->token(row);
    const u32 slot = token.position % PAGE_TOKENS, rotated_heads = cache.query_heads + cache.kv_heads;
    const float* input = rope.input.row(row);
    const float* values = input + rotated_heads * cache.key_width;

    if (index < rotated_heads * cache.key_pitch()) {
        const u32 head = index / cache.key_pitch(), dimension = index % cache.key_pitch(), width = cache.key_width;
        const float* angles = rope.angles + u64(token.position) * width;
        float x = dimension < width ? rotated(input + head * width, angles, dimension, width / 2) : 0.0f;
        for (u32 i = dimension; head >= cache.query_heads && i < cache.value_width; i += cache.key_pitch()) {
            const float value = values[(head - cache.query_heads) * cache.value_width + i];
            if (isnan(value)) x = value;
        }
        u16* to = head < cache.query_heads
                      ? rope.queries + (u64(row) * cache.query_heads + head) * cache.key_pitch()
                      : cache.keys(token.page, head - cache.query_heads) + slot * cache.key_pitch();
        to[dimension] = u16(pack(F16, x, 0.0f));
        return;
    }
    const u32 among_values = index - rotated_heads * cache.key_pitch();
    const u32 head = among_values / cache.value_pitch(), dimension = among_values % cache.value_pitch();
    if (head < cache.kv_heads) {
        const float x = dimension < cache.value_width ? values[head * cache.value_width + dimension] : 0.0f;
        cache.values(token.page, head)[slot * cache.value_pitch() + dimension] =
            u16(pack(F16, isnan(x) ? 0.0f : x, 0.0f));
    }
}
