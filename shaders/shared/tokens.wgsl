// What the two embedding kernels share.
//
// Memory: a fed token is read from the results of the step before.
// Constants: FED, RESULT_WORDS, LAST_TOKEN, BY_TURN.

@group(1) @binding(1) var<storage, read_write> output: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read> results: array<u32>;

// The column of a row's token in this piece of the table. It is COLUMNS or more if the token is in another piece.
fn column_of(row: u32) -> u32 {
    var token = token_at(row).id;
    if BY_TURN {
        token = min(token_at(row).turn.x, LAST_TOKEN);
    } else if token >= FED {
        // Logits may be wider than the table.
        token = min(results[(token - FED) * RESULT_WORDS + 1u], LAST_TOKEN);
    }
    return token - FIRST_COLUMN;
}
