// The matrix product for many rows, where the arithmetic is the cost.
//
// Threads: a block is 2 × ROW_WARPS warps, and a warp is WARP_TILES tiles of 16 outputs against 32 rows. Along x,
// blocks share their weights, so those come from memory once and from the second-level cache after that.
// Memory: a ring of DEPTH stages in shared memory, filled by `cp.async`. Weights keep the order of their lanes. A row
// is eight chunks, with chunk c at c ^ (row % 8), so that the eight rows of an `ldmatrix` lie in different banks.

constexpr u32 THREADS = 2 * ROW_WARPS * WARP;
constexpr u32 WARP_GROUPS = 4;
constexpr u32 BLOCK_TILES = 2 * WARP_TILES;
constexpr u32 BLOCK_ROWS = ROW_WARPS * WARP_GROUPS * 8;
constexpr u32 TILE_CHUNKS = STAGE_MMAS * WARP;

struct Stage {
    uint4 weights[BLOCK_TILES][TILE_CHUNKS];
    uint4 input[BLOCK_ROWS][STAGE_CHUNKS];
};

// One thread's share of the copies. Its addresses are worked out once, so that a stage costs little but the copies.
struct Fetcher {
    static constexpr u32 TILE_STEP = THREADS / TILE_CHUNKS, LINE_STEP = THREADS / STAGE_CHUNKS;

    const uint4* weights[BLOCK_TILES / TILE_STEP];
    const uint4* input[BLOCK_ROWS / LINE_STEP];
    u32 stages, first_row, rows, stage = 0, slot = 0;

    INLINE u32 row(u32 i) const { return first_row + i * LINE_STEP + threadIdx.x / STAGE_CHUNKS; }

    INLINE Fetcher(const Linear& linear, const Bin& bin) : stages(linear.stages), first_row(bin.first), rows(bin.end) {
#pragma unroll
        for (u32 i = 0; i < BLOCK_TILES / TILE_STEP; i++) {
            const u32 tile = blockIdx.y * BLOCK_TILES + i * TILE_STEP + threadIdx.x / TILE_CHUNKS;
            weights[i] = linear.weights_at(linear.packed_tile(bin, tile), 0) + threadIdx.x % TILE_CHUNKS;
        }
#pragma unroll
        for (u32 i = 0; i < BLOCK_ROWS / LINE_STEP; i++) {
            input[i] = linear.input_at(linear.input_row(bin, row(i)), 0) + threadIdx.x % STAGE_CHUNKS;
        }
    }

    // Commits a group even past the last stage, so that counting groups stays simple.
    INLINE void fetch_next(Stage* ring) {
        if (stage < stages) {
            const u32 line = threadIdx.x / STAGE_CHUNKS, chunk = threadIdx.x % STAGE_CHUNKS ^ line % 8;
#pragma unroll
            for (u32 i = 0; i < BLOCK_TILES / TILE_STEP; i++) {
                copy_async(ring[slot].weights[i * TILE_STEP] + threadIdx.x, weights[i] + stage * TILE_CHUNKS);
            }
#pragma unroll
            for (u32 i = 0; i < BLOCK_ROWS / LINE_STEP; i++) {
                copy_async(&ring[slot].input[i * LINE_STEP + line][chunk], input[i] + stage * STAGE_CHUNKS,
                           row(i) < rows);
            }
        }
        commit_copies();
        stage++;
        slot = slot + 1 == DEPTH ? 0 : slot + 1;
    }
};

// Multiplies a stage's `mma` from `begin` up to `end`.
template <u32 begin, u32 end>
INLINE void multiply(float4 (&sums)[WARP_TILES][WARP_GROUPS], const Stage& stage, u32 first_tile, u32 first_line) {
    const u32 lane = threadIdx.x % WARP;
#pragma unroll
    for (u32 k = begin; k < end; k++) {
        // Each holds two groups of eight rows.
        uint4 operands[WARP_GROUPS / 2];
#pragma unroll
        for (u32 pair = 0; pair < WARP_GROUPS / 2; pair++) {
            const u32 line = first_line + pair * 16 + lane / 16 * 8 + lane % 8;
            operands[pair] = load_matrices(&stage.input[line][(2 * k + lane / 8 % 2) ^ (lane % 8)]);
        }
#pragma unroll
        for (u32 tile = 0; tile < WARP_TILES; tile++) {
            const uint4 weights = stage.weights[first_tile + tile][k * WARP + lane];
#pragma unroll
            for (u32 pair = 0; pair < WARP_GROUPS / 2; pair++) {
                mma<FORMAT>(sums[tile][2 * pair], weights, operands[pair].x, operands[pair].y);
                mma<FORMAT>(sums[tile][2 * pair + 1], weights, operands[pair].z, operands[pair].w);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) linear_tiled(const Step* step, const Linear linear) {
    extern __shared__ Stage ring[];
    const Bin bin = linear.bin(step, blockIdx.x, BLOCK_ROWS);
    const u32 rows = bin.end, warp = threadIdx.x / WARP;
    if (bin.first >= rows) return;
    const u32 first_tile = warp % 2 * WARP_TILES, first_line = warp / 2 * WARP_GROUPS * 8;
    const u32 first_row = bin.first + first_line;

    Fetcher fetcher(linear, bin);
#pragma unroll
    for (u32 stage = 0; stage < DEPTH - 1; stage++) fetcher.fetch_next(ring);

    float4 totals[WARP_TILES][WARP_GROUPS] = {};
    for (u32 stage = 0; stage < linear.stages;) {
        float4 sums[WARP_TILES][WARP_GROUPS] = {};
#pragma unroll 1
        for (const u32 end = min(stage + linear.segment_stages(), linear.stages); stage < end; stage++) {
            // The barrier also says that every warp has left the stage before, whose slot is filled next.
            await_copies<DEPTH - 2>();
            const Stage& ready = ring[fetcher.slot + 1 == DEPTH ? 0 : fetcher.slot + 1];
            // The tensor cores are given work before the copies are issued.
            if (first_row < rows) multiply<0, 1>(sums, ready, first_tile, first_line);
            fetcher.fetch_next(ring);
            if (first_row < rows) multiply<1, STAGE_MMAS>(sums, ready, first_tile, first_line);
        }
#pragma unroll
        for (u32 i = 0; i < WARP_TILES * WARP_GROUPS; i++) {
            float4& total = totals[i / WARP_GROUPS][i % WARP_GROUPS];
            total = total + sums[i / WARP_GROUPS][i % WARP_GROUPS];
        }
    }

    if (first_row < rows) linear.finish(totals, blockIdx.y * BLOCK_TILES + first_tile, first_row, bin);
}
