// Each token's row of the embedding table, read from the same panels that a tied head multiplies by.
//
// Threads: x is a chunk of the row, y a token. A token that belongs to another piece of the table is left alone.
// Memory: a fed token is read from the results of the step before.
// Constants: FED, RESULT_WORDS, LAST_TOKEN.

@group(1) @binding(1) var<storage, read_write> output: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read> results: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    var token = token_at(row).id;
    if token >= FED {
        // Logits may be wider than the table.
        token = min(results[(token - FED) * RESULT_WORDS + 1u], LAST_TOKEN);
    }
    if id.x < CHUNKS && token >= FIRST_COLUMN && token < FIRST_COLUMN + COLUMNS {
        let chunk = load_weights(token - FIRST_COLUMN, id.x);
        output[2u * (row * CHUNKS + id.x)] = chunk.low;
        output[2u * (row * CHUNKS + id.x) + 1u] = chunk.high;
    }
}
