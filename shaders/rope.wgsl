// Rotates queries and keys, and writes keys and values into their pages.
//
// Threads: y is a token. Along x come the chunks of every query head, then of every key head, then of every value head.
// Memory: a row of `angles` is the cosines of all pairs and then their sines. Dimension i pairs with i + KEY_WIDTH / 2.
// Constants: INPUT_STRIDE, OUTPUT_STRIDE.

const HALF = KEY_WIDTH / 2u;
const ROTATED_CHUNKS = (QUERY_HEADS + KV_HEADS) * KEY_CHUNKS;

@group(1) @binding(4) var<storage, read> input: array<f32>;
@group(1) @binding(5) var<storage, read> angles: array<f32>;
@group(1) @binding(6) var<storage, read_write> queries: array<f32>;

// `head` is where the head begins in `input`.
fn rotated(head: u32, dimension: u32, position: u32) -> f32 {
    if dimension >= KEY_WIDTH {
        return 0.0;
    }
    let pair = dimension % HALF;
    let low = input[head + pair];
    let high = input[head + HALF + pair];
    let cosine = angles[position * KEY_WIDTH + pair];
    let sine = angles[position * KEY_WIDTH + HALF + pair];
    return select(high * cosine + low * sine, low * cosine - high * sine, dimension < HALF);
}

fn to_chunk(x: array<f32, CHUNK>) -> Chunk {
    return Chunk(vec4(x[0], x[1], x[2], x[3]), vec4(x[4], x[5], x[6], x[7]));
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    let token = token_at(row);
    let slot = token.position % PAGE_TOKENS;
    var numbers: array<f32, CHUNK>;

    if id.x < ROTATED_CHUNKS {
        let head = id.x / KEY_CHUNKS;
        let chunk = id.x % KEY_CHUNKS;
        for (var i = 0u; i < CHUNK; i++) {
            let dimension = chunk * CHUNK + i;
            numbers[i] = rotated(row * INPUT_STRIDE + head * KEY_WIDTH, dimension, token.position);
            if head < QUERY_HEADS && dimension < KEY_WIDTH {
                queries[row * OUTPUT_STRIDE + head * KEY_WIDTH + dimension] = numbers[i];
            }
        }
        if head >= QUERY_HEADS {
            cache_store(place_of(token.page, head - QUERY_HEADS), key_offset(slot, chunk), to_chunk(numbers));
        }
    } else if id.x < ROTATED_CHUNKS + KV_HEADS * VALUE_CHUNKS {
        let head = (id.x - ROTATED_CHUNKS) / VALUE_CHUNKS;
        let chunk = (id.x - ROTATED_CHUNKS) % VALUE_CHUNKS;
        let start = row * INPUT_STRIDE + (QUERY_HEADS + KV_HEADS) * KEY_WIDTH + head * VALUE_WIDTH;
        for (var i = 0u; i < CHUNK; i++) {
            if chunk * CHUNK + i < VALUE_WIDTH {
                numbers[i] = input[start + chunk * CHUNK + i];
            }
        }
        cache_store(place_of(token.page, head), value_offset(slot, chunk), to_chunk(numbers));
    }
}
