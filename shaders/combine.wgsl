// The weighted sum of a token's slots.
//
// Threads: x is a column, y a row.
// Order: slots in order from zero, and then the addend.
// Constants: WIDTH, STRIDE, INPUT_STRIDE, ROUTES_STRIDE, SLOTS, ADDS.

@group(1) @binding(0) var<storage, read> input: array<f32>;
@group(1) @binding(1) var<storage, read> routes: array<f32>;
@group(1) @binding(2) var<storage, read> addend: array<f32>;
@group(1) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= WIDTH {
        return;
    }
    let row = first_y + id.y;
    var sum = 0.0;
    for (var slot = 0u; slot < SLOTS; slot++) {
        sum = plus(sum, times(routes[row * ROUTES_STRIDE + SLOTS + slot], input[row * INPUT_STRIDE + slot * WIDTH + id.x]));
    }
    if ADDS {
        sum += addend[row * STRIDE + id.x];
    }
    output[row * STRIDE + id.x] = flush_number(sum);
}
