// One layer of the KV pool, in f16.
//
// Memory: [page][head], and in each the 16 keys and then the 16 values. Keys, values and queries are padded with zeros
// to a multiple of 16 dimensions.

struct Cache {
    u16* pages;
    u32 query_heads, kv_heads, key_width, value_width;

    INLINE u32 key_pitch() const { return (key_width + 15) / 16 * 16; }
    INLINE u32 value_pitch() const { return (value_width + 15) / 16 * 16; }

    INLINE u16* keys(u32 page, u32 head) const {
        return pages + (u64(page) * kv_heads + head) * (PAGE_TOKENS * (key_pitch() + value_pitch()));
    }

    INLINE u16* values(u32 page, u32 head) const { return keys(page, head) + PAGE_TOKENS * key_pitch(); }

    // What attention leaves for one split of one head of one row: the weighted values, and then, in a sector of their
    // own, the running maximum and the sum of weights.
    INLINE u64 partial_at(u32 row, u32 head, u32 split) const {
        return ((u64(row) * query_heads + head) * SPLITS + split) * (value_pitch() + 8);
    }
};
