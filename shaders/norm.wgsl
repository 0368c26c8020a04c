// Root-mean-square normalisation.
//
// Threads: a workgroup is a row, and each thread takes every 64th group of four columns.
// Order: each thread sums its squares lane by lane, and then every thread adds the 64 sums in order.
// Constants: WIDTH, STRIDE, EPSILON.

const THREADS = 64u;
const QUADS = STRIDE / 4u;

@group(1) @binding(0) var<storage, read> input: array<vec4<f32>>;
@group(1) @binding(1) var<storage, read> gain: array<vec4<f32>>;
@group(1) @binding(2) var<storage, read_write> output: array<vec4<f32>>;

var<workgroup> sums: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (first_y + group.y) * QUADS;
    var squares = vec4(0.0);
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        let x = mask_padding(input[start + quad], 4u * quad, WIDTH);
        squares += x * x;
    }
    sums[thread] = (squares.x + squares.z) + (squares.y + squares.w);
    workgroupBarrier();

    var total = 0.0;
    for (var other = 0u; other < THREADS; other++) {
        total += sums[other];
    }
    let scale = inverseSqrt(total / f32(WIDTH) + EPSILON);
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        output[start + quad] = input[start + quad] * scale * gain[quad];
    }
}
