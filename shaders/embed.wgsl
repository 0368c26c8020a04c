// Each token's row of the embedding table, read from the same panels that a tied head multiplies by.
//
// Threads: x is a chunk of the row, y a token. A token that belongs to another piece of the table is left alone.

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    let column = column_of(row);
    if id.x < CHUNKS && column < COLUMNS {
        let chunk = load_weights(column, id.x);
        output[2u * (row * CHUNKS + id.x)] = chunk.low;
        output[2u * (row * CHUNKS + id.x) + 1u] = chunk.high;
    }
}
