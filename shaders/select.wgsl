// Copies the rows of the tokens that have draws. If it MERGES, a draw's row is the next few tokens' side by side.
//
// Threads: x is four columns, y a draw.
// Constants: STRIDE, MERGES.

@group(1) @binding(0) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(1) var<storage, read_write> output: array<vec4<f32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    if id.x < STRIDE / 4u {
        output[row * (STRIDE / 4u) + id.x] = input[select(draw_row(row), row, MERGES) * (STRIDE / 4u) + id.x];
    }
}
