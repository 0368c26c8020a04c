// Root-mean-square normalisation of each of the first heads of a row. The columns after them are copied.
//
// Threads: a workgroup is a head's worth of columns of one row, and a thread is a lane of its sum.
// Constants: WIDTH, STRIDE, HEADS, HEAD_WIDTH, EPSILON.

@group(1) @binding(0) var<storage, read> input: array<f32>;
@group(1) @binding(1) var<storage, read> gain: array<f32>;
@group(1) @binding(2) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(HEAD_LANES)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (first_y + group.y) * STRIDE;
    let first = group.x * HEAD_WIDTH + thread;
    let end = min((group.x + 1u) * HEAD_WIDTH, WIDTH);
    if group.x >= HEADS {
        for (var column = first; column < end; column += HEAD_LANES) {
            output[start + column] = input[start + column];
        }
        return;
    }
    var squares = 0.0;
    for (var column = first; column < end; column += HEAD_LANES) {
        squares = plus(squares, times(input[start + column], input[start + column]));
    }
    lanes[thread] = squares;
    let scale = norm_scale(fold_head(), HEAD_WIDTH, EPSILON);
    for (var column = first; column < end; column += HEAD_LANES) {
        output[start + column] = flush_number(times(input[start + column], scale) * gain[column]);
    }
}
