// One layer of the KV pool, in f16.
//
// Memory: the pool is [page][layer][head], so that a page is one copy to or from the host. A head is its 16 keys and
// then its 16 values. Keys, values and queries are padded with zeros to a multiple of 16 dimensions.

struct Cache {
    // This layer's part of the first page, and the numbers from one page to the next.
    u16* pages;
    u32 page_stride;
    u32 query_heads, kv_heads, key_width, value_width;

    INLINE u32 key_pitch() const { return (key_width + 15) / 16 * 16; }
    INLINE u32 value_pitch() const { return (value_width + 15) / 16 * 16; }

    INLINE u16* keys(u32 page, u32 head) const {
        return pages + u64(page) * page_stride + head * (PAGE_TOKENS * (key_pitch() + value_pitch()));
    }

    INLINE u16* values(u32 page, u32 head) const { return keys(page, head) + PAGE_TOKENS * key_pitch(); }

    // What attention leaves for one split of one head of one row: the weighted values, and then, in a sector of their
    // own, the running maximum and the sum of weights.
    INLINE u64 partial_at(u32 row, u32 head, u32 split) const {
        return ((u64(row) * query_heads + head) * SPLITS + split) * (value_pitch() + 8);
    }
};
