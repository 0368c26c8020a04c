// Arithmetic that several kernels share, as docs/arithmetic.md defines it. The host supplies CHUNK, SEGMENTS, BLOCK,
// SPLITS, PAGE_TOKENS, TINY, LOWEST and EXACT.
//
// Compilers may fuse, regroup and factor float arithmetic, and do. So every result that another operation reads is
// `pinned`, and nothing uses a division or a built-in function that approximates.
//
// Rows of a value are padded to whole chunks. What the padding holds is undefined, so readers mask it.

// The bits of `x`, with the low bits of a NaN cleared. NVIDIA's has them all set, and rounding would carry it into a
// zero.
fn roundable_bits(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(min(bitcast<vec4<i32>>(min(bitcast<vec4<u32>>(x), vec4(0xffc00000u))), vec4(0x7fc00000)));
}

// Rounds to 12 significant bits. The product with a 16-bit number is then exact, so it does not matter whether a
// driver fuses a multiply-add in one kernel and not in another.
fn round_operands(x: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>((roundable_bits(x) + 0x800u) & vec4(0xfffff000u));
}

fn round_operand(x: f32) -> f32 {
    return round_operands(vec4(x)).x;
}

// A clamp that lets a NaN through, so that it is reported and not hidden. The test is on bits, since a compiler may
// assume that no float is a NaN.
fn bound(x: vec4<f32>, low: f32, high: f32) -> vec4<f32> {
    let is_nan = magnitude_bits(x) > vec4(0x7f800000u);
    return select(clamp(x, vec4(low), vec4(high)), x, is_nan);
}

// Zeroes the lanes of columns `first` to `first + 3` that lie past `width`.
fn mask_padding(x: vec4<f32>, first: u32, width: u32) -> vec4<f32> {
    return select(vec4(0.0), x, first + vec4(0u, 1u, 2u, 3u) < vec4(width));
}

// The same value, through an exclusive-or with a zero that a compiler cannot know.
fn pinned(x: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) ^ vec4(batch.tokens >> 31u));
}

fn pinned_pair(x: vec2<f32>) -> vec2<f32> {
    return pinned(x.xyxy).xy;
}

fn pinned_number(x: f32) -> f32 {
    return pinned(vec4(x)).x;
}

fn plus(a: f32, b: f32) -> f32 {
    return pinned_number(a + b);
}

fn times(a: f32, b: f32) -> f32 {
    return pinned_number(a * b);
}

// One more term of a long sum, whose product is exact. Pinning each is the one thing that EXACT costs.
fn add_product(sum: vec4<f32>, a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    if EXACT {
        return pinned(fma(a, b, sum));
    }
    return fma(a, b, sum);
}

fn flush(x: vec4<f32>) -> vec4<f32> {
    return pinned(select(x, vec4(0.0), magnitude_bits(x) < magnitude_bits(vec4(TINY))));
}

fn flush_number(x: f32) -> f32 {
    return flush(vec4(x)).x;
}

// Adds sixteen lanes by folding the upper half onto the lower until one is left.
fn fold_sixteen(a: vec4<f32>, b: vec4<f32>, c: vec4<f32>, d: vec4<f32>) -> f32 {
    return fold_four(pinned(pinned(a + c) + pinned(b + d)));
}

fn fold_four(x: vec4<f32>) -> f32 {
    return plus(plus(x.x, x.z), plus(x.y, x.w));
}

fn reciprocal(x: f32) -> f32 {
    var inverse = bitcast<f32>(0x7ef311c7u - bitcast<u32>(x));
    for (var turn = 0u; turn < 3u; turn++) {
        inverse = times(inverse, plus(2.0, -times(x, inverse)));
    }
    return inverse;
}

fn exponential(x: f32) -> f32 {
    let bounded = pinned(bound(vec4(x), -60.0, 80.0)).x;
    let shifted = plus(times(bounded, 1.44269504), 12582912.0);
    let n = plus(shifted, -12582912.0);
    let r = plus(plus(bounded, times(n, -0.693359375)), times(n, 2.1219444e-4));
    let end = plus(0.04166839, times(r, plus(0.00836871, times(r, 0.0013814613))));
    let tail = plus(0.49999994, times(r, plus(0.16666521, times(r, end))));
    let power = bitcast<f32>((bitcast<u32>(shifted) << 23u) + 0x3f800000u);
    return pinned_number(select(plus(1.0, plus(r, times(times(r, r), tail))) * power, 0.0, x < -60.0));
}

fn sigmoid(x: f32) -> f32 {
    return reciprocal(plus(1.0, exponential(-x)));
}

fn twice_atanh(s: f32) -> f32 {
    let z = times(s, s);
    let end = plus(1.0 / 5.0, times(z, plus(1.0 / 7.0, times(z, 1.0 / 9.0))));
    return times(times(2.0, s), plus(1.0, times(z, plus(1.0 / 3.0, times(z, end)))));
}

fn logarithm(x: f32) -> f32 {
    let exponent = (bitcast<i32>(x) - 0x3f3504f3) >> 23u;
    let mantissa = bitcast<f32>(bitcast<i32>(x) - (exponent << 23u));
    let s = times(plus(mantissa, -1.0), reciprocal(plus(mantissa, 1.0)));
    return plus(times(f32(exponent), 0.69314718), twice_atanh(s));
}

fn rsqrt(x: f32) -> f32 {
    var root = bitcast<f32>(0x5f375a86u - (bitcast<u32>(x) >> 1u));
    for (var turn = 0u; turn < 3u; turn++) {
        root = times(root, plus(1.5, -times(times(times(0.5, x), root), root)));
    }
    return root;
}

fn norm_scale(squares: f32, width: u32, epsilon: f32) -> f32 {
    return rsqrt(plus(times(squares, reciprocal(f32(width))), epsilon));
}

// Magnitudes order as these bits do, with a NaN above all.
fn magnitude_bits(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
}

fn greatest_of(x: vec4<u32>) -> u32 {
    return max(max(x.x, x.y), max(x.z, x.w));
}

// Eight consecutive numbers.
struct Chunk {
    low: vec4<f32>,
    high: vec4<f32>,
}

fn unpack_halves(words: vec4<u32>) -> Chunk {
    return Chunk(
        vec4(unpack2x16float(words.x), unpack2x16float(words.y)),
        vec4(unpack2x16float(words.z), unpack2x16float(words.w)),
    );
}
