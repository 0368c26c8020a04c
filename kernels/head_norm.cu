// Root-mean-square normalisation of each of the first heads of a row. The columns after them are copied.
//
// Threads: a warp is a head's worth of columns, and y a row.
// Order: a sum over a head, of which each thread has one lane.

struct HeadNorm {
    Input input;
    const float* gain;
    Output output;
    u32 heads, head_width;
    float epsilon;
};

extern "C" __global__ void head_norm(const Step* step, const HeadNorm norm) {
    const u32 row = blockIdx.y, head = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    if (row >= norm.output.rows(step)) return;
    const u32 first = head * norm.head_width + threadIdx.x % WARP;
    const u32 end = min((head + 1) * norm.head_width, norm.output.width);
    const float* x = norm.input.row(row);

    float squares = 0.0f;
    for (u32 column = first; column < end; column += WARP) squares += x[column] * x[column];
    const float scale = norm_scale(fold_lanes<WARP>(squares, Plus()), norm.head_width, norm.epsilon);
    for (u32 column = first; column < end; column += WARP) {
        norm.output.store(row, column, head < norm.heads ? x[column] * scale * norm.gain[column] : x[column]);
    }
}
