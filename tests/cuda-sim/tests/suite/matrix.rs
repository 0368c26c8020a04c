//! `mma` and `ldmatrix`. Fragments are placed by CUTLASS's layouts, a source apart from the one the stand-in follows.

use half::{bf16, f16};

use crate::gpu::*;

/// A CuTe layout: the size and stride of each digit of `lane + 32 * element`, from the least significant.
type Layout = &'static [(usize, usize)];

/// Into m + 16 k, n + 8 k and m + 16 n.
const A: Layout = &[(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)];
const B: Layout = &[(4, 16), (8, 1), (2, 8), (2, 64)];
const C: Layout = &[(4, 32), (8, 1), (2, 16), (2, 8)];
/// Into the numbers of four tiles, row after row.
const TILES: Layout = &[(32, 2), (2, 1), (4, 64)];
const TRANSPOSED_TILES: Layout = &[(4, 16), (8, 1), (2, 8), (4, 64)];

/// Each lane's elements in turn.
fn fragments<T: Copy>(matrix: &[T], layout: Layout) -> Vec<T> {
    let place = |index: usize| {
        layout.iter().fold((0, index), |(place, rest), (size, stride)| (place + rest % size * stride, rest / size)).0
    };
    (0..32).flat_map(|lane| (0..matrix.len() / 32).map(move |element| matrix[place(lane + 32 * element)])).collect()
}

const MULTIPLY: &str = r#"KERNEL test(float4* out, uint4* as, uint2* bs, float4* cs) {
    uint4 a = as[threadIdx.x];
    uint2 b = bs[threadIdx.x];
    float4 c = cs[threadIdx.x];
    asm("mma.sync.aligned.m16n8k16.row.col.f32.TYPE.TYPE.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    out[threadIdx.x] = c;
}"#;

fn multiply(gpu: &Gpu, format: &str, a: &[f32], b: &[f32], c: &[f32]) -> Vec<f32> {
    let bits = |x| if format == "f16" { f16::from_f32(x).to_bits() } else { bf16::from_f32(x).to_bits() };
    let upload = |matrix, layout| gpu.upload(&Vec::from_iter(fragments(matrix, layout).into_iter().map(bits)));
    let arguments = [upload(a, A), upload(b, B), gpu.upload(&fragments(c, C))];
    gpu.results::<[f32; 4]>(&MULTIPLY.replace("TYPE", format), shape(1, 32), &arguments).concat()
}

/// Numbers of many sizes that both 16-bit formats hold exactly, f16's subnormals among them.
fn random(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.i32(-255..=255) as f32 / (1 << rng.u32(4..=24)) as f32).collect()
}

#[test]
fn mma_truncates_the_exact_sum_and_so_differs_from_multiply_adds() {
    let gpu = Gpu::new();
    let (a, b, c) = (random(1, 256), random(2, 128), random(3, 128));
    let terms = |at: usize| Vec::from_iter((0..16).map(|k| (a[at % 16 + 16 * k], b[at / 16 + 8 * k])));
    let exact = |at| terms(at).iter().fold(f64::from(c[at]), |sum, &(a, b)| sum + f64::from(a) * f64::from(b));
    let chained = |at| terms(at).iter().fold(c[at], |sum, &(a, b)| a.mul_add(b, sum));
    for format in ["f16", "bf16"] {
        let found = multiply(&gpu, format, &a, &b, &c);
        for (found, exact) in found.iter().zip(fragments(&Vec::from_iter((0..128).map(exact)), C)) {
            let neighbours = f64::from(found.abs())..f64::from(found.abs().next_up());
            assert!(neighbours.contains(&exact.abs()) && (*found < 0.0) == (exact < 0.0), "{found} for {exact}");
        }
        let chained = fragments(&Vec::from_iter((0..128).map(chained)), C);
        assert!(found.iter().zip(chained).filter(|&(&found, chained)| found != chained).count() > 32);
    }
}

#[test]
fn zero_products_change_nothing_and_a_nan_reaches_only_its_row_and_column() {
    let gpu = Gpu::new();
    let (mut a, mut b, c) = (random(4, 256), vec![0.0; 128], Vec::from_iter(random(5, 128).iter().map(|x| x / 3.0)));
    (a[9 + 16 * 3], b[5 + 8 * 12]) = (f32::NAN, f32::NAN);
    let expected = (0..128).map(|at| if at % 16 == 9 || at / 16 == 5 { 0x7fff_ffff } else { c[at].to_bits() });
    let expected = fragments(&Vec::from_iter(expected), C);
    for format in ["f16", "bf16"] {
        assert_eq!(bytemuck::cast_slice::<f32, u32>(&multiply(&gpu, format, &a, &b, &c)), expected);
    }
}

#[test]
fn mma_on_bytes_is_exact_at_either_depth() {
    let source = r#"KERNEL test(int4* out, unsigned* as, unsigned* bs, int4* cs) {
        unsigned *a = as + 2 * HALVES * threadIdx.x, *b = bs + HALVES * threadIdx.x;
        int4 c = cs[threadIdx.x];
        asm("mma.sync.aligned.m16n8kDEPTH.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, OPERANDS, {%0,%1,%2,%3};"
            : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
            : "r"(a[0]), "r"(a[1]), "r"(a[2 * HALVES - 2]), "r"(a[2 * HALVES - 1]), "r"(b[0]), "r"(b[HALVES - 1]));
        out[threadIdx.x] = c;
    }"#;
    let (gpu, mut rng) = (Gpu::new(), fastrand::Rng::with_seed(6));
    let (left, right): (Layout, Layout) =
        (&[(4, 64), (8, 1), (4, 16), (2, 8), (2, 256)], &[(4, 32), (8, 1), (4, 8), (2, 128)]);
    for (halves, operands) in [(1, "{%4,%5}, {%8}"), (2, "{%4,%5,%6,%7}, {%8,%9}")] {
        let [a, b] = [256, 128].map(|count| Vec::from_iter((0..count * halves).map(|_| rng.i8(..))));
        let c = Vec::from_iter((0..128).map(|_| rng.i32(-9999..9999)));
        let sum = |at: usize| {
            (0..16 * halves).fold(c[at], |sum, k| sum + i32::from(a[at % 16 + 16 * k]) * i32::from(b[at / 16 + 8 * k]))
        };
        let source = source.replace("HALVES", &halves.to_string()).replace("DEPTH", &(16 * halves).to_string());
        let arguments =
            [gpu.upload(&fragments(&a, left)), gpu.upload(&fragments(&b, right)), gpu.upload(&fragments(&c, C))];
        let found = gpu.results::<[i32; 4]>(&source.replace("OPERANDS", operands), shape(1, 32), &arguments).concat();
        assert_eq!(found, fragments(&Vec::from_iter((0..128).map(sum)), C));
    }
}

#[test]
fn mma_needs_a_whole_warp() {
    let gpu = Gpu::new();
    let result = gpu.run(gpu.kernel(&MULTIPLY.replace("TYPE", "f16")), shape(1, 31), &[gpu.allocate(512); 4]);
    assert_fails(result, CUDA_ERROR_ILLEGAL_INSTRUCTION, "needs a whole warp, and lanes 0x80000000 are missing");
}

#[test]
fn ldmatrix_places_tiles() {
    let gpu = Gpu::new();
    let source = r#"KERNEL test(uint4* out, uint4* rows) {
        __shared__ uint4 cells[32];
        cells[31 - threadIdx.x] = rows[threadIdx.x];
        __syncwarp();
        uint4 r = {};
        asm volatile("ldmatrix.sync.aligned.m8n8.FORM, [%4];" : "+r"(r.x), "+r"(r.y), "+r"(r.z), "+r"(r.w)
                     : "r"((unsigned)__cvta_generic_to_shared(cells + 31 - threadIdx.x)) : "memory");
        out[threadIdx.x] = r;
    }"#;
    let numbers = Vec::from_iter(0..256u16);
    for (transpose, layout) in [("", TILES), (".trans", TRANSPOSED_TILES)] {
        for (count, registers) in [(1, "%0"), (2, "%0,%1"), (4, "%0,%1,%2,%3")] {
            let source = source.replace("FORM", &format!("x{count}{transpose}.shared.b16 {{{registers}}}"));
            let found = gpu.results::<[u16; 8]>(&source, shape(1, 32), &[gpu.upload(&numbers)]);
            let found: Vec<_> = found.iter().flat_map(|lane| lane[..2 * count].to_vec()).collect();
            assert_eq!(found, fragments(&numbers[..64 * count], layout), "x{count}{transpose}");
        }
    }
}
