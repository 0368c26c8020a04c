// One layer of the KV pool. `lockstep_core::kv` has the arithmetic of a quantised one.
//
// Memory: a layer's share of a page is [head]. A head is its 16 keys and then its 16 values, unless those are latent in
// the keys. Keys, values and queries are padded with zeros to a multiple of 16 dimensions. If they are quantised, the
// keys' scales and then the values' follow, and at 4 bits neighbouring dimensions share a byte.

constexpr u32 SCALE_BIAS = 896, NAN_SCALE = 255;

INLINE float widen_scale(u32 byte) { return __uint_as_float((byte + (byte == NAN_SCALE ? 2 : 1) * SCALE_BIAS) << 20); }

// A level is a code less this.
INLINE float zero_code(u32 bits) { return bits == 4 ? 7.5f : 128.0f; }

// Where a split's first block begins, among those that end after `position`.
INLINE u32 split_start(u32 split, u32 position) {
    return (position / BLOCK + (split - position / BLOCK) % SPLITS) * BLOCK;
}

// The keys or the values of one head of one page.
struct Side {
    u8 *numbers, *scales;
};

// What a token attends to.
struct Sight {
    enum Kind : u32 { CAUSAL, WHOLE, REPLY, SOURCE };

    // For each head, what is added to scores from `reach` positions before a query to as many after. Null for nothing.
    const float* distances;
    u32 reach;
    Kind kind;
    // Zero for the whole context.
    u32 window;
    u32 skips_first;

    INLINE u32 first_seen(u32 position, u32 source) const {
        if (kind != CAUSAL) return kind == REPLY ? (source + PAGE_TOKENS - 1) / PAGE_TOKENS * PAGE_TOKENS : 0;
        return window && position >= window ? position + 1 - window : min(position, skips_first);
    }

    INLINE u32 end_seen(u32 position, u32 source, u32 span_end) const {
        return kind == WHOLE ? span_end : kind == SOURCE ? max(source, 1u) : position + 1;
    }
};

struct Cache {
    Pages pages;
    u32 query_heads, kv_heads, key_width, value_width;
    // In a number or a code.
    u32 bits;
    u32 is_latent;
    Sight sight;

    INLINE u32 key_pitch() const { return (key_width + 15) / 16 * 16; }
    INLINE u32 value_pitch() const { return (value_width + 15) / 16 * 16; }

    INLINE Side keys(u32 page, u32 head) const {
        // A page's 16 tokens have one byte of scale for each dimension.
        const u32 dimensions = key_pitch() + (is_latent ? 0 : value_pitch()),
                  numbers = PAGE_TOKENS * dimensions * bits / 8;
        u8* start = pages.at(page) + head * (numbers + (bits < 16 ? dimensions : 0));
        return {start, start + numbers};
    }

    INLINE Side values(u32 page, u32 head) const {
        const Side before = keys(page, head);
        return {before.numbers + PAGE_TOKENS * key_pitch() * bits / 8, before.scales + key_pitch()};
    }

    // What attention leaves for one split of one head of one row: the weighted values, and then, in a sector of their
    // own, the running maximum and the sum of weights.
    INLINE u64 partial_at(u32 row, u32 head, u32 split) const {
        return ((u64(row) * query_heads + head) * SPLITS + split) * (value_pitch() + 8);
    }
};
