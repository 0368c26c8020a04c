// Arithmetic that several kernels share. The host supplies CHUNK, SEGMENTS, BLOCK, SPLITS, PAGE_TOKENS and LOWEST.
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

// Never infinite, and zero where a product with the result could be subnormal.
fn bounded_exp(x: f32) -> f32 {
    return select(exp(bound(vec4(x), -60.0, 80.0).x), 0.0, x < -60.0);
}

// The same value, which a compiler cannot see through and so cannot regroup a sum across.
fn pinned(x: vec4<f32>) -> vec4<f32> {
    return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) ^ vec4(batch.tokens >> 31u));
}

fn pinned_pair(x: vec2<f32>) -> vec2<f32> {
    return pinned(x.xyxy).xy;
}

fn pinned_number(x: f32) -> f32 {
    return pinned(vec4(x)).x;
}

// `lockstep_core::arithmetic::reciprocal`.
fn reciprocal(x: f32) -> f32 {
    var inverse = bitcast<f32>(0x7ef311c7u - bitcast<u32>(x));
    for (var turn = 0u; turn < 3u; turn++) {
        inverse = pinned_number(inverse * pinned_number(2.0 - pinned_number(x * inverse)));
    }
    return inverse;
}

// Magnitudes order as these bits do, with a NaN above all.
fn magnitude_bits(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
}

fn greatest_of(x: vec4<u32>) -> u32 {
    return max(max(x.x, x.y), max(x.z, x.w));
}

fn silu_gate(gate: f32, value: f32) -> f32 {
    return gate / (1.0 + bounded_exp(-gate)) * value;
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

fn splits_at(position: u32) -> u32 {
    return min(position / BLOCK + 1u, SPLITS);
}
