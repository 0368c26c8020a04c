// The matrix product for up to 32 rows, where reading the weights is the whole cost.
//
// Threads: a block is TILES tiles of 16 outputs against GROUPS groups of 8 rows, and a warp is one segment of the
// depth. With one tile, a 4,096-square matrix takes 256 blocks. y is a bin.
// Memory: weights go straight to registers, once, 16 bytes a lane and 512 consecutive bytes a warp. Rows are also
// loaded 16 bytes a lane, and dealt out to the lanes that need them by shuffles. Missing rows are zeros. Two
// stages are fetched at a time, so a warp has at least 4 KiB in flight.

constexpr u32 THREADS = SEGMENTS * WARP;

static_assert(TILES * GROUPS <= SEGMENTS, "a warp finishes at most one tile of one group");

// Four neighbouring lanes each hold four words. Word i of lane j becomes word j of lane i.
INLINE uint4 transpose_quad(uint4 x) {
    const auto trade = [](u32& low, u32& high, u32 distance) {
        const bool upper = threadIdx.x & distance;
        const u32 received = __shfl_xor_sync(ALL_LANES, upper ? low : high, distance);
        low = upper ? received : low;
        high = upper ? high : received;
    };
    trade(x.x, x.y, 1);
    trade(x.z, x.w, 1);
    trade(x.x, x.z, 2);
    trade(x.y, x.w, 2);
    return x;
}

// One lane's share of a stage. One that is not present is zeros, which change no sum.
struct Stage {
    uint4 weights[TILES][STAGE_MMAS];
    uint4 operands[GROUPS][2];

    INLINE void fetch(const Linear& linear, u32 stage, const Bin& bin, bool present) {
        const u32 lane = threadIdx.x % WARP;
#pragma unroll
        for (u32 i = 0; i < TILES * STAGE_MMAS; i++) {
            const uint4* from = linear.weights_at(linear.packed_tile(bin, blockIdx.x * TILES + i / STAGE_MMAS), stage);
            weights[i / STAGE_MMAS][i % STAGE_MMAS] = load_once(from + i % STAGE_MMAS * WARP + lane, present);
        }
#pragma unroll
        for (u32 i = 0; i < GROUPS * 2; i++) {
            const u32 row = bin.first + i / 2 * 8 + lane / 4;
            const uint4* from = linear.input_at(INDEXED ? linear.input_row(bin, row) : row, stage);
            operands[i / 2][i % 2] = present && row < bin.end ? from[i % 2 * 4 + lane % 4] : uint4{};
        }
    }

    INLINE void multiply(float4 (&sums)[TILES][GROUPS]) const {
#pragma unroll
        for (u32 i = 0; i < GROUPS * 2; i++) {
            const uint4 x = transpose_quad(operands[i / 2][i % 2]);
#pragma unroll
            for (u32 tile = 0; tile < TILES; tile++) {
                mma<FORMAT>(sums[tile][i / 2], weights[tile][i % 2 * 2], x.x, x.y);
                mma<FORMAT>(sums[tile][i / 2], weights[tile][i % 2 * 2 + 1], x.z, x.w);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, GROUPS > 1 ? 1 : 2)
    linear_decode(const Step* step, const Linear linear) {
    __shared__ float4 partial[SEGMENTS][TILES * GROUPS][WARP];
    // The shuffle tells the compiler that the loop below is the same for a whole warp.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const Bin bin = linear.bin(step, INDEXED ? blockIdx.y : 0, GROUPS * 8);
    if (INDEXED && bin.first >= bin.end) return;
    const u32 end = min((warp + 1) * linear.segment_stages(), linear.stages);

    float4 sums[TILES][GROUPS] = {};
#pragma unroll 1
    for (u32 stage = warp * linear.segment_stages(); stage < end; stage += 2) {
        Stage first, second;
        first.fetch(linear, stage, bin, true);
        second.fetch(linear, stage + 1, bin, stage + 1 < end);
        first.multiply(sums);
        second.multiply(sums);
    }
#pragma unroll
    for (u32 i = 0; i < TILES * GROUPS; i++) partial[warp][i][lane] = sums[i / GROUPS][i % GROUPS];
    __syncthreads();

    if (warp < TILES * GROUPS) {
        float4 total[1][1] = {};
#pragma unroll
        for (u32 segment = 0; segment < SEGMENTS; segment++) total[0][0] = total[0][0] + partial[segment][warp][lane];
        linear.finish(total, blockIdx.x * TILES + warp / GROUPS, bin.first + warp % GROUPS * 8, bin);
    }
}
