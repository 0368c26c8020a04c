// One split of ragged, paged flash attention on tensor cores. Prefill and decode both run this kernel. The host
// defines DEPTH.
//
// Threads: a bundle is 64 queries, so a query group reads its keys and values once. A warp has 16 of them, as the rows
// of its `mma`.
// Memory: the bundle's queries, DEPTH blocks of keys and as many of values are in shared memory, in rows padded by one
// chunk so that eight rows lie in different banks. While one of those blocks is multiplied, all the others are in
// flight. A quantised page goes through registers instead, to be widened to f16 on its way.
// Order: a split's blocks in order, each one chain of `mma` over dimensions and then one over positions. A
// position that a query may not see has weight zero, and one past the bundle's last is never read, nor a
// page before its window.

constexpr u32 BUNDLE = WARPS * 16;
// As many blocks on a multiprocessor as leave each thread registers enough.
constexpr u32 RESIDENT_BLOCKS = KEY_PITCH + VALUE_PITCH <= 128 ? 3 : 2;

struct Staged {
    uint4 queries[BUNDLE][KEY_CHUNKS + 1];
    uint4 keys[DEPTH][BLOCK][KEY_CHUNKS + 1];
    uint4 values[DEPTH][BLOCK][VALUE_CHUNKS + 1];
};

INLINE void score(float4 (&scores)[BLOCK / 8], const Staged& staged, u32 slot) {
    const u32 lane = threadIdx.x % WARP;
#pragma unroll
    for (u32 chunk = 0; chunk < KEY_CHUNKS; chunk += 2) {
        const uint4 queries = load_matrices(&staged.queries[threadIdx.x / WARP * 16 + lane % 16][chunk + lane / 16]);
#pragma unroll
        for (u32 i = 0; i < BLOCK / 8; i += 2) {
            const uint4 keys =
                load_matrices(&staged.keys[slot][i * 8 + lane / 16 * 8 + lane % 8][chunk + lane / 8 % 2]);
            mma<F16>(scores[i], queries, keys.x, keys.y);
            mma<F16>(scores[i + 1], queries, keys.z, keys.w);
        }
    }
}

INLINE void weigh(float4 (&sums)[VALUE_CHUNKS], const float4 (&weights)[BLOCK / 8], const Staged& staged, u32 slot) {
    const u32 lane = threadIdx.x % WARP;
#pragma unroll
    for (u32 i = 0; i < BLOCK / 8; i += 2) {
        const uint4 rows = as_rows(weights[i], weights[i + 1]);
#pragma unroll
        for (u32 chunk = 0; chunk < VALUE_CHUNKS; chunk += 2) {
            const uint4 values = load_matrices_transposed(&staged.values[slot][i * 8 + lane % 16][chunk + lane / 16]);
            mma<F16>(sums[chunk], rows, values.x, values.y);
            mma<F16>(sums[chunk + 1], rows, values.z, values.w);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    attention(const Step* step, const Attention attention) {
    extern __shared__ Staged shared[];
    Staged& staged = shared[0];
    const Cache cache = attention.known_cache();
    const Bundle bundle = Bundle::of_block(step, cache, BUNDLE);
    if (bundle.is_idle()) return;

    const u32 end = bundle.end, warp = threadIdx.x / WARP;
    const bool busy = warp * 16 < bundle.count;
    const u32 upper_query = warp * 16 + threadIdx.x % WARP / 4, lower_query = upper_query + 8;
    // A turn is one of this split's blocks. Fetches commit a group even past the last, so that counting stays simple.
    const auto start_of = [&](u32 turn) { return bundle.start + turn * SPLITS * BLOCK; };
    const auto page_of = [&](u32 turn) { return bundle.page(step, cache, start_of(turn)); };
    const auto present = [&](u32 turn) { return bundle.present(start_of(turn)); };
    const auto fetch_keys = [&](u32 turn, u32 page) {
        if (start_of(turn) < end)
            fetch_page<KEY_CHUNKS>(staged.keys[turn % DEPTH], 0, cache.keys(page, bundle.head), present(turn));
        commit_copies();
    };
    const auto fetch_values = [&](u32 turn, u32 page) {
        if (start_of(turn) < end)
            fetch_page<VALUE_CHUNKS>(staged.values[turn % DEPTH], 0, cache.values(page, bundle.head), present(turn));
        commit_copies();
    };

    if (busy) fetch_queries<WARP>(staged.queries, attention, bundle, warp * 16);
    u32 page;
#pragma unroll
    for (u32 turn = 0; turn < DEPTH; turn++) {
        page = page_of(turn);
        fetch_keys(turn, page);
        if (turn + 1 < DEPTH) fetch_values(turn, page);
    }

    Softmax upper, lower;
    float4 sums[VALUE_CHUNKS] = {};
#pragma unroll 1
    for (u32 turn = 0; start_of(turn) < end; turn++) {
        const u32 start = start_of(turn);
        await_copies<2 * DEPTH - 2>();
        fetch_values(turn + DEPTH - 1, page);
        page = page_of(turn + DEPTH);

        float4 scores[BLOCK / 8] = {};
        if (busy) {
            score(scores, staged, turn % DEPTH);
            const float a =
                upper.absorb(scores, &float4::x, &float4::y, attention.scale, bundle.seen(upper_query, start));
            const float b =
                lower.absorb(scores, &float4::z, &float4::w, attention.scale, bundle.seen(lower_query, start));
#pragma unroll
            for (float4& sum : sums) sum = {sum.x * a, sum.y * a, sum.z * b, sum.w * b};
        }
        await_copies<2 * DEPTH - 2>();
        fetch_keys(turn + DEPTH, page);
        if (busy) weigh(sums, scores, staged, turn % DEPTH);
    }
    store(attention, bundle, upper_query, upper, sums, 0, &float4::x, &float4::y);
    store(attention, bundle, lower_query, lower, sums, 0, &float4::z, &float4::w);
}
