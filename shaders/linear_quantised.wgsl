// The matrix product with quantised weights, on packed integer dot products.
//
// Threads: a thread unpacks a block of a pair of columns into registers, and runs ROWS rows over it. With few rows
// (SPLIT), a workgroup is one panel, and y is a segment of the depth. With many, it is a tile of 64 columns by 64 rows,
// and y is a run of rows over the whole depth. Neighbouring threads read neighbouring weights and the same operands.
// Order: each block's integer sums are exact. Each segment adds its scaled blocks in order from zero, then the segments
// are added in order, then the bias.
// Constants: SPLIT, ROWS.

const ACROSS = select(2u * PAIRS, PAIRS, SPLIT);
const DOWN = select(4u, SEGMENTS, SPLIT);
const SEGMENT_BLOCKS = (BLOCKS + SPAN_BLOCKS * SEGMENTS - 1u) / (SPAN_BLOCKS * SEGMENTS) * SPAN_BLOCKS;

@group(1) @binding(1) var<storage, read> operands: array<vec4<u32>>;

var<workgroup> partial: array<vec2<f32>, select(1u, ROWS * SEGMENTS * PAIRS, SPLIT)>;

alias Sums = array<vec2<f32>, ROWS>;
alias Half = array<vec2<u32>, 4>;

fn load_half(start: u32, block: u32, quad: u32) -> Half {
    return Half(
        load_quad(start, block, quad), load_quad(start, block, quad + 1u),
        load_quad(start, block, quad + 2u), load_quad(start, block, quad + 3u),
    );
}

fn dot_quad(weights: vec2<u32>, quad: u32) -> vec2<i32> {
    return vec2(dot4I8Packed(weights.x, quad), dot4I8Packed(weights.y, quad));
}

fn dot_half(weights: Half, x: vec4<u32>) -> vec2<i32> {
    return dot_quad(weights[0], x.x) + dot_quad(weights[1], x.y) + dot_quad(weights[2], x.z) + dot_quad(weights[3], x.w);
}

fn sum_segment(start: u32, segment: u32, bin: Bin, first_row: u32) -> Sums {
    var sums = Sums();
    for (var block = segment * SEGMENT_BLOCKS; block < min((segment + 1u) * SEGMENT_BLOCKS, BLOCKS); block++) {
        let early = load_half(start, block, 0u);
        let late = load_half(start, block, 4u);
        let scales = load_scales(start, block);
        for (var row = 0u; row < ROWS; row++) {
            let at = 3u * (input_row(bin, first_row + row) * BLOCKS + block);
            let rest = operands[at + 2u];
            let levels = scales.steps[0] * dot_half(early, operands[at]) + scales.steps[1] * dot_half(late, operands[at + 1u]);
            var term = pinned_pair(vec2<f32>(levels) * scales.factor);
            if HAS_MINS == 1u {
                let mins = scales.mins[0] * bitcast<i32>(rest.y) + scales.mins[1] * bitcast<i32>(rest.z);
                term = pinned_pair(term + pinned_pair(vec2<f32>(mins) * scales.min_factor));
            }
            sums[row] = pinned_pair(sums[row] + pinned_pair(term * bitcast<f32>(rest.x)));
        }
    }
    return sums;
}

@compute @workgroup_size(ACROSS, DOWN)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_id) thread: vec3<u32>) {
    let bin = bin_at(first_y + group.y, select(DOWN * ROWS, ROWS, SPLIT));
    let first_column = piece_column(bin, 2u * ACROSS * group.x);
    if first_column >= COLUMNS {
        return;
    }
    let panel = first_column / PANEL + thread.x / PAIRS;
    let start = pair_start(panel, thread.x % PAIRS);
    let column = panel * PANEL + thread.x % PAIRS;

    if SPLIT {
        var sums = sum_segment(start, thread.y, bin, 0u);
        for (var row = 0u; row < ROWS; row++) {
            partial[(row * SEGMENTS + thread.y) * PAIRS + thread.x] = sums[row];
        }
        workgroupBarrier();
        // From here y is a row.
        if thread.y < bin.count {
            var total = vec2(0.0);
            for (var segment = 0u; segment < SEGMENTS; segment++) {
                total = pinned_pair(total + partial[(thread.y * SEGMENTS + segment) * PAIRS + thread.x]);
            }
            finish(output_row(bin, thread.y), column, total);
        }
        return;
    }

    let first_row = thread.y * ROWS;
    var totals = Sums();
    for (var segment = 0u; segment * SEGMENT_BLOCKS < BLOCKS && first_row < bin.count; segment++) {
        var sums = sum_segment(start, segment, bin, first_row);
        for (var row = 0u; row < ROWS; row++) {
            totals[row] = pinned_pair(totals[row] + sums[row]);
        }
    }
    for (var row = 0u; row < ROWS; row++) {
        if first_row + row < bin.count {
            finish(output_row(bin, first_row + row), column, totals[row]);
        }
    }
}
