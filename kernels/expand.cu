// Takes rows up through their adapters, and adds that to a product's result.
//
// Threads: x is a column, and y a run of rows.
// Order: a rank's terms in order from zero, and then the product's result.

struct Expand {
    Adapters adapters;
    Input reduced, sums;
    Output output;
};

extern "C" __global__ void __launch_bounds__(256, 1) expand(const Step* step, const Expand expand) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    const Run run = expand.adapters.run(step, expand.output, row);
    if (run.count == 0 || column >= expand.output.width) return;
    Delta delta = run.delta(0);
    u32 first = 0, part = 0;
    while (part + 1 < expand.adapters.parts && column >= delta.end) first = delta.end, delta = run.delta(++part);
    const u16* weights = reinterpret_cast<const u16*>(run.words + delta.up) + (column - first);

    float changes[RUN] = {};
#pragma unroll 4
    for (u32 j = 0; j < delta.rank; j++) {
        const float weight = widen(BF16, __ldg(weights + 2 * j * row_words(delta.end - first)));
#pragma unroll
        for (u32 i = 0; i < RUN; i++) {
            if (i >= run.count) continue;
            const float operand = __ldg(expand.reduced.row(row + i) + part * expand.adapters.rank + j);
            changes[i] = fmaf(round_operand(operand), weight, changes[i]);
        }
    }
#pragma unroll
    for (u32 i = 0; i < RUN; i++) {
        if (i < run.count) expand.output.store(row + i, column, expand.sums.row(row + i)[column] + changes[i]);
    }
}
