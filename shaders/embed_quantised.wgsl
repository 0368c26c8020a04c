// Each token's row of a quantised embedding table.
//
// Threads: x is a chunk of the row, y a token. A token that belongs to another piece of the table is left alone.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    let column = column_of(row);
    if id.x >= 4u * BLOCKS || column >= COLUMNS {
        return;
    }
    let start = pair_start(column / PANEL, column % PAIRS);
    let side = column % PANEL / PAIRS;
    let scales = load_scales(start, id.x / 4u);
    let late = id.x % 4u >= 2u;
    let factor = pinned_pair(scales.factor * vec2<f32>(select(scales.steps[0], scales.steps[1], late)))[side];
    let offset = pinned_pair(scales.min_factor * vec2<f32>(select(scales.mins[0], scales.mins[1], late)))[side];
    for (var half = 0u; half < 2u; half++) {
        let levels = load_quad(start, id.x / 4u, id.x % 4u * 2u + half)[side];
        let scaled = pinned(factor * vec4<f32>(unpack4xI8(levels)));
        output[2u * (row * 4u * BLOCKS + id.x) + half] = select(scaled, scaled + offset, HAS_MINS == 1u);
    }
}
