// Merges the splits that `attention.wgsl` left.
//
// Threads: x is a column of the output, y a token.
// Order: splits in order, each weighted by how its maximum compares with the greatest, and then the sink.
// Constants: QUERY_HEADS, VALUE_WIDTH, OUTPUT_STRIDE, HAS_SINKS.

const PARTIAL_LENGTH = 2u + (VALUE_WIDTH + CHUNK - 1u) / CHUNK * CHUNK;

@group(1) @binding(0) var<storage, read> partials: array<f32>;
@group(1) @binding(1) var<storage, read> sinks: array<f32>;
@group(1) @binding(2) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= QUERY_HEADS * VALUE_WIDTH {
        return;
    }
    let row = first_y + id.y;
    let start = (row * QUERY_HEADS + id.x / VALUE_WIDTH) * SPLITS * PARTIAL_LENGTH;
    let token = token_at(row);
    let seen = sight_of(token.position, token.source, token.span_end);
    let splits = min((seen.y + BLOCK - 1u) / BLOCK, SPLITS);

    var sink = LOWEST;
    if HAS_SINKS {
        sink = sinks[id.x / VALUE_WIDTH];
    }
    var highest = sink;
    for (var split = 0u; split < splits; split++) {
        if split_start(split, seen.x) < seen.y {
            highest = max(highest, partials[start + split * PARTIAL_LENGTH]);
        }
    }
    var total = 0.0;
    var sum = 0.0;
    for (var split = 0u; split < splits; split++) {
        if split_start(split, seen.x) < seen.y {
            let at = start + split * PARTIAL_LENGTH;
            let weight = exponential(partials[at] - highest);
            total = plus(total, times(weight, partials[at + 1u]));
            sum = plus(sum, flush_number(weight * partials[at + 2u + id.x % VALUE_WIDTH]));
        }
    }
    if HAS_SINKS {
        total = plus(total, exponential(sink - highest));
    }
    output[row * OUTPUT_STRIDE + id.x] = flush_number(sum * reciprocal(total));
}
