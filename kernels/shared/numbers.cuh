// Number formats, and the rows that kernels read and write.

// OPERANDS and ROUNDED are the inputs of products with quantised weights, and of exact ones with floats.
enum Format : u32 { F32, F16, BF16, OPERANDS, ROUNDED };

// Stops at the largest f16 instead of overflowing, and lets a NaN through so that it is reported.
INLINE float saturate_f16(float x) {
    asm("max.NaN.f32 %0, %0, 0fC77FE000;\n\tmin.NaN.f32 %0, %0, 0f477FE000;" : "+f"(x));
    return x;
}

INLINE u32 pack_f16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE u32 pack(Format format, float low, float high) {
    if (format == F16) return pack_f16(saturate_f16(low), saturate_f16(high));
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE float widen(Format format, u16 bits) {
    if (format == BF16) return __uint_as_float(u32(bits) << 16);
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

// One of the eight 16-bit numbers in a load.
INLINE float widen(Format format, uint4 words, u32 index) {
    const u32 word = index < 2 ? words.x : index < 4 ? words.y : index < 6 ? words.z : words.w;
    return widen(format, u16(word >> index % 2 * 16));
}

// The greatest magnitude among `lanes` neighbouring lanes. It goes by bits, so that a NaN is above all.
template <u32 lanes>
INLINE float peak_of(float x) {
    const auto greater = [](float a, float b) { return __float_as_uint(a) > __float_as_uint(b) ? a : b; };
    return fold_lanes<lanes>(__uint_as_float(__float_as_uint(x) & 0x7fffffff), greater);
}

// A row of operands, the input of a product with quantised weights, is spans of 256 levels and then 8 scales. In each
// 64 levels, the 16 that one lane gives to two `mma` are together.
constexpr u32 SPAN_TERMS = 256;
constexpr u32 SPAN_BYTES = SPAN_TERMS + 32;

// Rows of f32, padded to 32 bytes. What the padding holds is undefined.
struct Input {
    const float* data;
    u64 stride;

    INLINE const float* row(u32 index) const { return data + index * stride; }
};

// Where an op's result goes, flushed. A value that only matrix products read is stored in their format, and nothing
// writes its padding, which stays zero.
struct Output {
    void* data;
    u32 stride, width;
    Format format;
    u32 for_draws;

    INLINE u32 rows(const Step* step) const { return for_draws ? step->draws : step->tokens; }

    INLINE void store(u32 row, u32 column, float x) const {
        const u64 at = u64(row) * stride + column;
        x = flush(x);
        if (EXACT || format == F32) {
            static_cast<float*>(data)[at] = EXACT && format == ROUNDED ? round_operand(x) : x;
        } else {
            static_cast<u16*>(data)[at] = u16(pack(format, x, 0.0f));
        }
    }

    // For a warp whose lanes hold consecutive columns, which can also make operands as `lockstep_core::quant` does.
    INLINE void store_across_warp(u32 row, u32 column, float x) const {
        if (format != OPERANDS) return store(row, column, x);
        x = flush(x);
        const float pair = x + __shfl_xor_sync(ALL_LANES, x, 1);
        const float own = fabsf(pair) > fabsf(x) ? pair : x;
        const float scale = peak_of<WARP>(fabsf(own) < 1e-18f ? 1e-18f : own) * (1.0f / 127.0f);
        u8* span = static_cast<u8*>(data) + (u64(row) * stride + column) / SPAN_TERMS * SPAN_BYTES;
        const u32 term = column % SPAN_TERMS;
        span[term / 64 * 64 + term % 16 / 4 * 16 + term % 64 / 16 * 4 + term % 4] =
            u8(__float2int_rn(x * reciprocal(scale)));
        if (column % WARP == 0) reinterpret_cast<float*>(span + SPAN_TERMS)[term / WARP] = scale;
    }
};

// Calls `use(index, load(index))` for this thread's share of `count` indices, in order. Eight loads start before any
// is used: left alone, the compiler waits for each.
template <u32 threads, typename Load, typename Use>
INLINE void for_own(u32 count, Load load, Use use) {
    constexpr u32 BATCH = 8;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += BATCH * threads) {
        decltype(load(0)) loaded[BATCH] = {};
#pragma unroll
        for (u32 i = 0; i < BATCH; i++) {
            if (first + i * threads < count) loaded[i] = load(first + i * threads);
        }
        asm volatile("" ::: "memory");
#pragma unroll
        for (u32 i = 0; i < BATCH; i++) {
            if (first + i * threads < count) use(first + i * threads, loaded[i]);
        }
    }
}
