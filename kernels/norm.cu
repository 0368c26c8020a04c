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

INLINE float inverse_root(float x) {
    float root = __uint_as_float(0x5f375a86 - (__float_as_uint(x) >> 1));
#pragma unroll
    for (u32 turn = 0; turn < 3; turn++) root *= 1.5f - 0.5f * x * root * root;
    return root;
}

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
    const float scale = inverse_root(block_sum<WARPS>(low + high) * reciprocal(float(width)) + norm.epsilon);
    for_own<THREADS>(
        width, [&](u32 column) { return float2{x[column], norm.gain[column]}; },
        [&](u32 column, float2 pair) { norm.output.store_across_warp(row, column, pair.x * scale * pair.y); });
}
