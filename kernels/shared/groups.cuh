// The groups of 16 dimensions that a quantised cache rotates. A group is 16 neighbouring lanes.

// `lockstep_core::kv::hadamard`. A whole warp must call it.
INLINE float hadamard(float x) {
#pragma unroll
    for (u32 distance = 1; distance < 16; distance *= 2) {
        x = __shfl_xor_sync(ALL_LANES, x, distance) + (threadIdx.x & distance ? -x : x);
    }
    return x * 0.25f;
}
