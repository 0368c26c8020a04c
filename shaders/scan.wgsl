// The gated delta rule, a token at a time, with the state in registers from one end of a span to the other.
//
// Threads: x is 32 columns of one head's state, and y a tile, of which only a span's first does anything. A thread has
// four columns of one segment of the key. A state's products with one token's query and with the next one's key are
// folded together, so a token costs one barrier.
// Memory: a state is [head][32 columns][row of a segment][thread]. A head's rate and bias are a uniform, as the other
// bindings take all that WebGPU allows.
// Order: each segment's terms in order from zero, and then the segments are folded.
// Constants: KEY_HEADS, VALUE_HEADS, KEY_WIDTH, VALUE_WIDTH, IN_TURN, INPUT_STRIDE, GATES_STRIDE, GATES_START, STRIDE.

alias Element = vec4<f32>;

const ELEMENT_BYTES = 16u;
const QUADS = 8u;
const THREADS = QUADS * SEGMENTS;
const LENGTH = KEY_WIDTH / SEGMENTS;
const HEAD_BLOCKS = (VALUE_WIDTH + 4u * QUADS - 1u) / (4u * QUADS);

@group(1) @binding(4) var<storage, read> input: array<f32>;
@group(1) @binding(5) var<storage, read> gates: array<f32>;
@group(1) @binding(6) var<storage, read_write> output: array<f32>;
@group(1) @binding(7) var<uniform> decays: array<vec4<f32>, VALUE_HEADS>;

// [even or odd token][key's product or query's][thread]
var<workgroup> parts: array<vec4<f32>, 4u * THREADS>;

fn fold_segments(at: u32) -> vec4<f32> {
    let even = pinned(pinned(parts[at] + parts[at + 4u * QUADS]) + pinned(parts[at + 2u * QUADS] + parts[at + 6u * QUADS]));
    let odd = pinned(pinned(parts[at + QUADS] + parts[at + 5u * QUADS]) + pinned(parts[at + 3u * QUADS] + parts[at + 7u * QUADS]));
    return pinned(even + odd);
}

fn decay_of(gate: f32, head: u32) -> f32 {
    let x = plus(gate, decays[head].y);
    let softplus = plus(pinned_number(select(x, 0.0, x < 0.0)), logarithm(plus(1.0, exponential(-abs(x)))));
    return flush_number(exponential(times(decays[head].x, softplus)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_at(first_y + group.y);
    if tile.position != tile.span_start {
        return;
    }
    let head = group.x / HEAD_BLOCKS;
    let column = 4u * (group.x % HEAD_BLOCKS * QUADS + thread % QUADS);
    let query = select(head / (VALUE_HEADS / KEY_HEADS), head % KEY_HEADS, IN_TURN) * KEY_WIDTH + thread / QUADS * LENGTH;
    let key = query + KEY_HEADS * KEY_WIDTH;
    let value = 2u * KEY_HEADS * KEY_WIDTH + head * VALUE_WIDTH;
    let own = group.x * LENGTH * THREADS + thread;
    let end = tile.row + tile.span_end - tile.span_start;

    var state = array<vec4<f32>, LENGTH>();
    var recalled = vec4(0.0);
    if tile.position > 0u {
        let place = place_in(page_at(tile, tile.position - 1u), own);
        for (var i = 0u; i < LENGTH; i++) {
            state[i] = cache_load(place, i * THREADS);
            recalled = pinned(recalled + pinned(state[i] * input[tile.row * INPUT_STRIDE + key + i]));
        }
    }
    parts[tile.row % 2u * 2u * THREADS + thread] = recalled;
    workgroupBarrier();

    for (var row = tile.row; row < end; row++) {
        let start = row * INPUT_STRIDE;
        let next = min(row + 1u, end - 1u) * INPUT_STRIDE;
        let strength = flush_number(sigmoid(gates[row * GATES_STRIDE + GATES_START + head]));
        let decay = decay_of(gates[row * GATES_STRIDE + GATES_START + VALUE_HEADS + head], head);
        let at = start + value + min(column + vec4(0u, 1u, 2u, 3u), vec4(VALUE_WIDTH - 1u));
        let values = vec4(input[at.x], input[at.y], input[at.z], input[at.w]);
        let known = pinned(fold_segments(row % 2u * 2u * THREADS + thread % QUADS) * decay);
        let change = flush(pinned(values - known) * strength);

        var answer = vec4(0.0);
        recalled = vec4(0.0);
        for (var i = 0u; i < LENGTH; i++) {
            state[i] = flush(pinned(state[i] * decay) + pinned(input[start + key + i] * change));
            answer = pinned(answer + pinned(state[i] * input[start + query + i]));
            recalled = pinned(recalled + pinned(state[i] * input[next + key + i]));
        }
        if row + 1u == tile.row + tile.known_end - tile.span_start {
            let place = place_in(page_at(tile, tile.known_end - 1u), own);
            for (var i = 0u; i < LENGTH; i++) {
                cache_store(place, i * THREADS, state[i]);
            }
        }
        let shared_at = (row + 1u) % 2u * 2u * THREADS + thread;
        parts[shared_at] = recalled;
        parts[shared_at + THREADS] = answer;
        workgroupBarrier();
        if thread < QUADS {
            let answers = flush(fold_segments(shared_at + THREADS));
            for (var i = 0u; i < 4u; i++) {
                if column + i < VALUE_WIDTH {
                    output[row * STRIDE + head * VALUE_WIDTH + column + i] = answers[i];
                }
            }
        }
    }
}
