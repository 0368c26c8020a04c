// Root-mean-square normalisation, fused with its gain and with narrowing for the product that follows.
//
// Threads: a block is a row, and each thread takes every 512th column.
// Order: each thread sums its squares in order, and then `block_sum`.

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

    float squares = 0.0f;
    for_own<THREADS>(
        width, [=](u32 column) { return x[column]; }, [&](u32, float term) { squares = fmaf(term, term, squares); });
    const float scale = rsqrtf(block_sum<WARPS>(squares) / float(width) + norm.epsilon);
    for_own<THREADS>(
        width, [&](u32 column) { return float2{x[column], norm.gain[column]}; },
        [&](u32 column, float2 pair) { norm.output.store_across_warp(row, column, pair.x * scale * pair.y); });
}
