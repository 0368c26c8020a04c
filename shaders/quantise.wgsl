// Quantises the input of a product with quantised weights, as `lockstep_core::quant::Operands` does.
//
// Threads: x is a block of 32 numbers, y a row.
// Memory: a block becomes three elements: its eight quads, and then its scale and the sums of its halves.
// Constants: BLOCKS.

@group(1) @binding(0) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(1) var<storage, read_write> operands: array<vec4<u32>>;

// Ties go to even. `round` should do the same, but lavapipe's does not when its vectors are wider than the CPU's.
fn nearest(x: vec4<f32>) -> vec4<i32> {
    return bitcast<vec4<i32>>(pinned(x + 12582912.0)) - 0x4b400000;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= BLOCKS {
        return;
    }
    let block = (first_y + id.y) * BLOCKS + id.x;
    var peak = magnitude_bits(vec4(1e-18));
    for (var quad = 0u; quad < 8u; quad++) {
        let x = input[8u * block + quad];
        peak = max(peak, max(magnitude_bits(x), magnitude_bits(x + x.yxwz)));
    }
    let scale = pinned_number(bitcast<f32>(greatest_of(peak)) * (1.0f / 127.0f));
    let inverse = reciprocal(scale);

    var sums = vec2(0i);
    for (var half = 0u; half < 2u; half++) {
        var quads: vec4<u32>;
        for (var quad = 0u; quad < 4u; quad++) {
            let levels = nearest(pinned(input[8u * block + 4u * half + quad] * inverse));
            quads[quad] = pack4xI8(levels);
            sums[half] += levels.x + levels.y + levels.z + levels.w;
        }
        operands[3u * block + half] = quads;
    }
    operands[3u * block + 2u] = vec4(bitcast<u32>(scale), bitcast<vec2<u32>>(sums), 0u);
}
