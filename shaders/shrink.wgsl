// Takes rows down through their adapters.
//
// Threads: x is four of the numbers to make, and y a run of rows. Each number has 16 threads, of four lanes each.
// Order: term i goes to lane i % 64, and then the lanes are folded.
// Constants: DEPTH, STRIDE.

const QUADS = (DEPTH + CHUNK - 1u) / CHUNK * (CHUNK / 4u);

@group(1) @binding(1) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read_write> output: array<f32>;

// [row][thread]
var<workgroup> lanes: array<vec4<f32>, RUN * 64u>;

fn fold_quarters(at: u32) -> vec4<f32> {
    return pinned(pinned(lanes[at] + lanes[at + 8u]) + pinned(lanes[at + 4u] + lanes[at + 12u]));
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = first_y + group.y;
    let count = run_length(row);
    if count == 0u {
        return;
    }
    let column = 4u * group.x + thread / 16u;
    let delta = delta_of(adapter_of(row), min(column / RANK, PARTS - 1u));
    let start = delta.down + column % RANK * row_words(DEPTH);

    var sums = array<vec4<f32>, RUN>();
    for (var quad = thread % 16u; quad < select(0u, QUADS, column % RANK < delta.rank); quad += 16u) {
        let weights = vec4(widen_pair(adapters[start + 2u * quad]), widen_pair(adapters[start + 2u * quad + 1u]));
        for (var i = 0u; i < RUN; i++) {
            let x = mask_padding(round_operands(input[(row + min(i, count - 1u)) * QUADS + quad]), 4u * quad, DEPTH);
            sums[i] = add_product(sums[i], x, weights);
        }
    }
    for (var i = 0u; i < RUN; i++) {
        lanes[i * 64u + thread] = sums[i];
    }
    workgroupBarrier();

    // From here the first threads of each number are its rows.
    if thread % 16u < count && column < PARTS * RANK {
        let at = thread % 16u * 64u + thread / 16u * 16u;
        let sum = fold_sixteen(fold_quarters(at), fold_quarters(at + 1u), fold_quarters(at + 2u), fold_quarters(at + 3u));
        output[(row + thread % 16u) * STRIDE + column] = flush_number(sum);
    }
}
