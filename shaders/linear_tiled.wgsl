// The matrix product for many rows, where the arithmetic is the cost.
//
// Threads: a workgroup of 8 × 16 makes a tile of 64 columns by 64 rows. A thread keeps 4 consecutive rows by 8
// columns in registers. Its columns are 8 apart, four in each panel, so it holds both halves of each gate.
// Memory: two chunks of the tile's rows and columns are staged at a time, and each thread fetches one of each. Weights
// stay packed there, so a thread reads 16 elements for every 256 multiply-adds.

const SIDE = 64u;
const THREAD_ROWS = 4u;

// [chunk][half of it][row] and [chunk][load][column].
var<workgroup> operands: array<vec4<f32>, 2u * 2u * SIDE>;
var<workgroup> weights: array<vec4<u32>, 2u * LOADS * SIDE>;

// One thread's sums in one panel: a vector of four columns for each row.
alias Sums = array<vec4<f32>, THREAD_ROWS>;

fn staged_weights(at: u32) -> Chunk {
    return unpack_weights(weights[at], weights[at + (LOADS - 1u) * SIDE]);
}

fn add_terms(sum: vec4<f32>, x: vec4<f32>, w: mat4x4<f32>) -> vec4<f32> {
    let two = add_product(add_product(sum, x.xxxx, w[0]), x.yyyy, w[1]);
    return add_product(add_product(two, x.zzzz, w[2]), x.wwww, w[3]);
}

fn add_chunk(before: Sums, x: array<Chunk, THREAD_ROWS>, at: u32) -> Sums {
    let w = array(staged_weights(at), staged_weights(at + 8u), staged_weights(at + 16u), staged_weights(at + 24u));
    let low = transpose(mat4x4(w[0].low, w[1].low, w[2].low, w[3].low));
    let high = transpose(mat4x4(w[0].high, w[1].high, w[2].high, w[3].high));
    return Sums(
        add_terms(add_terms(before[0], x[0].low, low), x[0].high, high),
        add_terms(add_terms(before[1], x[1].low, low), x[1].high, high),
        add_terms(add_terms(before[2], x[2].low, low), x[2].high, high),
        add_terms(add_terms(before[3], x[3].low, low), x[3].high, high),
    );
}

fn staged_operands(at: u32) -> Chunk {
    return Chunk(operands[at], operands[at + SIDE]);
}

fn add_sums(a: Sums, b: Sums) -> Sums {
    return Sums(pinned(a[0] + b[0]), pinned(a[1] + b[1]), pinned(a[2] + b[2]), pinned(a[3] + b[3]));
}

@compute @workgroup_size(8, 16)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(local_invocation_id) thread: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
) {
    let bin = bin_at(first_y + group.y, SIDE);
    let first_column = piece_column(bin, group.x * SIDE);
    if first_column >= COLUMNS {
        return;
    }
    let own_row = thread.y * THREAD_ROWS;
    // What this thread stages: which row and column of the tile, and which of the two chunks.
    let line = index % SIDE;
    let slot = index / SIDE;
    let staged_row = input_row(bin, line);

    var totals: array<Sums, 2>;
    for (var start = 0u; start < CHUNKS; start += SEGMENT_CHUNKS) {
        let end = min(start + SEGMENT_CHUNKS, CHUNKS);
        var left = Sums();
        var right = Sums();
        for (var chunk = start; chunk < end; chunk += 2u) {
            if chunk + slot < end {
                let x = load_operands(staged_row, chunk + slot);
                operands[2u * slot * SIDE + line] = x.low;
                operands[(2u * slot + 1u) * SIDE + line] = x.high;
                for (var load = 0u; load < LOADS; load++) {
                    weights[(slot * LOADS + load) * SIDE + line] = load_words(first_column + line, chunk + slot, load);
                }
            }
            workgroupBarrier();
            if own_row < bin.count {
                for (var staged = 0u; staged < min(end - chunk, 2u); staged++) {
                    let at = 2u * staged * SIDE + thread.y * THREAD_ROWS;
                    let x = array(
                        staged_operands(at), staged_operands(at + 1u),
                        staged_operands(at + 2u), staged_operands(at + 3u),
                    );
                    left = add_chunk(left, x, staged * LOADS * SIDE + thread.x);
                    right = add_chunk(right, x, staged * LOADS * SIDE + PANEL + thread.x);
                }
            }
            workgroupBarrier();
        }
        totals = array(add_sums(totals[0], left), add_sums(totals[1], right));
    }

    for (var row = 0u; row < THREAD_ROWS; row++) {
        for (var panel = 0u; panel < 2u; panel++) {
            if own_row + row < bin.count {
                let column = first_column + panel * PANEL + thread.x;
                finish(output_row(bin, own_row + row), column, totals[panel][row].xz);
                finish(output_row(bin, own_row + row), column + 8u, totals[panel][row].yw);
            }
        }
    }
}
