// Root-mean-square normalisation, fused with its gain and with narrowing for the product that follows.
//
// Threads: a block is a row, and each thread takes every 512th column.
// Order: a sum over a row, of which each thread has two lanes.

constexpr u32 WARPS = 16;
constexpr u32 THREADS = WARPS * WARP;

struct Norm {
    Input input;
    const float* gain;
    Output output;
    float epsilon;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) norm_rows(const Step* step, const Norm norm) {
    const u32 row = blockIdx.y, width = norm.output.width;
    if (row >= norm.output.rows(step)) return;
    const float* x = norm.input.row(row);

    float low = 0.0f, high = 0.0f;
    const auto add = [&](u32 column, float term) {
        low += column & THREADS ? 0.0f : term * term;
        high += column & THREADS ? term * term : 0.0f;
    };
    for_own<THREADS>(width, [=](u32 column) { return x[column]; }, add);
    const float scale = norm_scale(block_sum<WARPS>(low + high), width, norm.epsilon);
    for_own<THREADS>(
        width, [&](u32 column) { return float2{x[column], norm.gain[column]}; },
        [&](u32 column, float2 pair) { norm.output.store_across_warp(row, column, pair.x * scale * pair.y); });
}
