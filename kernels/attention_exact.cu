// One split of attention on ordinary cores, in the order of docs/arithmetic.md. The host defines WIDE.
//
// Threads: a bundle is 16 queries, and a warp has four of them. A lane is first two positions of a block, which score
// their keys against the four, and then a pair out of every 64 dimensions of their outputs.
// Memory: the bundle's rounded queries, a block of keys and of values, and its weights are in shared memory. The four
// numbers of a `float4` there belong to a warp's four queries. For WIDE heads there is room for only two warps'
// queries, and values take the place of the keys.

constexpr u32 QUERIES = 4;
constexpr u32 BUSY_WARPS = WIDE ? 2 : WARPS;
constexpr u32 BUNDLE = BUSY_WARPS * QUERIES;
constexpr u32 VALUES_START = WIDE ? WIDE_VALUES_START : KEY_CHUNKS;
constexpr u32 PAIRS = (VALUE_PITCH + 2 * WARP - 1) / (2 * WARP);

struct Staged {
    uint4 block[BLOCK][(WIDE ? WIDE_CHUNKS : KEY_CHUNKS + VALUE_CHUNKS) + 1];
    float4 queries[BUSY_WARPS][KEY_PITCH];
    float4 weights[BUSY_WARPS][BLOCK];
};

INLINE float of_query(float4 four, u32 query) {
    return query == 0 ? four.x : query == 1 ? four.y : query == 2 ? four.z : four.w;
}

// One query's online softmax. Every lane has the same.
struct Softmax {
    float highest = LOWEST, total = 0.0f;

    // Turns this lane's two scores into weights, and returns the factor for everything summed so far.
    INLINE float absorb(float2& scores, Seen seen) {
        const int lane = threadIdx.x % WARP;
        const auto masked = [&](float score, int at) {
            return seen.has(at) ? seen.plus_distance(score, at, 1.0f) : LOWEST;
        };
        scores = {masked(scores.x, lane), masked(scores.y, lane + WARP)};
        const float now = fmaxf(highest, fold_lanes<WARP>(fmaxf(scores.x, scores.y), Larger()));
        const float decay = exponential(highest - now);
        scores = {round_operand(exponential(scores.x - now)), round_operand(exponential(scores.y - now))};
        const auto at = [&](float weights, int start) { return __shfl_sync(ALL_LANES, weights, start + lane % 16); };
        const float own = at(scores.x, 0) + at(scores.x, 16) + at(scores.y, 0) + at(scores.y, 16);
        highest = now;
        total = total * decay + fold_lanes<16>(own, Plus());
        return decay;
    }
};

INLINE void fetch_queries(Staged& staged, const Attention& attention, const Bundle& bundle) {
    const u32 warp = threadIdx.x / WARP;
    for (u32 dimension = threadIdx.x % WARP; dimension < KEY_PITCH; dimension += WARP) {
        const auto operand = [&](u32 own) {
            const u32 query = min(warp * QUERIES + own, bundle.count - 1);
            const u64 head = u64(bundle.row(query)) * attention.cache.query_heads + bundle.query_head(query);
            const float x = reinterpret_cast<const float*>(attention.queries)[head * KEY_PITCH + dimension];
            return round_operand(flush(x * attention.scale));
        };
        staged.queries[warp][dimension] = {operand(0), operand(1), operand(2), operand(3)};
    }
}

INLINE void score(float2 (&scores)[QUERIES], const Staged& staged) {
#pragma unroll 2
    for (u32 chunk = 0; chunk < KEY_CHUNKS; chunk++) {
        const uint4 early = staged.block[threadIdx.x % WARP][chunk],
                    late = staged.block[threadIdx.x % WARP + WARP][chunk];
#pragma unroll
        for (u32 term = 0; term < 8; term++) {
            const float4 queries = staged.queries[threadIdx.x / WARP][8 * chunk + term];
#pragma unroll
            for (u32 i = 0; i < QUERIES; i++) {
                scores[i].x = fmaf(of_query(queries, i), widen(F16, early, term), scores[i].x);
                scores[i].y = fmaf(of_query(queries, i), widen(F16, late, term), scores[i].y);
            }
        }
    }
}

// Which pair of dimensions a lane has, in each 64. One past the end repeats the last.
INLINE u32 pair_at(u32 index) { return min(index * WARP + threadIdx.x % WARP, VALUE_PITCH / 2 - 1); }

INLINE void weigh(float2 (&sums)[QUERIES][PAIRS], const Staged& staged, u32 positions) {
#pragma unroll 4
    for (u32 position = 0; position < positions; position++) {
        const float4 weights = staged.weights[threadIdx.x / WARP][position];
#pragma unroll
        for (u32 pair = 0; pair < PAIRS; pair++) {
            const u32 both = reinterpret_cast<const u32*>(staged.block[position] + VALUES_START)[pair_at(pair)];
#pragma unroll
            for (u32 i = 0; i < QUERIES; i++) {
                sums[i][pair].x = fmaf(of_query(weights, i), widen(F16, u16(both)), sums[i][pair].x);
                sums[i][pair].y = fmaf(of_query(weights, i), widen(F16, u16(both >> 16)), sums[i][pair].y);
            }
        }
    }
}

// Left to choose, the assembler spills registers to fit more blocks on a multiprocessor.
constexpr u32 RESIDENT_BLOCKS = WIDE ? 1 : PAIRS <= 2 ? 4 : 2;

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    attention_exact(const Step* step, const Attention attention) {
    extern __shared__ Staged shared[];
    Staged& staged = shared[0];
    const Cache cache = attention.known_cache();
    const Bundle bundle = Bundle::of_block(step, cache, BUNDLE);
    if (bundle.is_idle()) return;
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const bool busy = warp * QUERIES < bundle.count;
    if (busy) fetch_queries(staged, attention, bundle);

    Softmax softmax[QUERIES];
    float2 sums[QUERIES][PAIRS] = {};
#pragma unroll 1
    for (u32 start = bundle.start; start < bundle.end; start += SPLITS * BLOCK) {
        const u32 page = bundle.page(step, cache, start);
        const auto fetch_values = [&] {
            fetch_page<VALUE_CHUNKS>(staged.block, VALUES_START, cache.values(page, bundle.head),
                                     bundle.present(start));
        };
        __syncthreads();
        fetch_page<KEY_CHUNKS>(staged.block, 0, cache.keys(page, bundle.head), bundle.present(start));
        if (!WIDE) fetch_values();
        commit_copies();
        await_copies<0>();

        float2 scores[QUERIES] = {};
        if (busy) score(scores, staged);
        if (WIDE && !LATENT) {
            __syncthreads();
            fetch_values();
            commit_copies();
            await_copies<0>();
        }
        if (!busy) continue;
#pragma unroll
        for (u32 i = 0; i < QUERIES; i++) {
            const float decay = softmax[i].absorb(scores[i], bundle.seen(warp * QUERIES + i, start));
#pragma unroll
            for (float2& sum : sums[i]) sum = {flush(sum.x * decay), flush(sum.y * decay)};
        }
        staged.weights[warp][lane] = {scores[0].x, scores[1].x, scores[2].x, scores[3].x};
        staged.weights[warp][lane + WARP] = {scores[0].y, scores[1].y, scores[2].y, scores[3].y};
        __syncwarp();
        weigh(sums, staged, min(bundle.end - start, BLOCK));
    }

#pragma unroll
    for (u32 i = 0; i < QUERIES; i++) {
        const u32 query = warp * QUERIES + i;
        if (query >= bundle.count) return;
        const u64 at = cache.partial_at(bundle.row(query), bundle.query_head(query), blockIdx.x);
        float2* partial = reinterpret_cast<float2*>(attention.partials + at);
#pragma unroll
        for (u32 pair = 0; pair < PAIRS; pair++) partial[pair_at(pair)] = sums[i][pair];
        if (lane == 0) partial[VALUE_PITCH / 2] = {softmax[i].highest, softmax[i].total};
    }
}
