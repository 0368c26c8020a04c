// The elementwise expressions that fusion found no matrix product for.
//
// Threads: x is a column, y a row. A gate has the same value bound as `a` and as `b`.
// Constants: EXPRESSION, WIDTH, STRIDE, A_WIDTH, A_STRIDE, B_STRIDE.

const ADD = 0u;
const GATE = 1u;
const JOIN = 2u;

@group(1) @binding(0) var<storage, read> a: array<f32>;
@group(1) @binding(1) var<storage, read> b: array<f32>;
@group(1) @binding(2) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= WIDTH {
        return;
    }
    let row = first_y + id.y;
    let at = row * A_STRIDE + id.x;
    if EXPRESSION == GATE {
        output[row * STRIDE + id.x] = silu_gate(a[at], b[at + WIDTH]);
    } else if EXPRESSION == ADD {
        output[row * STRIDE + id.x] = flush_number(a[at] + b[at]);
    } else if id.x < A_WIDTH {
        output[row * STRIDE + id.x] = a[at];
    } else {
        output[row * STRIDE + id.x] = b[row * B_STRIDE + id.x - A_WIDTH];
    }
}
