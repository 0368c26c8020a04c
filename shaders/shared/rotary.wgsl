// What the two RoPE kernels share.
//
// Memory: a row of `angles` is the cosines of all pairs and then their sines. Dimension i pairs with i + HALF.
// Constants: INPUT_STRIDE, OUTPUT_STRIDE, ROTARY_WIDTH, POOL, and KEY_HEADS and VALUE_HEADS, which count those to store.
// BY_ROW and BY_COLUMN have a bit for each pair that turns by that axis.

const HALF = ROTARY_WIDTH / 2u;

@group(1) @binding(4) var<storage, read> input: array<f32>;
@group(1) @binding(5) var<storage, read> angles: array<f32>;
@group(1) @binding(6) var<storage, read_write> queries: array<f32>;

fn has_pair(bits: vec2<u32>, pair: u32) -> bool {
    return pair < 64u && ((select(bits.x, bits.y, pair >= 32u) >> (pair % 32u)) & 1u) == 1u;
}

// `head` is where the head begins in `input`.
fn rotated(head: u32, dimension: u32, turn: vec3<u32>) -> f32 {
    if dimension >= KEY_WIDTH {
        return 0.0;
    }
    if dimension >= ROTARY_WIDTH {
        return pinned_number(input[head + dimension]);
    }
    let pair = select(dimension - HALF, dimension, dimension < HALF);
    let low = input[head + pair];
    let high = input[head + HALF + pair];
    let position = select(select(turn.x, turn.z, has_pair(BY_COLUMN, pair)), turn.y, has_pair(BY_ROW, pair));
    let cosine = angles[position * ROTARY_WIDTH + pair];
    let sine = angles[position * ROTARY_WIDTH + HALF + pair];
    let terms = pinned_pair(select(vec2(high, low), vec2(low, -high), dimension < HALF) * vec2(cosine, sine));
    return pinned_number(terms.x + terms.y);
}
