// Some columns of the row that the host gives each token. One that it gives none keeps its row of `otherwise`.
//
// Threads: x is a column, y a token.

struct Given {
    // If its data is null, such a token gets zeros.
    Input otherwise;
    Output output;
    u32 first;
};

extern "C" __global__ void given(const Step* step, const Given given) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens || column >= given.output.width) return;
    const u32 start = step->token(row).given;
    const float* source = start ? step->at<float>(start + given.first) : given.otherwise.row(row);
    given.output.store_across_warp(row, column, source ? source[column] : 0.0f);
}
