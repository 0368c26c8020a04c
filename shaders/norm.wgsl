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

fn rsqrt(x: f32) -> f32 {
    var root = bitcast<f32>(0x5f375a86u - (bitcast<u32>(x) >> 1u));
    for (var turn = 0u; turn < 3u; turn++) {
        root = times(root, plus(1.5, -times(times(times(0.5, x), root), root)));
    }
    return root;
}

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
    let scale = rsqrt(plus(times(fold_row(thread), reciprocal(f32(WIDTH))), EPSILON));
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        output[start + quad] = flush(pinned(input[start + quad] * scale) * gain[quad]);
    }
}
