//! Instructions at their edges, and whole kernels against the same computation in Rust.

use crate::gpu::*;

const NAN: u64 = 0x7fff_ffff;
const ONE: u64 = 0x3f80_0000;

/// Each leaves its result in `h`, `r` or `d`, of 16, 32 and 64 bits, or in the predicate `p`.
const CASES: &[(&str, u64)] = &[
    ("div.s32 r, -7, 2", 0xffff_fffd),
    ("rem.s32 r, -7, 2", 0xffff_ffff),
    ("div.u64 d, 0x300000000, 2", 0x1_8000_0000),
    ("mul.hi.s32 r, -2, 0x40000001", 0xffff_ffff),
    ("mul.hi.u64 d, -1, 3", 2),
    ("mul.wide.s16 r, -2, 300", 0xffff_fda8),
    ("mad.wide.u32 d, -1, 2, 3", 0x2_0000_0001),
    ("add.s16 h, 0x7fff, 0x7fff", 0xfffe),
    ("min.s16 h, -1, 1", 0xffff),
    ("abs.s32 r, -5", 5),
    ("shl.b32 r, 1, 32", 0),
    ("shr.s32 r, -8, 40", 0xffff_ffff),
    ("shr.u16 h, 0x8000, 15", 1),
    ("bfe.u32 r, 0xabcd, 4, 8", 0xbc),
    ("bfe.s32 r, 0xabcd, 4, 8", 0xffff_ffbc),
    ("bfe.s32 r, 0x80000000, 28, 8", 0xffff_fff8),
    ("bfe.s32 r, -1, 4, 0", 0),
    ("bfi.b32 r, 0x1f0, 0xabcd, 4, 8", 0xaf0d),
    ("prmt.b32 r, 0x33221100, 0xf7665544, 0xf471", 0xff44_f711),
    ("shf.l.wrap.b32 r, 0x80000000, 1, 33", 3),
    ("shf.r.clamp.b32 r, 1, 2, 33", 2),
    ("lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x1e", 0x1e),
    ("clz.b32 r, 0x100", 23),
    ("bfind.shiftamt.u32 r, 0x100", 23),
    ("mov.b32 r, 0x11112222; { .reg .b16 r<2>; mov.b32 {r0, r1}, r; mov.b32 r, {r1, r0}; }", 0x2222_1111),
    ("mov.b64 d, {1, 2}", 0x2_0000_0001),
    ("cvt.s64.s32 d, -1", u64::MAX),
    ("cvt.s32.s8 r, 0x180", 0xffff_ff80),
    ("cvt.sat.u8.s32 r, 300", 255),
    ("cvt.rni.s32.f32 r, 0f40200000", 2),
    ("cvt.rmi.s32.f32 r, 0fBE800000", 0xffff_ffff),
    ("cvt.rzi.u32.f32 r, 0f7F800000", 0xffff_ffff),
    ("cvt.rzi.s32.f32 r, 0f7FC00000", 0),
    ("cvt.rn.f32.u32 r, 0xffffffff", 0x4f80_0000),
    ("cvt.rz.f32.u32 r, 0xffffffff", 0x4f7f_ffff),
    ("cvt.sat.f32.f32 r, 0f40000000", ONE),
    ("cvt.rn.f16x2.f32 r, 0f3F800000, 0f7FC00000", 0x3c00_7fff),
    ("cvt.rn.bf16x2.f32 r, 0f3F808000, 0f3F818000", 0x3f80_3f82),
    ("cvt.rn.f16.f32 h, 0f477FF000", 0x7c00),
    ("cvt.rz.f16.f32 h, 0f477FF000", 0x7bff),
    ("{ .reg .b16 x; mov.b16 x, 0x8001; cvt.f32.f16 r, x; }", 0xb380_0000),
    ("add.rn.f32 r, 0f7F800000, 0fFF800000", NAN),
    ("add.rz.f32 r, 0f3F800000, 0f80000001", ONE - 1),
    ("add.rp.f32 r, 0f3F800000, 0f00000001", ONE + 1),
    ("add.rz.f32 r, 0f7F7FFFFF, 0f7F7FFFFF", 0x7f7f_ffff),
    ("sub.rm.f32 r, 0f3F800000, 0f3F800000", 0x8000_0000),
    ("fma.rn.f32 r, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
    ("mul.ftz.f32 r, 0f80000001, 0f7F000000", 0x8000_0000),
    ("max.f32 r, 0f7FC00000, 0f3F800000", ONE),
    ("max.NaN.f32 r, 0f3F800000, 0f7FC00000", NAN),
    ("min.f32 r, 0f00000000, 0f80000000", 0x8000_0000),
    ("ex2.approx.ftz.f32 r, 0fC3000000", 0),
    ("rsqrt.approx.f32 r, 0f40800000", 0x3f00_0000),
    ("div.approx.f32 r, 0f3F800000, 0f7F000000", 0),
    ("setp.ne.f32 p, 0f7FC00000, 0f3F800000", 0),
    ("setp.ltu.f32 p, 0f7FC00000, 0f3F800000", 1),
    ("setp.lt.s64 p, -1, 0", 1),
    ("setp.lo.u32 p, -1, 0", 0),
    ("{ .reg .pred q; setp.gt.and.s32 q|p, 1, 2, !p; }", 1),
    ("@!p mov.b32 r, 1; @p mov.b32 r, 2", 1),
];

#[test]
fn instructions_give_the_manuals_results() {
    let blocks = CASES.iter().enumerate().map(|(index, (text, _))| {
        let end = if text.ends_with("; }") { "" } else { ";" };
        format!(
            r#"asm volatile("{{ .reg .b16 h; .reg .b32 r; .reg .b64 d, t; .reg .pred p;"
                "mov.b16 h, 0; mov.b32 r, 0; mov.b64 d, 0; mov.pred p, 0; {text}{end}"
                "cvt.u64.u16 t, h; or.b64 d, d, t; cvt.u64.u32 t, r; or.b64 d, d, t; selp.b64 %0, 1, d, p; }}"
                : "=l"(out[{index}]));"#
        )
    });
    let gpu = Gpu::new();
    let kernel = gpu.kernel(&format!("KERNEL test(long long* out) {{ {} }}", String::from_iter(blocks)));
    let out = gpu.allocate(8 * CASES.len());
    gpu.run(kernel, shape(1, 1), &[out]).unwrap();
    for ((text, expected), found) in CASES.iter().zip(gpu.download::<u64>(out, CASES.len())) {
        assert_eq!(found, *expected, "{text} gave {found:#x}");
    }
}

#[test]
fn lanes_diverge_in_loops_and_meet_again() {
    let source = "KERNEL test(unsigned* out) {
        __shared__ unsigned total;
        unsigned t = threadIdx.y * blockDim.x + threadIdx.x, steps = 0;
        if (t == 0) total = 0;
        __syncthreads();
        for (unsigned long long n = t + 1; n != 1; steps++) {
            if (n % 2) { n = 3 * n + 1; atomicAdd(&total, 1); } else n /= 2;
        }
        if (t % 2) { out[t] = 0; __syncwarp(); } else { __syncwarp(); steps += out[t + 1]; }
        for (int step = 16; step; step /= 2) steps += __shfl_xor_sync(~0u, steps, step);
        __syncthreads();
        out[t] = steps * 10000 + total;
    }";
    let path =
        |n: u32| std::iter::successors(Some(n), |n| Some([n / 2, 3 * n + 1][*n as usize % 2])).take_while(|&n| n != 1);
    let odd = (1..=64).flat_map(path).filter(|n| n % 2 == 1).count();
    let expected = (0..64).map(|t| ((t / 32 * 32 + 1..=t / 32 * 32 + 32).flat_map(path).count() * 10000 + odd) as u32);
    let found = Gpu::new().results::<u32>(source, Shape { block: [8, 8, 1], ..shape(1, 1) }, &[]);
    assert_eq!(found, Vec::from_iter(expected));
}

#[test]
fn shuffles_and_votes_keep_to_their_segments() {
    let source = "KERNEL test(unsigned (*out)[6]) {
        unsigned t = threadIdx.x, half = 0xffff << (t & 16), *mine = out[t];
        mine[0] = __shfl_up_sync(~0u, t, 3, 8);
        mine[1] = __shfl_down_sync(~0u, t, 3, 8);
        mine[2] = __shfl_sync(half, t, 5, 4);
        mine[3] = __ballot_sync(half, t % 4 == 1);
        mine[4] = __any_sync(half, t == 3);
        mine[5] = __all_sync(half, t != 3);
    }";
    let expected = (0..32u32).map(|t| {
        let (up, down) = (if t % 8 >= 3 { t - 3 } else { t }, if t % 8 < 5 { t + 3 } else { t });
        [up, down, t / 4 * 4 + 1, 0x2222 << (t & 16), (t < 16).into(), (t >= 16).into()]
    });
    assert_eq!(Gpu::new().results::<[u32; 6]>(source, shape(1, 32), &[]), Vec::from_iter(expected));
}

#[test]
fn structs_narrow_loads_and_generic_pointers_work() {
    let source = "struct Arguments { signed char* bytes; short scale[4]; };
    KERNEL test(long long* out, Arguments arguments) {
        __shared__ signed char fixed[3];
        extern __shared__ signed char dynamic[];
        signed char local[3];
        int t = threadIdx.x;
        fixed[t % 3] = -10, dynamic[t] = -20, local[t % 3] = -30;
        signed char* volatile places[] = {fixed, dynamic + 1, local + 2, arguments.bytes + 1};
        out[t] = (long long)*places[t] * arguments.scale[t];
    }";
    let gpu = Gpu::new();
    let arguments = [gpu.upload(&[0i8, -40]), bytemuck::cast([1i16, 2, -3, 4])];
    assert_eq!(gpu.results::<i64>(source, Shape { shared: 4, ..shape(1, 4) }, &arguments), [-10, -40, 90, -160]);
}

#[test]
fn the_math_library_runs() {
    let source = "KERNEL test(float4* out) {
        float x = threadIdx.x * 0.37f + 0.1f;
        out[threadIdx.x] = {expf(-x), logf(x), tanhf(x), sqrtf(x) / x};
    }";
    for (t, found) in Gpu::new().results::<[f32; 4]>(source, shape(1, 32), &[]).into_iter().enumerate() {
        let x = (t as f32).mul_add(0.37, 0.1);
        for (found, expected) in found.into_iter().zip([(-x).exp(), x.ln(), x.tanh(), x.sqrt() / x]) {
            assert!((found / expected - 1.0).abs() < 4e-7, "{found} for {expected} at {x}");
        }
    }
}
