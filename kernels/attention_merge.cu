// Merges the splits that an attention kernel left.
//
// Threads: x is a column of the output, y a token.
// Order: splits in order, each weighted by how its maximum compares with the greatest, and then the sink.

struct Merge {
    const float* partials;
    // Null if there are none.
    const float* sinks;
    Cache cache;
    Output output;
};

extern "C" __global__ void attention_merge(const Step* step, const Merge merge) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= step->tokens || column >= merge.output.width) return;
    const Cache& cache = merge.cache;
    const Token token = step->token(row);
    const u32 head = column / cache.value_width, begin = cache.sight.first_seen(token.position, token.source),
              end = cache.sight.end_seen(token.position, token.source, token.span_end);
    const float sink = merge.sinks ? merge.sinks[head] * (EXACT ? 1.0f : 1.44269504f) : LOWEST;
    const auto weight_of = [](float lead) { return EXACT ? exponential(lead) : power_of_two(lead); };

    // Every load is issued before any is used. A split that the row does not reach counts for nothing.
    float2 softmax[SPLITS];
    float sums[SPLITS], highest = sink;
#pragma unroll
    for (u32 split = 0; split < SPLITS; split++) {
        const float* partial = merge.partials + cache.partial_at(row, head, split);
        const bool is_reached = split_start(split, begin) < end;
        softmax[split] = is_reached ? *reinterpret_cast<const float2*>(partial + cache.value_pitch()) : float2{LOWEST};
        sums[split] = is_reached ? partial[column % cache.value_width] : 0.0f;
        highest = fmaxf(highest, softmax[split].x);
    }
    float total = 0.0f, sum = 0.0f;
#pragma unroll
    for (u32 split = 0; split < SPLITS; split++) {
        const float weight = weight_of(softmax[split].x - highest);
        total += weight * softmax[split].y;
        sum += flush(weight * sums[split]);
    }
    if (merge.sinks) total += weight_of(sink - highest);
    merge.output.store_across_warp(row, column, sum * reciprocal(total));
}
