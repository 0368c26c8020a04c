// Copies the rows of the tokens that have draws.
//
// Threads: x is a column, y a draw.

struct Select {
    Input input;
    Output output;
};

extern "C" __global__ void select(const Step* step, const Select select) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->draws || column >= select.output.width) return;
    select.output.store_across_warp(row, column, select.input.row(step->draw_row(row))[column]);
}
