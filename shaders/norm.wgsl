// Root-mean-square normalisation. If it SHIFTS, a row first loses its mean, and `shift` is added last.
//
// Threads: a workgroup is a row, and each thread takes every 64th group of four columns.
// Order: a sum over a row, of which each thread has sixteen lanes.
// Constants: WIDTH, STRIDE, EPSILON, SHIFTS.

const THREADS = 64u;
const QUADS = STRIDE / 4u;

@group(1) @binding(0) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(1) var<storage, read> gain: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read_write> output: array<vec4<f32>>;
@group(1) @binding(3) var<storage, read> shift: array<vec4<f32>>;

fn centred(at: u32, mean: f32) -> vec4<f32> {
    if SHIFTS {
        return pinned(input[at] - mean);
    }
    return input[at];
}

// Four lanes of the sum.
fn terms(start: u32, first: u32, mean: f32, are_squared: bool) -> vec4<f32> {
    var sums = vec4(0.0);
    for (var quad = first; quad < QUADS; quad += 4u * THREADS) {
        let x = mask_padding(centred(start + quad, mean), 4u * quad, WIDTH);
        sums = pinned(sums + select(x, pinned(x * x), are_squared));
    }
    return sums;
}

fn row_sum(start: u32, thread: u32, mean: f32, are_squared: bool) -> f32 {
    let even = terms(start, thread, mean, are_squared) + terms(start, thread + 2u * THREADS, mean, are_squared);
    let odd = terms(start, thread + THREADS, mean, are_squared) + terms(start, thread + 3u * THREADS, mean, are_squared);
    let own = pinned(even) + pinned(odd);
    for (var lane = 0u; lane < 4u; lane++) {
        lanes[4u * thread + lane] = own[lane];
    }
    return fold_row(thread);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (first_y + group.y) * QUADS;
    var mean = 0.0;
    if SHIFTS {
        mean = times(row_sum(start, thread, 0.0, false), reciprocal(f32(WIDTH)));
    }
    let scale = norm_scale(row_sum(start, thread, mean, true), WIDTH, EPSILON);
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        var x = pinned(centred(start + quad, mean) * scale) * gain[quad];
        if SHIFTS {
            x = pinned(x) + shift[quad];
        }
        output[start + quad] = flush(x);
    }
}
