// Rotates queries and keys, and in the same pass writes keys and values into their pages. Queries go out as f16, or
// as f32 if EXACT.
//
// Threads: y is a token. Along x come the padded dimensions of every query head, then of every key head, then of every
// value head.
// Memory: a row of `angles` is the cosines of all pairs and then their sines. Dimension i pairs with i + rotary_width
// / 2.
//
// For a quantised cache, queries and keys are also scaled by their gains, and all is rotated in groups.
//
// Attention gives later positions of a bundle a weight of zero, which would not stop a NaN. So a NaN moves from the
// value to the key, whose score is masked by selection. A latent's moves to its rotary part.

struct Rope {
    Input input;
    const float* angles;
    // Null if there are none.
    const float* gains;
    void* queries;
    Cache cache;
    u32 rotary_width;
    // Key heads, or zero if there are only queries.
    u32 stored_heads;
    // A bit for each pair that turns by a token's row in an image, and by its column.
    u64 by_row, by_column;
};

INLINE float rotated(const float* head, const float* angles, u32 dimension, u32 half) {
    if (dimension >= 2 * half) return head[dimension];
    const bool is_low = dimension < half;
    const u32 pair = is_low ? dimension : dimension - half;
    const float partner = is_low ? -head[half + pair] : head[pair];
    return head[dimension] * angles[pair] + partner * angles[half + pair];
}

// `KvFormat::encode` of a group that is rotated already. A whole warp must call it. `at` counts numbers in a page's
// side.
INLINE void store_quantised(Side side, u32 at, u32 bits, float x, bool wanted) {
    const float least = peak_of<16>(x) * (bits == 4 ? 0.125f : 1.0f / 127.0f);
    const u32 rounded_up = (max(__float_as_uint(least) & 0x7fffffff, __float_as_uint(0x1p-14f)) + 0xfffff) >> 20;
    const u32 scale = min(rounded_up - SCALE_BIAS, NAN_SCALE);
    const u32 code =
        min(__float2uint_rz(x * reciprocal(widen_scale(scale)) + (zero_code(bits) + 0.5f)), (1u << bits) - 1);
    const u32 next = __shfl_xor_sync(ALL_LANES, code, 1);
    if (wanted && at % 16 == 0) side.scales[at / 16] = u8(scale);
    if (wanted && at * bits % 8 == 0) side.numbers[at * bits / 8] = u8(code | next << bits);
}

extern "C" __global__ void rope(const Step* step, const Rope rope) {
    const u32 row = blockIdx.y, index = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens) return;
    const Cache& cache = rope.cache;
    const Token token = step->token(row);
    const u32 rotated_heads = cache.query_heads + rope.stored_heads, rotated_count = rotated_heads * cache.key_pitch();
    const float* input = rope.input.row(row);
    const float* values = input + rotated_heads * cache.key_width;

    const bool is_value = index >= rotated_count, is_query = index < cache.query_heads * cache.key_pitch();
    const u32 pitch = is_value ? cache.value_pitch() : cache.key_pitch(),
              among = is_value ? index - rotated_count : index;
    const u32 head = among / pitch, dimension = among % pitch, kv_head = is_value ? head : head - cache.query_heads;
    const bool is_cached = !is_query && kv_head < rope.stored_heads && !(is_value && cache.is_latent);

    float x = 0.0f;
    if (!is_value && dimension < cache.key_width) {
        const u32 pair = dimension < rope.rotary_width / 2 ? dimension : dimension - rope.rotary_width / 2;
        const u64 bit = pair < 64 ? 1ull << pair : 0;
        const u32 turn = rope.by_row & bit ? token.row : rope.by_column & bit ? token.column : token.time;
        const float* angles = rope.angles + u64(turn) * rope.rotary_width;
        x = rotated(input + head * cache.key_width, angles, dimension, rope.rotary_width / 2);
        if (rope.gains) x *= rope.gains[index];
    }
    if (cache.is_latent && is_cached) {
        const u32 own = cache.key_width - cache.value_width;
        if (dimension >= own && isnan(x)) x = 0.0f;
        for (u32 i = dimension + own; dimension < own && i < cache.key_width; i += own) {
            if (isnan(input[head * cache.key_width + i])) x = input[head * cache.key_width + i];
        }
    }
    for (u32 i = dimension; !cache.is_latent && is_cached && i < cache.value_width; i += pitch) {
        const float value = values[kv_head * cache.value_width + i];
        if (isnan(value) != is_value) x = value;
    }

    const u32 page = cache.sight.window ? token.window_page : token.full_page;
    const Side side = is_value ? cache.values(page, kv_head) : cache.keys(page, kv_head);
    const u32 at = token.position % PAGE_TOKENS * pitch + dimension;
    if (cache.bits < 16) {
        x = hadamard(is_query || isnan(x) ? x : fminf(fmaxf(x, -15000.0f), 15000.0f));
        store_quantised(side, at, cache.bits, x, is_cached);
    } else if (is_cached) {
        reinterpret_cast<u16*>(side.numbers)[at] = u16(pack(F16, x, 0.0f));
    }
    const u64 query = u64(row) * cache.query_heads * pitch + index;
    if (is_query && EXACT) static_cast<float*>(rope.queries)[query] = x;
    if (is_query && !EXACT) static_cast<u16*>(rope.queries)[query] = u16(pack(F16, x, 0.0f));
}
