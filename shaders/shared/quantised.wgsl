// One piece of a quantised matrix. `lockstep_core::quant` has the meaning of a row's words.
//
// Memory: [panel][word][pair], where a panel is 32 columns and an element is the same word of columns i and i + 16.
// A thread works on such a pair, so that it has both halves of a gate. Each vec2 here is across the pair.
//
// Constants: those of `Scheme::constants`, and DEPTH, FIRST_COLUMN, COLUMNS (in this piece).

const PANEL = 32u;
const PAIRS = PANEL / 2u;
const BLOCKS = DEPTH / 32u;
const CODE_WORDS = BLOCKS * BITS;
const ROW_WORDS = CODE_WORDS + (BLOCKS * SPAN_BITS / SPAN_BLOCKS + 31u) / 32u;
const BYTES = 0x01010101u;

@group(1) @binding(0) var<storage, read> panels: array<vec2<u32>>;

fn pair_start(panel: u32, pair: u32) -> u32 {
    return panel * ROW_WORDS * PAIRS + pair;
}

fn load_plane(first: u32, bits: u32, quad: u32) -> vec2<u32> {
    return (panels[first + quad % bits * PAIRS] >> vec2(quad / bits * bits)) & vec2(((1u << bits) - 1u) * BYTES);
}

fn look_up(quad: u32) -> u32 {
    let codes = unpack4xU8(quad);
    let odd = (codes & vec4(4u)) != vec4(0u);
    let early = select(vec4(TABLE_0), vec4(TABLE_1), odd);
    let late = select(vec4(TABLE_2), vec4(TABLE_3), odd);
    return pack4xU8(select(early, late, codes >= vec4(8u)) >> (codes % 4u * 8u));
}

// Four levels, as signed bytes.
fn load_quad(start: u32, block: u32, quad: u32) -> vec2<u32> {
    let first = start + block * BITS * PAIRS;
    var codes = load_plane(first, LOW_BITS, quad);
    if BITS > LOW_BITS {
        codes |= load_plane(first + LOW_BITS * PAIRS, max(BITS - LOW_BITS, 1u), quad) << vec2(LOW_BITS);
    }
    if HAS_TABLE == 1u {
        return vec2(look_up(codes.x), look_up(codes.y));
    }
    if ZERO == 0u {
        return codes;
    }
    return (codes + (128u - ZERO) * BYTES) ^ vec2(128u * BYTES);
}

// The scales' bits from `at` up. Only the first `bits` of them mean anything.
fn load_bits(start: u32, at: u32, bits: u32) -> vec2<u32> {
    let first = start + (CODE_WORDS + at / 32u) * PAIRS;
    var fields = panels[first] >> vec2(at % 32u);
    if at % 32u + bits > 32u {
        fields |= panels[first + PAIRS] << vec2(32u - at % 32u);
    }
    return fields;
}

// The f16 in the low half. Factors are often subnormal, which a driver's own conversion may flush.
fn widen_half(words: vec2<u32>) -> vec2<f32> {
    let magnitude = words & vec2(0x7fffu);
    let normal = (magnitude << vec2(13u)) + select(vec2(112u << 23u), vec2(224u << 23u), magnitude >= vec2(0x7c00u));
    let subnormal = bitcast<vec2<u32>>(vec2<f32>(magnitude) * 0x1p-24f);
    let sign = (words & vec2(0x8000u)) << vec2(16u);
    return bitcast<vec2<f32>>(select(normal, subnormal, magnitude < vec2(0x400u)) | sign);
}

// Steps and mins are for each half of the block.
struct Scales {
    factor: vec2<f32>,
    min_factor: vec2<f32>,
    steps: array<vec2<i32>, 2>,
    mins: array<vec2<i32>, 2>,
}

fn step_field(fields: vec2<u32>, index: u32) -> vec2<i32> {
    return vec2<i32>((fields >> vec2(index * STEP_BITS)) & vec2((1u << STEP_BITS) - 1u));
}

fn load_scales(start: u32, block: u32) -> Scales {
    let at = select(block * FACTORS_BITS, block / SPAN_BLOCKS * SPAN_BITS, IS_STEPPED == 1u);
    let factors = load_bits(start, at, 0u);
    let ones = array(vec2(1i), vec2(1i));
    var scales = Scales(widen_half(factors), widen_half(factors >> vec2(16u)), ones, ones);
    if IS_POWER == 1u {
        let exponent = factors & vec2(255u);
        let bits = select((exponent - 1u) << vec2(23u), vec2(0x200000u) << exponent, exponent < vec2(2u));
        scales.factor = bitcast<vec2<f32>>(bits);
    }
    if IS_STEPPED == 1u {
        let fields = load_bits(start, at + FACTORS_BITS + block % SPAN_BLOCKS * STEPS_BITS, STEPS_BITS);
        let zero = i32(STEP_ZERO);
        scales.steps = array(step_field(fields, 0u) - zero, step_field(fields, STEP_GROUPS - 1u) - zero);
        scales.mins = array(step_field(fields, STEP_GROUPS), step_field(fields, 2u * STEP_GROUPS - 1u));
    }
    return scales;
}
