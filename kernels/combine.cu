// The weighted sum of a token's slots.
//
// Threads: x is a column, y a row.
// Order: slots in order from zero, and then the addend.

struct Combine {
    // The addend's data is null if there is none.
    Input input, routes, addend;
    Output output;
    u32 slots;
};

extern "C" __global__ void combine(const Step* step, const Combine combine) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x, width = combine.output.width;
    if (row >= combine.output.rows(step) || column >= width) return;
    const float *weights = combine.routes.row(row) + combine.slots, *parts = combine.input.row(row) + column;
    float sum = 0.0f;
#pragma unroll 8
    for (u32 slot = 0; slot < combine.slots; slot++) sum += weights[slot] * parts[slot * width];
    if (combine.addend.data) sum += combine.addend.row(row)[column];
    combine.output.store_across_warp(row, column, sum);
}
