// The matrix product with quantised weights, on integer tensor cores. The host defines GROUPS and SPLIT.
//
// Threads: a warp is two tiles of 16 outputs against GROUPS groups of 8 rows. With few rows (SPLIT), a block's warps
// are the segments of the depth. With many, they are 4 × 2 such patches over the whole depth. x is a bin, and y
// outputs. Memory: a span of 256 terms of the weights goes straight to registers, at least 2.5 KiB a warp, and is
// unpacked there. Each `mma` is followed by 16 or more operations to scale it, so the first-level cache feeds the warps
// fast enough with no staging in shared memory. Order: each block's integer sums are exact. Each segment adds its
// scaled blocks in order from zero, then the segments are added in order, then the bias. These are the bits of the CPU.

constexpr u32 THREADS = SEGMENTS * WARP;
constexpr u32 TILES = 2;
constexpr u32 SPAN_STAGES = SPAN_BLOCKS / 2;
// With many rows, these types leave registers for the codes of only half a span, and for the work of only one stage.
constexpr bool IS_CROWDED = GROUPS > 1 && (STEP_GROUPS > 1 || (HAS_MINS && BITS > 4));
// Stages whose codes are fetched together. Q2_K's experts have registers for only one.
constexpr u32 RUN = !IS_CROWDED ? SPAN_STAGES : INDEXED && HAS_MINS && STEP_GROUPS > 1 ? 1 : SPAN_STAGES / 2;
constexpr u32 SCALE_WORDS = (SPAN_BITS + 31) / 32;

template <u32 count>
INLINE void load_words(u32* to, const u32* from) {
    if constexpr (count == 4) {
        const uint4 x = __ldg(reinterpret_cast<const uint4*>(from));
        to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
    } else if constexpr (count == 2) {
        const uint2 x = __ldg(reinterpret_cast<const uint2*>(from));
        to[0] = x.x, to[1] = x.y;
    } else if constexpr (count == 1) {
        to[0] = __ldg(from);
    }
}

// One lane's share of one span of one tile.
struct Span {
    u32 codes[SPAN_STAGES][BITS] = {};
    // For outputs g and g + 8, and with a word to spare.
    u32 scales[2][SCALE_WORDS + 1] = {};

    INLINE void fetch_codes(const QuantisedTile& tile, u32 span, u32 first) {
        const u32 lane = threadIdx.x % WARP;
#pragma unroll
        for (u32 i = first; i < first + RUN; i++) {
            const u32 stage = min(span * SPAN_STAGES + i, tile.stages - 1);
            load_words<FIRST_WORDS>(codes[i], tile.codes(stage, lane, 0));
            load_words<LATER_WORDS>(codes[i] + FIRST_WORDS, tile.codes(stage, lane, FIRST_WORDS));
        }
    }

    INLINE void fetch(const QuantisedTile& tile, u32 span) {
        const u32 lane = threadIdx.x % WARP;
        fetch_codes(tile, span, 0);
#pragma unroll
        for (u32 i = 0; i < SCALE_WORDS; i++) {
            const uint2 pair = __ldg(tile.scales(min(span * SPAN_BITS / 32 + i, tile.scale_words() - 1), lane / 4));
            scales[0][i] = pair.x, scales[1][i] = pair.y;
        }
        // A span may begin in the middle of a word.
#pragma unroll
        for (u32 i = 0; i < 2 * SCALE_WORDS; i++) {
            u32* words = scales[i % 2] + i / 2;
            if (SPAN_BITS % 32) words[0] = __funnelshift_r(words[0], words[1], span * SPAN_BITS);
        }
    }

    INLINE Scales scales_of(u32 block, u32 side) const {
        return Scales(
            block, [&](u32 at, u32) { return __funnelshift_r(scales[side][at / 32], scales[side][at / 32 + 1], at); });
    }
};

// Sums that start from the bits of 1.5 × 2^23 become floats by a subtraction, which is faster than a conversion. They
// must stay under 2^22.
constexpr int START = 0x4b400000;

INLINE float4 as_floats(int4 sums) {
    const auto widen = [](int sum) { return __int_as_float(sum) - 12582912.0f; };
    return {widen(sums.x), widen(sums.y), widen(sums.z), widen(sums.w)};
}

// One lane's share of one block of one tile.
struct Unpacked {
    uint4 levels;
    Scales upper, lower;

    INLINE Unpacked(const Span& span, u32 block) : upper(span.scales_of(block, 0)), lower(span.scales_of(block, 1)) {
        const auto quad = [&](u32 i) {
            return unpack_quad(block % 2 * 4 + i, [&](u32 word) { return span.codes[block / 2][word]; });
        };
        levels = {quad(0), quad(1), quad(2), quad(3)};
        // One group's step times its factor is exact.
        if (IS_STEPPED && STEP_GROUPS == 1)
            upper.factor *= float(upper.steps[0]), lower.factor *= float(lower.steps[0]);
    }

    INLINE float4 times(u32 low, u32 high) const {
        float4 term;
        if constexpr (STEP_GROUPS == 1) {
            term = as_floats(mma_bytes(START, levels, low, high));
        } else {
            const float4 a = as_floats(mma_bytes_half(START, levels.x, levels.y, low));
            const float4 b = as_floats(mma_bytes_half(START, levels.z, levels.w, high));
            // These are whole numbers up to 2^24, and so exact.
            const auto join = [](const Scales& s, float a, float b) { return fmaf(s.steps[0], a, s.steps[1] * b); };
            term = {join(upper, a.x, b.x), join(upper, a.y, b.y), join(lower, a.z, b.z), join(lower, a.w, b.w)};
        }
        term = term * float4{upper.factor, upper.factor, lower.factor, lower.factor};
        if constexpr (HAS_MINS) {
            const uint4 mins = {upper.mins[0] * BYTES, lower.mins[0] * BYTES, upper.mins[1] * BYTES,
                                lower.mins[1] * BYTES};
            const float4 factors = {upper.min_factor, upper.min_factor, lower.min_factor, lower.min_factor};
            term = term + as_floats(mma_bytes(START, mins, low, high)) * factors;
        }
        return term;
    }
};

struct Patch {
    const Linear& linear;
    Bin bin;
    u32 first_tile, first_row;
    // Where a table gives the rows, a lane keeps just one and shares it, which saves registers.
    u32 listed_row = INDEXED ? linear.input_row(bin, first_row + threadIdx.x % WARP) : 0;

    INLINE u32 spans() const { return (linear.stages + SPAN_STAGES - 1) / SPAN_STAGES; }
    INLINE u32 segment_spans() const { return (spans() + SEGMENTS - 1) / SEGMENTS; }

    // Rows past the last repeat it, and are never stored.
    INLINE const u8* operands(u32 group, u32 span) const {
        const u32 row = INDEXED ? __shfl_sync(ALL_LANES, listed_row, group * 8 + threadIdx.x % WARP / 4)
                                : linear.input_row(bin, first_row + group * 8 + threadIdx.x % WARP / 4);
        return reinterpret_cast<const u8*>(linear.input) + (u64(row) * spans() + span) * SPAN_BYTES;
    }

    INLINE void add_span(float4 (&sums)[TILES][GROUPS], u32 span) const {
        const u32 t = threadIdx.x % 4;
        Span weights[TILES];
        const u8* rows[GROUPS];
        float2 scales[GROUPS];
#pragma unroll
        for (u32 tile = 0; tile < TILES; tile++)
            weights[tile].fetch({linear.weights, linear.stages, linear.packed_tile(bin, first_tile + tile)}, span);
#pragma unroll
        for (u32 group = 0; group < GROUPS; group++) {
            rows[group] = operands(group, span);
            scales[group] = __ldg(reinterpret_cast<const float2*>(rows[group] + SPAN_TERMS) + t);
        }
        // Operands past the depth are zeros, and add nothing.
#pragma unroll
        for (u32 stage = 0; stage < SPAN_STAGES; stage++) {
            // The branch keeps the compiler from overlapping stages.
            if (IS_CROWDED && stage > 0 && span * SPAN_STAGES + stage >= linear.stages) return;
            if (stage > 0 && stage % RUN == 0) {
#pragma unroll
                for (u32 tile = 0; tile < TILES; tile++)
                    weights[tile].fetch_codes(
                        {linear.weights, linear.stages, linear.packed_tile(bin, first_tile + tile)}, span, stage);
            }
            uint4 levels[GROUPS];
#pragma unroll
            for (u32 group = 0; group < GROUPS; group++) {
                // The compiler merges repeated arithmetic as it sees fit, but no shuffles.
                const u8* row = INDEXED ? rows[group] : operands(group, span);
                levels[group] = __ldg(reinterpret_cast<const uint4*>(row) + stage * 4 + t);
            }
#pragma unroll
            for (u32 half = 0; half < 2; half++) {
                const Unpacked blocks[TILES] = {{weights[0], 2 * stage + half}, {weights[1], 2 * stage + half}};
#pragma unroll
                for (u32 group = 0; group < GROUPS; group++) {
                    // This lane's sums are for rows 2t and 2t + 1, whose scales other lanes have.
                    const float own = half ? scales[group].y : scales[group].x;
                    const float even = __shfl_sync(ALL_LANES, own, 8 * t + stage);
                    const float odd = __shfl_sync(ALL_LANES, own, 8 * t + 4 + stage);
                    const uint4 x = levels[group];
#pragma unroll
                    for (u32 tile = 0; tile < TILES; tile++) {
                        const float4 term = blocks[tile].times(half ? x.z : x.x, half ? x.w : x.y);
                        sums[tile][group] = sums[tile][group] + term * float4{even, odd, even, odd};
                    }
                }
            }
        }
    }

    INLINE void add_segment(float4 (&sums)[TILES][GROUPS], u32 segment) const {
        const u32 end = min((segment + 1) * segment_spans(), spans());
#pragma unroll 1
        for (u32 span = segment * segment_spans(); span < end; span++) add_span(sums, span);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) linear_quantised(const Step* step, const Linear linear) {
    // Each warp's sums: of its segment, or of the segments so far. The latter would not fit in registers.
    __shared__ float4 partial[SEGMENTS][TILES * GROUPS][WARP];
    // The shuffle tells the compiler that the loops below are the same for a whole warp.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const Bin bin = linear.bin(step, blockIdx.x, (SPLIT ? 1 : 2) * GROUPS * 8);
    const u32 down = SPLIT ? 0 : warp / 4, across = SPLIT ? blockIdx.y : blockIdx.y * 4 + warp % 4;
    const Patch patch = {linear, bin, across * TILES, bin.first + down * GROUPS * 8};
    if (patch.first_row >= bin.end) return;

#pragma unroll
    for (u32 i = 0; i < TILES * GROUPS; i++) partial[warp][i][lane] = {};
#pragma unroll 1
    for (u32 segment = SPLIT ? warp : 0; segment < (SPLIT ? warp + 1 : SEGMENTS); segment++) {
        float4 sums[TILES][GROUPS] = {};
        patch.add_segment(sums, segment);
#pragma unroll
        for (u32 i = 0; i < TILES * GROUPS; i++)
            partial[warp][i][lane] = partial[warp][i][lane] + sums[i / GROUPS][i % GROUPS];
    }

    if constexpr (SPLIT) {
        __syncthreads();
        if (warp >= TILES * GROUPS) return;
        float4 total[1][1] = {};
#pragma unroll
        for (u32 segment = 0; segment < SEGMENTS; segment++) total[0][0] = total[0][0] + partial[segment][warp][lane];
        linear.finish(total, patch.first_tile + warp / GROUPS, patch.first_row + warp % GROUPS * 8, bin);
    } else {
        float4 totals[TILES][GROUPS];
#pragma unroll
        for (u32 i = 0; i < TILES * GROUPS; i++) totals[i / GROUPS][i % GROUPS] = partial[warp][i][lane];
        linear.finish(totals, patch.first_tile, patch.first_row, bin);
    }
}
