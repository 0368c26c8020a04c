// What the two kernels for weights in floats share. Both sum in this order, and so give the same bits: each segment's
// terms in order from zero, then the segments in order, then the bias.

const SEGMENT_CHUNKS = (CHUNKS + SEGMENTS - 1u) / SEGMENTS;

@group(1) @binding(1) var<storage, read> input: array<vec4<f32>>;

fn load_operands(row: u32, chunk: u32) -> Chunk {
    let at = 2u * (row * CHUNKS + chunk);
    let operands = Chunk(round_operands(input[at]), round_operands(input[at + 1u]));
    if DEPTH % CHUNK == 0u {
        return operands;
    }
    let first = chunk * CHUNK;
    return Chunk(mask_padding(operands.low, first, DEPTH), mask_padding(operands.high, first + 4u, DEPTH));
}
