// The matrix product for a few rows, where reading the weights is the whole cost.
//
// Threads: a workgroup is one panel against ROWS rows, and a thread is one segment of one column. It loads 16 bytes
// of weights at a time, beside its 31 neighbours'. A 4,096-square matrix takes 32,768 threads.
// Constants: ROWS, at most SEGMENTS.

var<workgroup> partial: array<f32, ROWS * SEGMENTS * PANEL>;

fn add_terms(sum: f32, x: vec4<f32>, w: vec4<f32>) -> f32 {
    let two = add_product(add_product(vec4(sum), x.xxxx, w.xxxx), x.yyyy, w.yyyy);
    return add_product(add_product(two, x.zzzz, w.zzzz), x.wwww, w.wwww).x;
}

@compute @workgroup_size(PANEL, SEGMENTS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) thread: vec3<u32>) {
    let bin = bin_at(first_y + group.y, ROWS);
    let first_column = piece_column(bin, group.x * PANEL);
    if first_column >= COLUMNS {
        return;
    }
    let column = first_column + thread.x;

    var sums: array<f32, ROWS>;
    let end = min((thread.y + 1u) * SEGMENT_CHUNKS, CHUNKS);
    for (var chunk = thread.y * SEGMENT_CHUNKS; chunk < end; chunk++) {
        let w = load_weights(column, chunk);
        for (var row = 0u; row < ROWS; row++) {
            let x = load_operands(input_row(bin, row), chunk);
            sums[row] = add_terms(add_terms(sums[row], x.low, w.low), x.high, w.high);
        }
    }
    for (var row = 0u; row < ROWS; row++) {
        partial[(row * SEGMENTS + thread.y) * PANEL + thread.x] = sums[row];
    }
    workgroupBarrier();

    // From here y is a row, and x a pair of columns.
    if thread.y < bin.count && thread.x < PANEL / 2u {
        var total = vec2(0.0);
        for (var segment = 0u; segment < SEGMENTS; segment++) {
            let at = (thread.y * SEGMENTS + segment) * PANEL + thread.x;
            total = pinned_pair(total + vec2(partial[at], partial[at + PANEL / 2u]));
        }
        finish(output_row(bin, thread.y), column, total);
    }
}
