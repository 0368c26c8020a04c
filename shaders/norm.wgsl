// Root-mean-square normalisation.
//
// Threads: a workgroup is a row, and each thread takes every 64th group of four columns.
// Order: a sum over a row, of which each thread has sixteen lanes.
// Constants: WIDTH, STRIDE, EPSILON.

const THREADS = 64u;
const QUADS = STRIDE / 4u;

@group(1) @binding(0) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(1) var<storage, read> gain: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read_write> output: array<vec4<f32>>;

// Four lanes of the sum.
fn squares(start: u32, first: u32) -> vec4<f32> {
    var sums = vec4(0.0);
    for (var quad = first; quad < QUADS; quad += 4u * THREADS) {
        let x = mask_padding(input[start + quad], 4u * quad, WIDTH);
        sums = pinned(sums + pinned(x * x));
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (first_y + group.y) * QUADS;
    let even = pinned(squares(start, thread) + squares(start, thread + 2u * THREADS));
    let own = even + pinned(squares(start, thread + THREADS) + squares(start, thread + 3u * THREADS));
    for (var lane = 0u; lane < 4u; lane++) {
        lanes[4u * thread + lane] = own[lane];
    }
    let scale = norm_scale(fold_row(thread), WIDTH, EPSILON);
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        output[start + quad] = flush(pinned(input[start + quad] * scale) * gain[quad]);
    }
}
