// attention.cu for heads whose sums would not fit one warp's registers, and for latent ones.
//
// Threads: a bundle is 16 queries. Each warp scores them against its own page, and the scores are then shared, so that
// each warp can weigh a quarter of the dimensions.
// Memory: one block fills what shared memory there is. A latent's values are in its keys, and so are read once. Any
// other values take the keys' place.
// Order: as in attention.cu.

constexpr u32 BUNDLE = 16;
constexpr u32 WARP_CHUNKS = (VALUE_CHUNKS / 2 + WARPS - 1) / WARPS * 2;

struct Staged {
    uint4 queries[BUNDLE][KEY_CHUNKS + 1];
    uint4 block[BLOCK][WIDE_CHUNKS + 1];
    float4 scores[BLOCK / 8][WARP];
};

INLINE void score(Staged& staged) {
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    float4 early = {}, late = {};
#pragma unroll 4
    for (u32 chunk = 0; chunk < KEY_CHUNKS; chunk += 2) {
        const uint4 queries = load_matrices(&staged.queries[lane % 16][chunk + lane / 16]);
        const uint4 keys = load_matrices(&staged.block[warp * 16 + lane / 16 * 8 + lane % 8][chunk + lane / 8 % 2]);
        mma<F16>(early, queries, keys.x, keys.y);
        mma<F16>(late, queries, keys.z, keys.w);
    }
    staged.scores[2 * warp][lane] = early;
    staged.scores[2 * warp + 1][lane] = late;
}

INLINE void weigh(float4 (&sums)[WARP_CHUNKS], const float4 (&weights)[BLOCK / 8], const Staged& staged) {
    const u32 lane = threadIdx.x % WARP;
#pragma unroll
    for (u32 i = 0; i < BLOCK / 8; i += 2) {
        const uint4 rows = as_rows(weights[i], weights[i + 1]);
#pragma unroll
        for (u32 own = 0; own < WARP_CHUNKS; own += 2) {
            // Chunks past the end repeat the last, and are never stored.
            const u32 chunk = WIDE_VALUES_START + min(threadIdx.x / WARP * WARP_CHUNKS + own, VALUE_CHUNKS - 2);
            const uint4 values = load_matrices_transposed(&staged.block[i * 8 + lane % 16][chunk + lane / 16]);
            mma<F16>(sums[own], rows, values.x, values.y);
            mma<F16>(sums[own + 1], rows, values.z, values.w);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_wide(const Step* step, const Attention attention) {
    extern __shared__ Staged shared[];
    Staged& staged = shared[0];
    const Cache cache = attention.known_cache();
    const Bundle bundle = Bundle::of_block(step, cache, BUNDLE);
    if (bundle.is_idle()) return;
    fetch_queries<THREADS>(staged.queries, attention, bundle, 0);

    const u32 upper_query = threadIdx.x % WARP / 4, lower_query = upper_query + 8;
    Softmax upper, lower;
    float4 sums[WARP_CHUNKS] = {};
#pragma unroll 1
    for (u32 start = bundle.start; start < bundle.end; start += SPLITS * BLOCK) {
        const u32 page = bundle.page(step, cache, start);
        __syncthreads();
        fetch_page<KEY_CHUNKS>(staged.block, 0, cache.keys(page, bundle.head), bundle.present(start));
        commit_copies();
        await_copies<0>();
        score(staged);
        __syncthreads();
        if (!LATENT) fetch_page<VALUE_CHUNKS>(staged.block, 0, cache.values(page, bundle.head), bundle.present(start));
        commit_copies();

        float4 scores[BLOCK / 8];
#pragma unroll
        for (u32 i = 0; i < BLOCK / 8; i++) scores[i] = staged.scores[i][threadIdx.x % WARP];
        const float a = upper.absorb(scores, &float4::x, &float4::y, attention.scale, bundle.seen(upper_query, start));
        const float b = lower.absorb(scores, &float4::z, &float4::w, attention.scale, bundle.seen(lower_query, start));
#pragma unroll
        for (float4& sum : sums) sum = {sum.x * a, sum.y * a, sum.z * b, sum.w * b};
        if (!LATENT) await_copies<0>();
        weigh(sums, scores, staged);
    }
    const u32 first_chunk = threadIdx.x / WARP * WARP_CHUNKS;
    store(attention, bundle, upper_query, upper, sums, first_chunk, &float4::x, &float4::y);
    store(attention, bundle, lower_query, lower, sums, first_chunk, &float4::z, &float4::w);
}
