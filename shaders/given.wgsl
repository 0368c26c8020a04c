// Some columns of the row that the host gives each token. One that it gives none keeps its row of `otherwise`.
//
// Threads: x is a column, y a token.
// Constants: WIDTH, STRIDE, FIRST, and HAS_OTHERWISE, without which such a token gets zeros.

@group(1) @binding(0) var<storage, read> otherwise: array<f32>;
@group(1) @binding(1) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= WIDTH {
        return;
    }
    let row = first_y + id.y;
    let given = token_at(row).given;
    var x = 0.0;
    if given > 0u {
        x = float_at(given + FIRST + id.x);
    } else if HAS_OTHERWISE {
        x = otherwise[row * STRIDE + id.x];
    }
    output[row * STRIDE + id.x] = flush_number(x);
}
