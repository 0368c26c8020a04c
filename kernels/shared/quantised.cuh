// A quantised matrix. `lockstep_core::quant` has the meaning of its bits, and the host defines a scheme's constants.
//
// Memory: a tile of 16 outputs is its codes and then its scales. In one stage of 64 terms a lane gives eight quads to
// two `mma`, and those are packed as a block's are. They are [stage][load][lane], in one or two loads of up to 16
// bytes. The scales are [word][g], each the word of outputs g and g + 8.

constexpr u32 FIRST_WORDS = BITS < 4 ? 2 : 4;
constexpr u32 LATER_WORDS = BITS - FIRST_WORDS;
constexpr u32 BYTES = 0x01010101;

// One block's scales for one output. Steps and mins are for each half of the block.
struct Scales {
    float factor, min_factor = 0.0f;
    int steps[2] = {1, 1}, mins[2] = {1, 1};

    // `bits(at, count)` gives the output's scales from bit `at` up, of which only `count` need mean anything.
    template <typename Bits>
    INLINE Scales(u32 block, Bits bits) {
        const u32 at = IS_STEPPED ? block / SPAN_BLOCKS * SPAN_BITS : block * FACTORS_BITS;
        const u32 factors = bits(at, FACTORS_BITS), exponent = factors & 255;
        factor = IS_POWER ? __uint_as_float(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23)
                          : widen(F16, u16(factors));
        if (HAS_MINS) min_factor = widen(F16, u16(factors >> 16));
        if (IS_STEPPED) {
            const u32 fields = bits(at + FACTORS_BITS + block % SPAN_BLOCKS * STEPS_BITS, STEPS_BITS);
            const auto field = [=](u32 index) { return int(fields >> index * STEP_BITS & (1 << STEP_BITS) - 1); };
#pragma unroll
            for (u32 half = 0; half < 2; half++) {
                steps[half] = field(half % STEP_GROUPS) - STEP_ZERO;
                mins[half] = field(STEP_GROUPS + half % STEP_GROUPS);
            }
        }
    }
};

// Four levels as signed bytes, out of a lane's words of one stage.
template <typename Word>
INLINE u32 unpack_quad(u32 quad, Word word) {
    const auto plane = [&](u32 first, u32 bits) {
        return word(first + quad % bits) >> quad / bits * bits & ((1 << bits) - 1) * BYTES;
    };
    u32 codes = plane(0, LOW_BITS);
    if constexpr (BITS > LOW_BITS) codes |= plane(LOW_BITS, BITS - LOW_BITS) << LOW_BITS;
    if constexpr (HAS_TABLE) {
        // A byte permutation picks among eight entries, so each half of the table is tried.
        const u32 picks = __byte_perm(codes | codes >> 4, 0, 0x0020);
        const u32 early = __byte_perm(TABLE_0, TABLE_1, picks & 0x7777);
        const u32 late = __byte_perm(TABLE_2, TABLE_3, picks & 0x7777);
        return __byte_perm(early, late, 0x3210 | (picks & 0x8888) >> 1);
    } else {
        return ZERO == 0 ? codes : codes + (128 - ZERO) * BYTES ^ 128 * BYTES;
    }
}

struct QuantisedTile {
    const u32* words;
    u32 stages;

    INLINE QuantisedTile(const void* matrix, u32 stages, u32 tile) : stages(stages) {
        words = static_cast<const u32*>(matrix) + u64(tile) * (stages * BITS * WARP + scale_words() * 16);
    }

    INLINE u32 scale_words() const { return (2 * stages * SPAN_BITS / SPAN_BLOCKS + 31) / 32; }

    INLINE const u32* codes(u32 stage, u32 lane, u32 word) const {
        const u32 within =
            word < FIRST_WORDS ? lane * FIRST_WORDS + word : (WARP - 1) * FIRST_WORDS + lane * LATER_WORDS + word;
        return words + stage * BITS * WARP + within;
    }

    INLINE const uint2* scales(u32 word, u32 g) const {
        return reinterpret_cast<const uint2*>(words + stages * BITS * WARP) + word * 8 + g;
    }

    // One weight, slowly.
    INLINE float at(u32 output, u32 term) const {
        const u32 quad = term % 64 / 16 * 2 + output / 8, lane = output % 8 * 4 + term % 16 / 4;
        const u32 levels = unpack_quad(quad, [&](u32 word) { return *codes(term / 64, lane, word); });
        const auto word = [&](u32 bit) {
            return reinterpret_cast<const u32*>(scales(bit / 32, output % 8))[output / 8];
        };
        const Scales block(term / 32,
                           [&](u32 at, u32 count) { return __funnelshift_r(word(at), word(at + count - 1), at); });
        const bool late = term % 32 >= 16;
        const float step = float(late ? block.steps[1] : block.steps[0]);
        const float scaled = block.factor * step * float(int(levels << (24 - term % 4 * 8)) >> 24);
        return HAS_MINS ? scaled + block.min_factor * float(late ? block.mins[1] : block.mins[0]) : scaled;
    }
};
