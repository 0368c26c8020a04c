// What the attention kernels share. The host defines KEY_PITCH, VALUE_PITCH, KV_BITS, LATENT, CAUSAL_ONLY, which is
// false for any other sight or for scores by distance, and BOUNDED, which is false if every token sees just all before
// it.
//
// Threads: x is a split, y a tile of tokens, and z a key head with a bundle: some of the tile's queries that share it,
// numbered by token and then by head. Each warp fetches one of each block's four pages.

constexpr u32 WARPS = BLOCK / PAGE_TOKENS;
constexpr u32 THREADS = WARPS * WARP;
constexpr u32 KEY_CHUNKS = KEY_PITCH / 8;
constexpr u32 VALUE_CHUNKS = VALUE_PITCH / 8;
// For the kernels whose keys and values have one place in shared memory: its width, and where values begin in it.
constexpr u32 WIDE_CHUNKS = KEY_CHUNKS > VALUE_CHUNKS ? KEY_CHUNKS : VALUE_CHUNKS;
constexpr u32 WIDE_VALUES_START = LATENT ? WIDE_CHUNKS - VALUE_CHUNKS : 0;

struct Attention {
    const uint4* queries;
    float* partials;
    Cache cache;
    // Unless EXACT, it is times log2(e), and scores are kept as powers of two.
    float scale;

    // The same numbers, but known to the compiler.
    INLINE Cache known_cache() const {
        Cache known = cache;
        known.bits = KV_BITS, known.is_latent = LATENT;
        if (CAUSAL_ONLY) known.sight.kind = Sight::CAUSAL, known.sight.distances = nullptr;
        if (!BOUNDED) known.sight = {}, known.pages.table = 0;
        return known;
    }
};

// The offsets in a block that one query sees.
struct Seen {
    int first, end;
    // Its head's score for a distance of zero, or null. The block begins `lead` positions after the query.
    const float* distances;
    int lead, reach;

    // A score, plus `unit` times that of its distance.
    INLINE float plus_distance(float score, int offset, float unit) const {
        return CAUSAL_ONLY || !distances ? score : score + distances[min(max(lead + offset, -reach), reach)] * unit;
    }

    INLINE bool has(int offset) const { return offset < end && (!BOUNDED || offset >= first); }
};

struct Bundle {
    Tile tile;
    u32 head, group, first, count;
    Sight sight;
    // The positions that any of its queries sees, and where this split's first block of them begins.
    u32 begin, end, start;

    // This block's, of at most `size` queries.
    INLINE static Bundle of_block(const Step* step, const Cache& cache, u32 size) {
        if (blockIdx.y >= step->tiles()) return {};
        const Tile tile = step->tile(blockIdx.y);
        const u32 group = cache.query_heads / cache.kv_heads, first = blockIdx.z / cache.kv_heads * size;
        if (first >= tile.tokens * group) return {};
        const u32 head = blockIdx.z % cache.kv_heads, count = min(tile.tokens * group - first, size);
        const u32 begin = cache.sight.first_seen(tile.position + first / group, tile.source);
        const u32 end = cache.sight.end_seen(tile.position + (first + count - 1) / group, tile.source, tile.span_end);
        return {tile, head, group, first, count, cache.sight, begin, end, split_start(blockIdx.x, begin)};
    }

    INLINE bool is_idle() const { return start >= end; }
    INLINE u32 row(u32 query) const { return tile.row + (first + query) / group; }
    INLINE u32 query_head(u32 query) const { return head * group + (first + query) % group; }

    INLINE Seen seen(u32 query, u32 block_start) const {
        const u32 position = tile.position + (first + min(query, count - 1)) / group;
        const u32 centre = query_head(min(query, count - 1)) * (2 * sight.reach + 1) + sight.reach;
        return {int(sight.first_seen(position, tile.source) - block_start),
                int(sight.end_seen(position, tile.source, tile.span_end) - block_start),
                sight.distances ? sight.distances + centre : nullptr, int(block_start - position), int(sight.reach)};
    }

    // This warp's page of a block. Where the bundle sees nothing of that, it is one that it does see.
    INLINE u32 page(const Step* step, const Cache& cache, u32 block_start) const {
        return cache.pages.holding(step, tile,
                                   min(max(block_start + threadIdx.x / WARP * PAGE_TOKENS, begin), end - 1));
    }

    // How many of that page's rows are to be read.
    INLINE int present(u32 block_start) const {
        const u32 position = block_start + threadIdx.x / WARP * PAGE_TOKENS;
        return position + PAGE_TOKENS <= begin ? 0 : int(end - position);
    }
};

// Eight dimensions of a quantised page, in f16, which holds them exactly.
INLINE uint4 widen_chunk(Side page, u32 index) {
    const float scale = widen_scale(page.scales[index / 2]);
    const u64 codes = KV_BITS == 8 ? reinterpret_cast<const u64*>(page.numbers)[index]
                                   : reinterpret_cast<const u32*>(page.numbers)[index];
    // A code in the low bits of 2^23 is that much more than it.
    const auto level = [&](u32 i) {
        const u32 code = u32(codes >> i * KV_BITS % 64) & (1 << KV_BITS) - 1;
        return __uint_as_float(0x4b000000 | code) - 8388608.0f - zero_code(KV_BITS);
    };
    const auto pair = [&](u32 i) { return pack_f16(level(i) * scale, level(i + 1) * scale); };
    return {pair(0), pair(2), pair(4), pair(6)};
}

// Starts copying this warp's page of keys or values, to chunk `start` on. Rows past those `present` become zeros.
template <u32 chunks, u32 width>
INLINE void fetch_page(uint4 (&to)[BLOCK][width], u32 start, Side page, int present) {
#pragma unroll(KV_BITS == 16 && chunks <= 32 ? chunks / 2 : 4)
    for (u32 first = 0; first < PAGE_TOKENS * chunks; first += WARP) {
        const u32 index = first + threadIdx.x % WARP, slot = index / chunks;
        uint4* target = &to[threadIdx.x / WARP * PAGE_TOKENS + slot][start + index % chunks];
        if constexpr (KV_BITS == 16) {
            copy_async(target, reinterpret_cast<const uint4*>(page.numbers) + index, int(slot) < present);
        } else {
            const uint4 chunk = widen_chunk(page, index);
            *target = int(slot) < present ? chunk : uint4{};
        }
    }
}
