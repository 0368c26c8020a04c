// The matrix product with weights in floats on ordinary cores, in the order of docs/arithmetic.md. The host defines
// SPLIT and ROWS.
//
// Threads: a lane is an output. With few rows (SPLIT), a block is a panel of 32 outputs against ROWS rows, and a warp
// is one segment of the depth. With many, it is four panels, and a warp has ROWS rows of its own over the whole depth.
// Memory: weights are [panel][chunk of 8 terms][lane], 16 bytes each, and an f32 chunk is two such rows. So a warp
// loads 512 consecutive bytes at a time. A stage is a chunk here. The input is ROUNDED, and all lanes read the same
// numbers.

constexpr u32 THREADS = SEGMENTS * WARP;
constexpr u32 PANELS = SPLIT ? 1 : 4;
constexpr u32 LOADS = FORMAT == F32 ? 2 : 1;
// Chunks in flight. With few rows, reading the weights is the whole cost.
constexpr u32 BATCH = SPLIT ? 8 / LOADS : 1;

static_assert(ROWS <= SEGMENTS, "a warp finishes at most one row");

using Sums = float[ROWS][PANELS];

INLINE float term_of(const uint4 (&words)[2], u32 index) {
    const uint4 half = words[index / 4];
    return __uint_as_float(index % 4 == 0 ? half.x : index % 4 == 1 ? half.y : index % 4 == 2 ? half.z : half.w);
}

INLINE void add_chunk(Sums& sums, const uint4 (&weights)[PANELS][2], const uint4* const (&rows)[ROWS], u32 chunk) {
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        const uint4 operands[2] = {__ldg(rows[row] + 2 * chunk), __ldg(rows[row] + 2 * chunk + 1)};
#pragma unroll
        for (u32 i = 0; i < 8 * PANELS; i++) {
            const u32 term = i / PANELS, panel = i % PANELS;
            const float weight = FORMAT == F32 ? term_of(weights[panel], term) : widen(FORMAT, weights[panel][0], term);
            sums[row][panel] = fmaf(term_of(operands, term), weight, sums[row][panel]);
        }
    }
}

INLINE void sum_segment(Sums& sums, const Linear& linear, const Bin& bin, const uint4* const (&rows)[ROWS],
                        u32 segment) {
    const u32 end = min((segment + 1) * linear.segment_stages(), linear.stages);
#pragma unroll 1
    for (u32 first = segment * linear.segment_stages(); first < end; first += BATCH) {
        uint4 weights[BATCH][PANELS][2];
#pragma unroll
        for (u32 i = 0; i < BATCH * PANELS * LOADS; i++) {
            const u32 ahead = i / (PANELS * LOADS), panel = i / LOADS % PANELS;
            const u64 chunk =
                u64(linear.packed_tile(bin, 0) / 2 + blockIdx.y * PANELS + panel) * linear.stages + first + ahead;
            const uint4* from = linear.weights + (chunk * LOADS + i % LOADS) * WARP + threadIdx.x % WARP;
            weights[ahead][panel][i % LOADS] = SPLIT ? load_once(from, first + ahead < end) : __ldg(from);
        }
#pragma unroll
        for (u32 ahead = 0; ahead < BATCH; ahead++) {
            if (first + ahead < end) add_chunk(sums, weights[ahead], rows, first + ahead);
        }
    }
}

// A whole warp must call it.
INLINE void finish(const Linear& linear, float sum, u32 panel, u32 row, const Bin& bin) {
    const u32 output = (blockIdx.y * PANELS + panel) * WARP + threadIdx.x % WARP;
    sum = flush(linear.bias ? sum + __ldg(linear.bias + linear.packed_tile(bin, 0) * 16 + output) : sum);
    if (linear.epilogue == GATE) {
        const float value = __shfl_xor_sync(ALL_LANES, sum, 8);
        if (output % 16 < 8) linear.store(row, output / 16 * 8 + output % 8, bin, linear.curve.gated(sum, value));
    } else {
        linear.store(row, output, bin, linear.epilogue == ADD ? sum + linear.addend_at(row, output, bin) : sum);
    }
}

// Left to itself, the assembler would spill the experts' rows to fit two blocks on a multiprocessor.
constexpr u32 FEWEST_BLOCKS = INDEXED && !SPLIT ? 1 : 0;

extern "C" __global__ void __launch_bounds__(THREADS, FEWEST_BLOCKS)
    linear_exact(const Step* step, const Linear linear) {
    // The shuffle tells the compiler that the loops below are the same for a whole warp.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const Bin bin = linear.bin(step, blockIdx.x, SPLIT ? ROWS : SEGMENTS * ROWS);
    const u32 first_row = bin.first + (SPLIT ? 0 : warp * ROWS);
    if (first_row >= bin.end) return;
    const uint4* rows[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++)
        rows[row] = linear.input + u64(linear.input_row(bin, first_row + row)) * linear.stages * 2;

    Sums totals = {};
    if constexpr (SPLIT) {
        __shared__ float partial[SEGMENTS][ROWS][WARP];
        sum_segment(totals, linear, bin, rows, warp);
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) partial[warp][row][lane] = totals[row][0];
        __syncthreads();
        if (warp >= ROWS) return;
        float total = 0.0f;
#pragma unroll
        for (u32 segment = 0; segment < SEGMENTS; segment++) total += partial[segment][warp][lane];
        finish(linear, total, 0, first_row + warp, bin);
    } else {
#pragma unroll 1
        for (u32 segment = 0; segment < SEGMENTS; segment++) {
            Sums sums = {};
            sum_segment(sums, linear, bin, rows, segment);
#pragma unroll
            for (u32 i = 0; i < ROWS * PANELS; i++) totals[i / PANELS][i % PANELS] += sums[i / PANELS][i % PANELS];
        }
#pragma unroll
        for (u32 i = 0; i < ROWS * PANELS; i++) {
            finish(linear, totals[i / PANELS][i % PANELS], i % PANELS, first_row + i / PANELS, bin);
        }
    }
}
