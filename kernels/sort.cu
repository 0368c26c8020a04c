// Groups the slots of all tokens by expert, in bins of at most HEIGHT, so that an expert is read once for each bin. The
// host defines that and MAX_EXPERTS.
//
// Threads: one block counts, lays out, and places. The order within an expert is left to chance, and changes no bit.

struct Sort {
    Input routes;
    Bin* bins;
    u32* entries;
    u32 most_bins, experts, slots, for_draws;

    INLINE u32 expert_of(u32 entry) const { return min(u32(routes.row(entry / slots)[entry % slots]), experts - 1); }
};

extern "C" __global__ void __launch_bounds__(MAX_EXPERTS, 1) sort(const Step* step, const Sort sort) {
    // Each expert's entries, and then where its next one goes.
    __shared__ u32 counts[MAX_EXPERTS];
    const u32 entries = (sort.for_draws ? step->draws : step->tokens) * sort.slots, expert = threadIdx.x;
    counts[expert] = 0;
    for (u32 bin = threadIdx.x; bin < sort.most_bins; bin += MAX_EXPERTS) sort.bins[bin] = {};
    __syncthreads();
    for (u32 entry = threadIdx.x; entry < entries; entry += MAX_EXPERTS) atomicAdd(&counts[sort.expert_of(entry)], 1);
    __syncthreads();

    const u32 count = counts[expert];
    u32 first = 0, bin = 0;
    for (u32 earlier = 0; count > 0 && earlier < expert; earlier++) {
        first += counts[earlier];
        bin += (counts[earlier] + HEIGHT - 1) / HEIGHT;
    }
    for (u32 done = 0; done < count; done += HEIGHT) {
        sort.bins[bin++] = {expert, first + done, first + min(done + HEIGHT, count)};
    }
    __syncthreads();
    counts[expert] = first;
    __syncthreads();
    for (u32 entry = threadIdx.x; entry < entries; entry += MAX_EXPERTS) {
        sort.entries[atomicAdd(&counts[sort.expert_of(entry)], 1)] = entry;
    }
}
