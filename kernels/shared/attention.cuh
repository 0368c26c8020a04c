// What the two attention kernels share. The host defines KEY_PITCH, VALUE_PITCH and KV_BITS.
//
// Threads: x is a split, y a tile of tokens, and z a key head with a bundle: some of the tile's queries that share it,
// numbered by token and then by head. Each warp fetches one of each block's four pages.

constexpr u32 WARPS = BLOCK / PAGE_TOKENS;
constexpr u32 THREADS = WARPS * WARP;
constexpr u32 KEY_CHUNKS = KEY_PITCH / 8;
constexpr u32 VALUE_CHUNKS = VALUE_PITCH / 8;

struct Attention {
    const uint4* queries;
    float* partials;
    Cache cache;
    // Unless EXACT, it is times log2(e), and scores are kept as powers of two.
    float scale;
};

struct Bundle {
    Tile tile;
    u32 head, group, first, count;

    // This block's, of at most `size` queries. It has none if the step has no work for it.
    INLINE static Bundle of_block(const Step* step, const Cache& cache, u32 size) {
        if (blockIdx.y >= step->tiles()) return {};
        const Tile tile = step->tile(blockIdx.y);
        const u32 group = cache.query_heads / cache.kv_heads, first = blockIdx.z / cache.kv_heads * size;
        if (first >= tile.tokens * group) return {};
        return {tile, blockIdx.z % cache.kv_heads, group, first, min(tile.tokens * group - first, size)};
    }

    INLINE u32 row(u32 query) const { return tile.row + (first + query) / group; }
    INLINE u32 query_head(u32 query) const { return head * group + (first + query) % group; }
    // The position after the last that a query sees.
    INLINE u32 end(u32 query) const { return tile.position + (first + min(query, count - 1)) / group + 1; }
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

// Starts copying this warp's page of keys or values. `present` of its rows exist, and the rest become zeros.
template <u32 chunks>
INLINE void fetch_page(uint4 (&to)[BLOCK][chunks + 1], Side page, int present) {
#pragma unroll(KV_BITS == 16 ? chunks / 2 : 4)
    for (u32 first = 0; first < PAGE_TOKENS * chunks; first += WARP) {
        const u32 index = first + threadIdx.x % WARP, slot = index / chunks;
        uint4* target = &to[threadIdx.x / WARP * PAGE_TOKENS + slot][index % chunks];
        if constexpr (KV_BITS == 16) {
            copy_async(target, reinterpret_cast<const uint4*>(page.numbers) + index, int(slot) < present);
        } else {
            const uint4 chunk = widen_chunk(page, index);
            *target = int(slot) < present ? chunk : uint4{};
        }
    }
}
