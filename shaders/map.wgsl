// The elementwise expressions that fusion found no matrix product for.
//
// Threads: x is a column, y a row. An expression of one value has it bound as both `a` and `b`.
// Constants: EXPRESSION, WIDTH, STRIDE, A_WIDTH, A_STRIDE, B_STRIDE, A_START, B_START, SHARED_GATE, PARTS, NUMBER.

const ADD = 0u;
const GATE = 1u;
const JOIN = 2u;
const SCALE = 3u;
const SOFT_CAP = 4u;

@group(1) @binding(0) var<storage, read> a: array<f32>;
@group(1) @binding(1) var<storage, read> b: array<f32>;
@group(1) @binding(2) var<storage, read_write> output: array<f32>;

fn evaluate(a_start: u32, b_start: u32, column: u32) -> f32 {
    if EXPRESSION == ADD {
        return flush_number(a[a_start + column] + b[b_start + column]);
    }
    if EXPRESSION == GATE {
        return gated(a[a_start + select(column, 0u, SHARED_GATE)], b[b_start + column]);
    }
    if EXPRESSION == SCALE {
        return flush_number(a[a_start + column] * NUMBER);
    }
    if EXPRESSION == SOFT_CAP {
        let e = exponential(times(a[a_start + column], times(-2.0, reciprocal(NUMBER))));
        return flush_number(times(plus(1.0, -e), reciprocal(plus(1.0, e))) * NUMBER);
    }
    let part = column / (WIDTH / PARTS);
    if column % (WIDTH / PARTS) < A_WIDTH / PARTS {
        return a[a_start + part * (A_WIDTH / PARTS) + column % (WIDTH / PARTS)];
    }
    return b[b_start + column - (part + 1u) * (A_WIDTH / PARTS)];
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < WIDTH {
        let row = first_y + id.y;
        output[row * STRIDE + id.x] = evaluate(row * A_STRIDE + A_START, row * B_STRIDE + B_START, id.x);
    }
}
