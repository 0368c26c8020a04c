// Everything that changes between steps: one upload for the forward pass, and one of the draws for sampling.
// `lockstep_core::wire` writes both.
//
// A graph replays with a grid sized for its bucket, so every kernel takes its counts from here and lets the surplus
// blocks return. The host defines SEGMENTS, BLOCK, SPLITS, PAGE_TOKENS, TINY, LOWEST and EXACT.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

struct Token {
    u32 id, position;
    // In the pool for the whole context, and in that for windows.
    u32 full_page, window_page;
    // One more than its slot, or zero.
    u32 adapter;
    // Where its given row begins in the step's words, or zero.
    u32 given;
    // By time, and by the row and the column of an image.
    u32 time, row, column;
    u32 source, span_end;
};

// A few consecutive tokens of one span.
struct Tile {
    u32 row, tokens, position;
    // Where the span's page tables begin in the step's words.
    u32 pages;
    u32 span_start, span_end;
    // Where the span's guesses begin, and so where it leaves its running state.
    u32 known_end;
    u32 source;
};

// The rows from `first` up to `end`, which a block multiplies by one expert. See `lockstep_core::Binning`.
struct Bin {
    u32 expert, first, end;
};

enum Choice : u32 { GIVEN, GREEDY, RANDOM };
constexpr u32 NO_LOGPROBS = 0xffffffff;
constexpr u32 NO_MASK = 0;

struct Draw {
    Choice choice;
    u32 given, logprobs;
    // Where the adjustments begin in the step's words, and how many there are.
    u32 adjustments, adjustment_count;
    float coldness;
    u32 top_k;
    float top_p, min_p;
    u32 key[2];
    // Where the mask begins, with a bit for each token.
    u32 mask;
};

struct Adjustment {
    u32 token;
    float if_positive, if_negative, add;
};

// The header. The words follow it, and begin with the tokens or, for sampling, the draws.
struct Step {
    u32 tokens, draws, tiles_start, rows_start;

    template <typename Record>
    INLINE const Record* at(u32 word) const {
        return reinterpret_cast<const Record*>(reinterpret_cast<const u32*>(this + 1) + word);
    }

    INLINE Token token(u32 row) const { return at<Token>(0)[row]; }
    INLINE u32 tiles() const { return (rows_start - tiles_start) / (sizeof(Tile) / 4); }
    INLINE Tile tile(u32 index) const { return at<Tile>(tiles_start)[index]; }
    INLINE u32 draw_row(u32 index) const { return at<u32>(rows_start)[index]; }
    INLINE const Draw& draw(u32 index) const { return at<Draw>(0)[index]; }
};
