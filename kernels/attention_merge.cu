// Merges the splits that attention.cu or attention_exact.cu left.
//
// Threads: x is a column of the output, y a token.
// Order: splits in order, each weighted by how its maximum compares with the greatest.

struct Merge {
    const float* partials;
    Cache cache;
    Output output;
};

extern "C" __global__ void attention_merge(const Step* step, const Merge merge) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens || column >= merge.output.width) return;
    const Cache& cache = merge.cache;
    const u32 splits = step->token(row).position / BLOCK + 1;

    // Every load is issued before any is used. A split that the row does not reach counts for nothing.
    float2 softmax[SPLITS];
    float sums[SPLITS], highest = LOWEST;
#pragma unroll
    for (u32 split = 0; split < SPLITS; split++) {
        const float* partial = merge.partials + cache.partial_at(row, column / cache.value_width, split);
        softmax[split] =
            split < splits ? *reinterpret_cast<const float2*>(partial + cache.value_pitch()) : float2{LOWEST};
        sums[split] = split < splits ? partial[column % cache.value_width] : 0.0f;
        highest = fmaxf(highest, softmax[split].x);
    }
    float total = 0.0f, sum = 0.0f;
#pragma unroll
    for (u32 split = 0; split < SPLITS; split++) {
        const float lead = softmax[split].x - highest, weight = EXACT ? exponential(lead) : power_of_two(lead);
        total += weight * softmax[split].y;
        sum += flush(weight * sums[split]);
    }
    merge.output.store_across_warp(row, column, sum * reciprocal(total));
}
