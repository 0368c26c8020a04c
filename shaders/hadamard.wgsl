// Rotates each group of columns, which turns attention's result back after a quantised cache.
//
// Threads: x is a group, y a row.
// Constants: WIDTH.

@group(1) @binding(0) var<storage, read> input: array<Group>;
@group(1) @binding(1) var<storage, read_write> output: array<Group>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < WIDTH / 16u {
        let at = (first_y + id.y) * (WIDTH / 16u) + id.x;
        let x = hadamard(input[at]);
        output[at] = Group(flush(x[0]), flush(x[1]), flush(x[2]), flush(x[3]));
    }
}
