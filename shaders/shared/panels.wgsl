// One piece of a packed matrix. A matrix too large for one binding is cut between panels.
//
// Memory: [panel][chunk][column], where a panel is 32 columns and an element is 16 bytes: the eight consecutive
// terms of one column. So 32 neighbouring threads read 512 consecutive bytes. An f32 chunk is two such rows.
//
// Constants: FORMAT, DEPTH, FIRST_COLUMN, COLUMNS (in this piece).

const F32 = 0u;
const F16 = 1u;
const BF16 = 2u;

const PANEL = 32u;
const CHUNKS = (DEPTH + CHUNK - 1u) / CHUNK;
const LOADS = select(1u, 2u, FORMAT == F32);

@group(1) @binding(0) var<storage, read> panels: array<vec4<u32>>;

// `column` counts from the start of the piece, and `load` is below LOADS.
fn load_words(column: u32, chunk: u32, load: u32) -> vec4<u32> {
    return panels[((column / PANEL * CHUNKS + chunk) * LOADS + load) * PANEL + column % PANEL];
}

// Takes a chunk's first and last loads, which are the same one unless it is f32.
fn unpack_weights(first: vec4<u32>, last: vec4<u32>) -> Chunk {
    if FORMAT == F32 {
        return Chunk(bitcast<vec4<f32>>(first), bitcast<vec4<f32>>(last));
    }
    if FORMAT == F16 {
        return unpack_halves(first);
    }
    let even = bitcast<vec4<f32>>(first << vec4(16u));
    let odd = bitcast<vec4<f32>>(first & vec4(0xffff0000u));
    return Chunk(vec4(even.x, odd.x, even.y, odd.y), vec4(even.z, odd.z, even.w, odd.w));
}

fn load_weights(column: u32, chunk: u32) -> Chunk {
    return unpack_weights(load_words(column, chunk, 0u), load_words(column, chunk, LOADS - 1u));
}
