// The matrix product for many rows, where the arithmetic is the cost.
//
// Threads: a workgroup of 16 × 8 makes a tile of 64 columns by 64 rows. A thread keeps 8 consecutive rows by 4
// columns in registers; its columns are 16 apart, so it holds both halves of each gate.
// Memory: 16 terms of the tile's rows and columns are staged at a time, as [quad of terms][row or column]. Each
// thread fetches one chunk of each, and reads 12 quads for every 128 multiply-adds.

const SIDE = 64u;
const THREAD_ROWS = 8u;

var<workgroup> operands: array<vec4<f32>, 4u * SIDE>;
var<workgroup> weights: array<vec4<f32>, 4u * SIDE>;

var<private> sums: array<vec4<f32>, THREAD_ROWS>;

fn add_quad(quad: u32, thread: vec2<u32>) {
    let at = quad * SIDE + thread.x;
    let w = transpose(mat4x4(weights[at], weights[at + 16u], weights[at + 32u], weights[at + 48u]));
    for (var row = 0u; row < THREAD_ROWS; row++) {
        let x = operands[quad * SIDE + thread.y * THREAD_ROWS + row];
        sums[row] = fma(x.wwww, w[3], fma(x.zzzz, w[2], fma(x.yyyy, w[1], fma(x.xxxx, w[0], sums[row]))));
    }
}

@compute @workgroup_size(16, 8)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_id) thread: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
) {
    let first_column = group.x * SIDE;
    let first_row = (first_y + group.y) * SIDE;
    let rows = row_count();
    // What this thread stages: which row and column of the tile, and which of the two chunks.
    let line = index % SIDE;
    let half = index / SIDE;
    let stage = 2u * half * SIDE + line;
    let busy = first_row + thread.y * THREAD_ROWS < rows;

    var totals: array<vec4<f32>, THREAD_ROWS>;
    for (var start = 0u; start < CHUNKS; start += SEGMENT_CHUNKS) {
        let end = min(start + SEGMENT_CHUNKS, CHUNKS);
        for (var chunk = start; chunk < end; chunk += 2u) {
            if chunk + half < end {
                let x = load_operands(min(first_row + line, rows - 1u), chunk + half);
                let w = load_weights(first_column + line, chunk + half);
                operands[stage] = x.low;
                operands[stage + SIDE] = x.high;
                weights[stage] = w.low;
                weights[stage + SIDE] = w.high;
            }
            workgroupBarrier();
            if busy {
                for (var quad = 0u; quad < 2u * min(end - chunk, 2u); quad++) {
                    add_quad(quad, thread.xy);
                }
            }
            workgroupBarrier();
        }
        for (var row = 0u; row < THREAD_ROWS; row++) {
            totals[row] += sums[row];
            sums[row] = vec4(0.0);
        }
    }

    for (var row = 0u; row < THREAD_ROWS; row++) {
        let output_row = first_row + thread.y * THREAD_ROWS + row;
        if output_row < rows {
            finish(output_row, first_column + thread.x, totals[row].xy);
            finish(output_row, first_column + PANEL + thread.x, totals[row].zw);
        }
    }
}
