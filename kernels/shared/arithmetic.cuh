// The arithmetic that docs/arithmetic.md defines.
//
// Kernels are compiled without contraction, so every `+`, `-` and `*` is one explicitly rounded instruction, which the
// assembler may not fuse.

INLINE float flush(float x) { return fabsf(x) < TINY ? 0.0f : x; }

// NVIDIA's NaN has all its low bits set, and rounding would carry it into a zero.
INLINE int roundable_bits(float x) { return min(int(min(__float_as_uint(x), 0xffc00000u)), 0x7fc00000); }

// Rounds to 12 significant bits.
INLINE float round_operand(float x) { return __int_as_float(roundable_bits(x) + 0x800 & ~0xfff); }

INLINE float reciprocal(float x) {
    float inverse = __uint_as_float(0x7ef311c7 - __float_as_uint(x));
#pragma unroll
    for (u32 turn = 0; turn < 3; turn++) inverse *= 2.0f - x * inverse;
    return inverse;
}

INLINE float exponential(float x) {
    const float bounded = x > 80.0f ? 80.0f : x;
    const float shifted = bounded * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    const float r = (bounded - n * 0.693359375f) + n * 2.1219444e-4f;
    const float tail = 0.49999994f + r * (0.16666521f + r * (0.04166839f + r * (0.00836871f + r * 0.0013814613f)));
    const float power = __uint_as_float((__float_as_uint(shifted) << 23) + 0x3f800000);
    return x < -60.0f ? 0.0f : (1.0f + (r + r * r * tail)) * power;
}

INLINE float sigmoid(float x) { return reciprocal(1.0f + exponential(-x)); }

INLINE float twice_atanh(float s) {
    const float z = s * s;
    return 2.0f * s * (1.0f + z * (1.0f / 3.0f + z * (1.0f / 5.0f + z * (1.0f / 7.0f + z * (1.0f / 9.0f)))));
}

INLINE float logarithm(float x) {
    const int exponent = __float_as_int(x) - 0x3f3504f3 >> 23;
    const float mantissa = __uint_as_float(__float_as_uint(x) - (u32(exponent) << 23));
    return float(exponent) * 0.69314718f + twice_atanh((mantissa - 1.0f) * reciprocal(mantissa + 1.0f));
}

INLINE float inverse_root(float x) {
    float root = __uint_as_float(0x5f375a86 - (__float_as_uint(x) >> 1));
#pragma unroll
    for (u32 turn = 0; turn < 3; turn++) root *= 1.5f - 0.5f * x * root * root;
    return root;
}

INLINE float norm_scale(float squares, u32 width, float epsilon) {
    return inverse_root(squares * reciprocal(float(width)) + epsilon);
}

// The hardware's own, for the kernels that are not EXACT.
INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// `lockstep_core::Curve`. Comparisons let a NaN through.
struct Curve {
    float slope, cubic, offset, limit;
    u32 bare;

    INLINE float gated(float gate, float value) const {
        gate = gate > limit ? limit : gate;
        value = (value > limit ? limit : value < -limit ? -limit : value) + offset;
        const float lead = bare ? 1.0f : gate, argument = gate * (slope + cubic * gate * gate);
        if constexpr (EXACT) return lead * sigmoid(argument) * value;
        return __fdividef(lead, 1.0f + power_of_two(-argument * 1.44269504f)) * value;
    }
};

// Combines a value over groups of `lanes` neighbouring lanes, by folding the upper half onto the lower until one is
// left. Every lane gets the result.
template <u32 lanes, typename Combine>
INLINE float fold_lanes(float x, Combine combine) {
#pragma unroll
    for (u32 distance = lanes / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}

struct Plus {
    INLINE float operator()(float a, float b) const { return a + b; }
};

struct Larger {
    INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// The same over a block of `warps` warps, which ends a sum over a row. The first folds are across warps, so the block
// is transposed for them.
template <u32 warps>
INLINE float block_sum(float x) {
    __shared__ float lanes[warps][WARP + WARP / warps], folded[WARP];
    lanes[threadIdx.x / WARP][threadIdx.x % WARP] = x;
    __syncthreads();
    x = fold_lanes<warps>(lanes[threadIdx.x % warps][threadIdx.x / warps], Plus());
    if (threadIdx.x % warps == 0) folded[threadIdx.x / warps] = x;
    __syncthreads();
    return fold_lanes<WARP>(folded[threadIdx.x % WARP], Plus());
}
