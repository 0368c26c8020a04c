// Chooses a token's experts and weighs them. The host defines MAX_EXPERTS.
//
// Threads: a block is a token. An expert's slot is the number of experts that beat it, so nothing is sorted.

struct Route {
    Input logits;
    const float *bias, *factors;
    Output output;
    u32 experts, is_sigmoid, is_normalised, groups, kept_groups;
};

// Keys are integers in the same order as their floats. Zero is for an expert that may not be chosen. A NaN counts
// as infinity, so that it is chosen and reported.
INLINE u32 ordered(float key) {
    const u32 bits = isnan(key) ? 0x7f800000 : __float_as_uint(key);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

INLINE float unordered(u32 key) { return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key); }

// How many of `count` keys beat the one at `own`.
INLINE u32 rank(const u32* keys, u32 count, u32 own) {
    const u32 key = keys[own];
    u32 beaten = 0;
    for (u32 other = 0; other < count; other++) beaten += keys[other] > key || (keys[other] == key && other < own);
    return beaten;
}

INLINE void keep_best_groups(u32* keys, const Route& route) {
    __shared__ u32 group_keys[MAX_EXPERTS / 2];
    const u32 size = route.experts / route.groups;
    for (u32 group = threadIdx.x; group < route.groups; group += blockDim.x) {
        u32 best = 0, second = 0;
        for (u32 at = group * size; at < (group + 1) * size; at++) {
            second = max(second, min(best, keys[at]));
            best = max(best, keys[at]);
        }
        group_keys[group] = ordered(unordered(best) + unordered(second));
    }
    __syncthreads();
    for (u32 expert = threadIdx.x; expert < route.experts; expert += blockDim.x) {
        if (rank(group_keys, route.groups, expert / size) >= route.kept_groups) keys[expert] = 0;
    }
    __syncthreads();
}

extern "C" __global__ void route(const Step* step, const Route route) {
    __shared__ u32 keys[MAX_EXPERTS], chosen[MAX_EXPERTS];
    const u32 row = blockIdx.y, slots = route.output.width / 2;
    if (row >= route.output.rows(step)) return;
    const float* logits = route.logits.row(row);
    for (u32 expert = threadIdx.x; expert < route.experts; expert += blockDim.x) {
        keys[expert] =
            ordered(flush((route.is_sigmoid ? sigmoid(logits[expert]) : logits[expert]) + route.bias[expert]));
    }
    __syncthreads();
    if (route.groups > 1) keep_best_groups(keys, route);
    for (u32 expert = threadIdx.x; expert < route.experts; expert += blockDim.x) {
        const u32 slot = rank(keys, route.experts, expert);
        if (slot < slots) chosen[slot] = expert;
    }
    __syncthreads();
    if (threadIdx.x >= WARP) return;

    const auto score = [&](u32 expert) {
        return route.is_sigmoid ? sigmoid(logits[expert]) : exponential(logits[expert] - logits[chosen[0]]);
    };
    float total = 0.0f;
    if (route.is_normalised) {
        for (u32 slot = 0; slot < slots; slot++) total += score(chosen[slot]);
    } else if (route.is_sigmoid) {
        total = 1.0f;
    } else {
        for (u32 expert = threadIdx.x; expert < route.experts; expert += WARP) total += score(expert);
        total = fold_lanes<WARP>(total, Plus());
    }
    for (u32 slot = threadIdx.x; slot < slots; slot += WARP) {
        const u32 expert = chosen[slot];
        route.output.store(row, slot, float(expert));
        route.output.store(row, slots + slot,
                           flush(score(expert) * reciprocal(total + 1e-20f)) * route.factors[expert]);
    }
}
