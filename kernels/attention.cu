// One split of ragged, paged flash attention on tensor cores. Prefill and decode both run this kernel. The host
// defines DEPTH.
//
// Threads: a bundle is 64 queries, so a query group reads its keys and values once. A warp has 16 of them, as the rows
// of its `mma`.
// Memory: the bundle's queries, DEPTH blocks of keys and as many of values are in shared memory, in rows padded by one
// chunk so that eight rows lie in different banks. While one of those blocks is multiplied, all the others are in
// flight. A quantised page goes through registers instead, to be widened to f16 on its way.
// Order: a split's blocks in order, each one chain of `mma` over dimensions and then one over positions. A
// position that a query may not see has weight zero, and one past the bundle's last is never read.

constexpr u32 BUNDLE = WARPS * 16;
// As many blocks on a multiprocessor as leave each thread registers enough.
constexpr u32 RESIDENT_BLOCKS = KEY_PITCH + VALUE_PITCH <= 128 ? 3 : 2;

struct Staged {
    uint4 queries[BUNDLE][KEY_CHUNKS + 1];
    uint4 keys[DEPTH][BLOCK][KEY_CHUNKS + 1];
    uint4 values[DEPTH][BLOCK][VALUE_CHUNKS + 1];
};

// One query's online softmax, as far as one of its four lanes knows it.
struct Softmax {
    float highest = LOWEST, total = 0.0f;

    // Turns this lane's scores into weights, and returns the factor for everything summed so far. `first` and `second`
    // pick the query's two members out of each set of sums. Of the block's positions, the query sees `visible`.
    INLINE float absorb(float4 (&scores)[BLOCK / 8], float float4::* first, float float4::* second, float scale,
                        int visible) {
        const int own = visible - int(threadIdx.x % 4 * 2);
        float now = highest;
#pragma unroll
        for (int i = 0; i < BLOCK / 4; i++) {
            float& score = scores[i / 2].*(i % 2 ? second : first);
            score = i / 2 * 8 + i % 2 < own ? score * scale : LOWEST;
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

INLINE void fetch_queries(Staged& staged, const Attention& attention, const Bundle& bundle) {
    for (u32 index = threadIdx.x % WARP; index < 16 * KEY_CHUNKS; index += WARP) {
        const u32 query = threadIdx.x / WARP * 16 + index / KEY_CHUNKS, source = min(query, bundle.count - 1);
        const u64 head = u64(bundle.row(source)) * attention.cache.query_heads + bundle.query_head(source);
        const uint4* from = attention.queries + head * KEY_CHUNKS + index % KEY_CHUNKS;
        copy_async(&staged.queries[query][index % KEY_CHUNKS], from, query < bundle.count);
    }
}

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
        // Two sets of sums side by side are laid out as the rows of the next `mma`.
        const float4 low = weights[i], high = weights[i + 1];
        const uint4 rows = {pack_f16(low.x, low.y), pack_f16(low.z, low.w), pack_f16(high.x, high.y),
                            pack_f16(high.z, high.w)};
#pragma unroll
        for (u32 chunk = 0; chunk < VALUE_CHUNKS; chunk += 2) {
            const uint4 values = load_matrices_transposed(&staged.values[slot][i * 8 + lane % 16][chunk + lane / 16]);
            mma<F16>(sums[chunk], rows, values.x, values.y);
            mma<F16>(sums[chunk + 1], rows, values.z, values.w);
        }
    }
}

INLINE void store(const Attention& attention, const Bundle& bundle, u32 query, const Softmax& softmax,
                  const float4 (&sums)[VALUE_CHUNKS], float float4::* first, float float4::* second) {
    const float total = fold_lanes<4>(softmax.total, Plus());
    if (query >= bundle.count) return;
    const u64 at = attention.cache.partial_at(bundle.row(query), bundle.query_head(query), blockIdx.x);
    float2* partial = reinterpret_cast<float2*>(attention.partials + at) + threadIdx.x % 4;
#pragma unroll
    for (u32 chunk = 0; chunk < VALUE_CHUNKS; chunk++) partial[chunk * 4] = {sums[chunk].*first, sums[chunk].*second};
    partial[VALUE_CHUNKS * 4] = {softmax.highest, total};
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    attention(const Step* step, const Attention attention) {
    extern __shared__ Staged shared[];
    Staged& staged = shared[0];
    Cache cache = attention.cache;
    // The same number, but known to the compiler.
    cache.bits = KV_BITS;
    const Bundle bundle = Bundle::of_block(step, cache, BUNDLE);
    if (bundle.count == 0) return;
    const u32 end = bundle.end(BUNDLE), warp = threadIdx.x / WARP;
    if (blockIdx.x * BLOCK >= end) return;

    const bool busy = warp * 16 < bundle.count;
    const u32 upper_query = warp * 16 + threadIdx.x % WARP / 4, lower_query = upper_query + 8;
    const u32 upper_end = bundle.end(upper_query), lower_end = bundle.end(lower_query);
    // A turn is one of this split's blocks. Fetches commit a group even past the last, so that counting stays simple.
    const auto start_of = [&](u32 turn) { return (turn * SPLITS + blockIdx.x) * BLOCK; };
    const auto page_of = [&](u32 turn) {
        return step->at<u32>(bundle.tile.pages)[min(start_of(turn) / PAGE_TOKENS + warp, (end - 1) / PAGE_TOKENS)];
    };
    const auto present = [&](u32 turn) { return int(end - start_of(turn) - warp * PAGE_TOKENS); };
    const auto fetch_keys = [&](u32 turn, u32 page) {
        if (start_of(turn) < end)
            fetch_page<KEY_CHUNKS>(staged.keys[turn % DEPTH], cache.keys(page, bundle.head), present(turn));
        commit_copies();
    };
    const auto fetch_values = [&](u32 turn, u32 page) {
        if (start_of(turn) < end)
            fetch_page<VALUE_CHUNKS>(staged.values[turn % DEPTH], cache.values(page, bundle.head), present(turn));
        commit_copies();
    };

    if (busy) fetch_queries(staged, attention, bundle);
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
            const float a = upper.absorb(scores, &float4::x, &float4::y, attention.scale, int(upper_end - start));
            const float b = lower.absorb(scores, &float4::z, &float4::w, attention.scale, int(lower_end - start));
#pragma unroll
            for (float4& sum : sums) sum = {sum.x * a, sum.y * a, sum.z * b, sum.w * b};
        }
        await_copies<2 * DEPTH - 2>();
        fetch_keys(turn + DEPTH, page);
        if (busy) weigh(sums, scores, staged, turn % DEPTH);
    }
    store(attention, bundle, upper_query, upper, sums, &float4::x, &float4::y);
    store(attention, bundle, lower_query, lower, sums, &float4::z, &float4::w);
}
