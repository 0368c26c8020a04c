// Tensor cores, and the copies that feed them.
//
// One `mma` multiplies 16 rows by 8 columns over 16 terms. With g = lane / 4 and t = lane % 4, a lane holds:
//
//   rows      four pairs of terms: (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8)
//   columns   two pairs of terms of column g: 2t and 2t + 8
//   sums      (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1)

template <Format format>
INLINE void mma(float4& sums, uint4 rows, u32 column_low, u32 column_high) {
#define MMA(type)                                                         \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type   \
                 ".f32 "                                                  \
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"  \
                 : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w) \
                 : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column_low), "r"(column_high))
    if constexpr (format == F16) {
        MMA("f16");
    } else {
        MMA("bf16");
    }
#undef MMA
}

// With signed bytes an `mma` is 32 terms deep, and a lane holds quads where it held pairs. Sums are exact.
INLINE int4 mma_bytes(int start, uint4 rows, u32 column_low, u32 column_high) {
    int4 sums;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%10,%10,%10};"
        : "=r"(sums.x), "=r"(sums.y), "=r"(sums.z), "=r"(sums.w)
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column_low), "r"(column_high), "r"(start));
    return sums;
}

// Either half of that.
INLINE int4 mma_bytes_half(int start, u32 upper_rows, u32 lower_rows, u32 column) {
    int4 sums;
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%7,%7,%7,%7};"
        : "=r"(sums.x), "=r"(sums.y), "=r"(sums.z), "=r"(sums.w)
        : "r"(upper_rows), "r"(lower_rows), "r"(column), "r"(start));
    return sums;
}

INLINE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }

INLINE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Loads four 8 × 8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
INLINE uint4 load_matrices(const uint4* row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

INLINE uint4 load_matrices_transposed(const uint4* row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

// Loads 16 bytes that will not be read again, past the first-level cache. What is not `present` is zeros.
INLINE uint4 load_once(const uint4* from, bool present = true) {
    uint4 x = {};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4]; }"
                 : "+r"(x.x), "+r"(x.y), "+r"(x.z), "+r"(x.w)
                 : "l"(__cvta_generic_to_global(from)), "r"(u32(present)));
    return x;
}

// Starts a copy of 16 bytes to shared memory. One that is not `present` reads nothing and writes zeros.
INLINE void copy_async(uint4* to, const uint4* from, bool present = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(present ? 16u : 0u)
                 : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until the whole block's copies have landed, all but the `pending` groups committed last.
template <u32 pending>
INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
    __syncthreads();
}
