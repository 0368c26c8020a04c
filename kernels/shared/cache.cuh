// One layer of the KV pool. `lockstep_core::kv` has the arithmetic of a quantised one.
//
// Memory: the pool is [page][layer][head], so that a page is one copy to or from the host. A head is its 16 keys and
// then its 16 values. Keys, values and queries are padded with zeros to a multiple of 16 dimensions. If they are
// quantised, the keys' scales and then the values' follow, and at 4 bits neighbouring dimensions share a byte.

constexpr u32 SCALE_BIAS = 896, NAN_SCALE = 255;

INLINE float widen_scale(u32 byte) { return __uint_as_float((byte + (byte == NAN_SCALE ? 2 : 1) * SCALE_BIAS) << 20); }

// A level is a code less this.
INLINE float zero_code(u32 bits) { return bits == 4 ? 7.5f : 128.0f; }

// The keys or the values of one head of one page.
struct Side {
    u8 *numbers, *scales;
};

struct Cache {
    // This layer's part of the first page, and the bytes from one page to the next.
    u8* pages;
    u32 page_stride;
    u32 query_heads, kv_heads, key_width, value_width;
    // In a number or a code.
    u32 bits;

    INLINE u32 key_pitch() const { return (key_width + 15) / 16 * 16; }
    INLINE u32 value_pitch() const { return (value_width + 15) / 16 * 16; }

    INLINE Side keys(u32 page, u32 head) const {
        // A page's 16 tokens have one byte of scale for each dimension.
        const u32 dimensions = key_pitch() + value_pitch(), numbers = PAGE_TOKENS * dimensions * bits / 8;
        u8* start = pages + u64(page) * page_stride + head * (numbers + (bits < 16 ? dimensions : 0));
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
