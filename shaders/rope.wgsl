// Rotates queries and keys, and writes keys and values into their pages.
//
// Threads: y is a token. Along x come the chunks of every query head, then of every key head, then of every value head.

const ROTATED_CHUNKS = (QUERY_HEADS + KEY_HEADS) * KEY_CHUNKS;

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
            numbers[i] = rotated(row * INPUT_STRIDE + head * KEY_WIDTH, dimension, token.turn);
            if head < QUERY_HEADS && dimension < KEY_WIDTH {
                queries[row * OUTPUT_STRIDE + head * KEY_WIDTH + dimension] = numbers[i];
            }
        }
        if head >= QUERY_HEADS {
            store_chunk(place_of(token.pages[POOL], head - QUERY_HEADS), key_offset(slot, chunk), to_chunk(numbers));
        }
    } else if id.x < ROTATED_CHUNKS + VALUE_HEADS * VALUE_CHUNKS {
        let head = (id.x - ROTATED_CHUNKS) / VALUE_CHUNKS;
        let chunk = (id.x - ROTATED_CHUNKS) % VALUE_CHUNKS;
        let start = row * INPUT_STRIDE + (QUERY_HEADS + KV_HEADS) * KEY_WIDTH + head * VALUE_WIDTH;
        for (var i = 0u; i < CHUNK; i++) {
            if chunk * CHUNK + i < VALUE_WIDTH {
                numbers[i] = input[start + chunk * CHUNK + i];
            }
        }
        store_chunk(place_of(token.pages[POOL], head), value_offset(slot, chunk), to_chunk(numbers));
    }
}
