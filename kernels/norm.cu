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
    // Unless it is null, the row first loses its mean, and this is added last.
    const float* shift;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) norm_rows(const Step* step, const Norm norm) {
    const u32 row = blockIdx.y, width = norm.output.width;
    if (row >= norm.output.rows(step)) return;
    const float* x = norm.input.row(row);

    const auto sum = [&](auto term) {
        float low = 0.0f, high = 0.0f;
        const auto add = [&](u32 column, float number) {
            low += column & THREADS ? 0.0f : term(number);
            high += column & THREADS ? term(number) : 0.0f;
        };
        for_own<THREADS>(width, [=](u32 column) { return x[column]; }, add);
        return block_sum<WARPS>(low + high);
    };
    const float mean = norm.shift ? sum([](float number) { return number; }) * reciprocal(float(width)) : 0.0f;
    const float squares = sum([=](float number) { return (number - mean) * (number - mean); });
    const float scale = norm_scale(squares, width, norm.epsilon);
    const auto store = [&](u32 column, float2 pair) {
        const float scaled = (pair.x - mean) * scale * pair.y;
        norm.output.store_across_warp(row, column, norm.shift ? scaled + norm.shift[column] : scaled);
    };
    for_own<THREADS>(width, [&](u32 column) { return float2{x[column], norm.gain[column]}; }, store);
}
