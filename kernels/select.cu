// Copies the rows of the tokens that have draws.
//
// Threads: x is a column, y a draw.

struct Select {
    Input input;
    Output output;
    // Unless zero, a draw's row is the next this many tokens' side by side.
    u32 merged;
};

extern "C" __global__ void select(const Step* step, const Select select) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->draws || column >= select.output.width) return;
    const u32 first = select.merged ? row * select.merged : step->draw_row(row);
    select.output.store_across_warp(row, column, select.input.row(first)[column]);
}
