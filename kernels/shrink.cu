// Takes rows down through their adapters.
//
// Threads: a warp is one of the numbers to make, and y a run of rows. A thread has two lanes.
// Order: term i goes to lane i % 64, and then the lanes are folded.

struct Shrink {
    Adapters adapters;
    Input input;
    Output output;
    u32 depth;
};

extern "C" __global__ void __launch_bounds__(256, 1) shrink(const Step* step, const Shrink shrink) {
    const u32 row = blockIdx.y, column = (blockIdx.x * blockDim.x + threadIdx.x) / WARP, rank = shrink.adapters.rank;
    const Run run = shrink.adapters.run(step, shrink.output, row);
    if (run.count == 0 || column >= shrink.output.width) return;
    const Delta delta = run.delta(column / rank);
    const u32* weights = run.words + delta.down + column % rank * row_words(shrink.depth);

    float2 sums[RUN] = {};
    // The padding of a row is zeros, as nothing writes it.
    const u32 pairs = column % rank < delta.rank ? (shrink.depth + 1) / 2 : 0;
#pragma unroll 4
    for (u32 pair = threadIdx.x % WARP; pair < pairs; pair += WARP) {
        const u32 both = __ldg(weights + pair);
#pragma unroll
        for (u32 i = 0; i < RUN; i++) {
            if (i >= run.count) continue;
            const float2 x = __ldg(reinterpret_cast<const float2*>(shrink.input.row(row + i)) + pair);
            sums[i].x = fmaf(round_operand(x.x), widen(BF16, u16(both)), sums[i].x);
            sums[i].y = fmaf(round_operand(x.y), widen(BF16, u16(both >> 16)), sums[i].y);
        }
    }
#pragma unroll
    for (u32 i = 0; i < RUN; i++) {
        if (i >= run.count) return;
        const float sum = fold_lanes<WARP>(sums[i].x, Plus()) + fold_lanes<WARP>(sums[i].y, Plus());
        if (threadIdx.x % WARP == 0) shrink.output.store(row + i, column, sum);
    }
}
