// Measures the limits that the other kernels are judged by. Each probe stores its result only if it has a value that
// it never does, so that the work cannot be optimised away.
//
// Threads: any grid of whole warps.

struct Probe {
    uint4* memory;
    // Chunks of 16 bytes to read, or rounds of 8 `mma` for each warp.
    u64 count;
};

extern "C" __global__ void probe_bandwidth(const Step*, const Probe probe) {
    u32 mixed = 0;
#pragma unroll 8
    for (u64 at = blockIdx.x * blockDim.x + threadIdx.x; at < probe.count; at += gridDim.x * blockDim.x) {
        const uint4 x = load_once(probe.memory + at);
        mixed ^= x.x ^ x.y ^ x.z ^ x.w;
    }
    if (mixed == 0x12345678) probe.memory->x = mixed;
}

// The operands are not zeros, which would draw less power and so run faster than real ones.
extern "C" __global__ void probe_matrix_rate(const Step*, const Probe probe) {
    const u32 noise = (threadIdx.x + 1) * 0x9e3779b9u & 0x807f807f | 0x3f003f00;
    const uint4 rows = {noise, noise ^ 0x80550033, noise ^ 0x00278061, noise ^ 0x804c801d};
    float4 sums[8] = {};
    for (u32 round = 0; round < probe.count; round++) {
#pragma unroll
        for (u32 i = 0; i < 8; i++) mma<BF16>(sums[i], rows, noise ^ i, noise ^ (i << 16));
    }
    float4 total = {};
#pragma unroll
    for (float4 sum : sums) total = total + sum;
    if (total.x + total.y + total.z + total.w == 1e30f) probe.memory->x = 1;
}
