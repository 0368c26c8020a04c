// What the two attention kernels on tensor cores share. A warp's 16 queries are the rows of its `mma`.

// One query's online softmax, as far as one of its four lanes knows it.
struct Softmax {
    float highest = LOWEST, total = 0.0f;

    // Turns this lane's scores into weights, and returns the factor for everything summed so far. `first` and `second`
    // pick the query's two members out of each set of sums.
    INLINE float absorb(float4 (&scores)[BLOCK / 8], float float4::* first, float float4::* second, float scale,
                        Seen seen) {
        float now = highest;
#pragma unroll
        for (int i = 0; i < BLOCK / 4; i++) {
            float& score = scores[i / 2].*(i % 2 ? second : first);
            const int offset = threadIdx.x % 4 * 2 + i / 2 * 8 + i % 2;
            score = seen.has(offset) ? seen.plus_distance(score * scale, offset, 1.44269504f) : LOWEST;
            now = fmaxf(now, score);
        }
        now = fold_lanes<4>(now, Larger());
        const float decay = power_of_two(highest - now);
        highest = now;
        total *= decay;
#pragma unroll
        for (int i = 0; i < BLOCK / 4; i++) {
            float& score = scores[i / 2].*(i % 2 ? second : first);
            score = power_of_two(score - now);
            total += score;
        }
        return decay;
    }
};

// Starts copying 16 queries from `first` on, shared among `threads` threads.
template <u32 threads>
INLINE void fetch_queries(uint4 (*to)[KEY_CHUNKS + 1], const Attention& attention, const Bundle& bundle, u32 first) {
    for (u32 index = threadIdx.x % threads; index < 16 * KEY_CHUNKS; index += threads) {
        const u32 query = first + index / KEY_CHUNKS, source = min(query, bundle.count - 1);
        const u64 head = u64(bundle.row(source)) * attention.cache.query_heads + bundle.query_head(source);
        const uint4* from = attention.queries + head * KEY_CHUNKS + index % KEY_CHUNKS;
        copy_async(&to[query][index % KEY_CHUNKS], from, query < bundle.count);
    }
}

// Two sets of sums side by side are laid out as the rows of the next `mma`.
INLINE uint4 as_rows(float4 low, float4 high) {
    return {pack_f16(low.x, low.y), pack_f16(low.z, low.w), pack_f16(high.x, high.y), pack_f16(high.z, high.w)};
}

// Stores one query's softmax, and its sums for the chunks from `first_chunk` on.
template <u32 chunks>
INLINE void store(const Attention& attention, const Bundle& bundle, u32 query, const Softmax& softmax,
                  const float4 (&sums)[chunks], u32 first_chunk, float float4::* first, float float4::* second) {
    const float total = fold_lanes<4>(softmax.total, Plus());
    if (query >= bundle.count) return;
    const u64 at = attention.cache.partial_at(bundle.row(query), bundle.query_head(query), blockIdx.x);
    float2* partial = reinterpret_cast<float2*>(attention.partials + at) + threadIdx.x % 4;
#pragma unroll
    for (u32 i = 0; i < chunks; i++) {
        if (first_chunk + i < VALUE_CHUNKS) partial[(first_chunk + i) * 4] = {sums[i].*first, sums[i].*second};
    }
    if (first_chunk == 0) partial[VALUE_CHUNKS * 4] = {softmax.highest, total};
}
