// One layer's share of a pool. A pool is [page][layer], so that a page is in one piece to copy to or from the host.

struct Pages {
    // This layer's part of the first page, and the bytes from one page to the next.
    u8* first;
    u32 stride;
    // Which of a span's page tables is this pool's.
    u32 table;

    INLINE u8* at(u32 page) const { return first + u64(page) * stride; }

    // The page that holds a position of a tile's sequence.
    INLINE u32 holding(const Step* step, const Tile& tile, u32 position) const {
        const u32 length = (tile.span_end + PAGE_TOKENS - 1) / PAGE_TOKENS;
        return step->at<u32>(tile.pages)[table * length + position / PAGE_TOKENS];
    }

    // The running state after a position.
    INLINE float* state(const Step* step, const Tile& tile, u32 position) const {
        return reinterpret_cast<float*>(at(holding(step, tile, position)));
    }
};
