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

@group(1) @binding(0) var<storage, read> panels: array<vec4<u32>>;

// `column` counts from the start of the piece.
fn load_weights(column: u32, chunk: u32) -> Chunk {
    let row = column / PANEL * CHUNKS + chunk;
    if FORMAT == F32 {
        let at = 2u * row * PANEL + column % PANEL;
        return Chunk(bitcast<vec4<f32>>(panels[at]), bitcast<vec4<f32>>(panels[at + PANEL]));
    }
    let words = panels[row * PANEL + column % PANEL];
    if FORMAT == F16 {
        return unpack_halves(words);
    }
    let even = bitcast<vec4<f32>>(words << vec4(16u));
    let odd = bitcast<vec4<f32>>(words & vec4(0xffff0000u));
    return Chunk(vec4(even.x, odd.x, even.y, odd.y), vec4(even.z, odd.z, even.w, odd.w));
}
