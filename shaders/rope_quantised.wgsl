// RoPE for a quantised cache: queries and keys are also scaled by their gains, and all is rotated in groups.
//
// Threads: y is a token. Along x come the runs of every query head, then of every key head, then of every value head.
// A run is up to four groups, whose scales fill one word.
// Memory: a gain is the byte of its exponent. They are uniforms, as the other bindings take all that WebGPU allows.
// Constants: HAS_GAINS.

const KEY_RUNS = (KEY_CHUNKS + 7u) / 8u;
const VALUE_RUNS = (VALUE_CHUNKS + 7u) / 8u;
const ROTATED_RUNS = (QUERY_HEADS + KEY_HEADS) * KEY_RUNS;
const LARGEST = 15000.0f;

@group(1) @binding(7) var<uniform> gains: array<vec4<u32>, select(1u, (QUERY_HEADS + KV_HEADS) * KEY_WIDTH / 16u, HAS_GAINS)>;

fn rotated_group(row: u32, turn: vec3<u32>, head: u32, group: u32) -> Group {
    let start = row * INPUT_STRIDE + head * KEY_WIDTH;
    var numbers: Group;
    for (var quad = 0u; quad < 4u; quad++) {
        let at = 16u * group + 4u * quad;
        var gain = vec4(1.0);
        if HAS_GAINS {
            gain = bitcast<vec4<f32>>(unpack4xU8(gains[head * KEY_WIDTH / 16u + group][quad]) << vec4(23u));
        }
        numbers[quad] = gain * vec4(
            rotated(start, at, turn), rotated(start, at + 1u, turn),
            rotated(start, at + 2u, turn), rotated(start, at + 3u, turn),
        );
    }
    return numbers;
}

fn value_group(row: u32, head: u32, group: u32) -> Group {
    var numbers: Group;
    for (var quad = 0u; quad < 4u; quad++) {
        let at = row * INPUT_STRIDE + (QUERY_HEADS + KV_HEADS) * KEY_WIDTH + head * VALUE_WIDTH + 16u * group + 4u * quad;
        numbers[quad] = vec4(input[at], input[at + 1u], input[at + 2u], input[at + 3u]);
    }
    return numbers;
}

fn codes_of(x: vec4<f32>, inverse: f32) -> u32 {
    return pack4xU8(min(vec4<u32>(max(pinned(x * inverse) + (KV_ZERO + 0.5), vec4(0.0))), vec4((1u << KV_BITS) - 1u)));
}

// Stores a group's codes, and returns its scale in its place in the word.
fn store_group(place: Place, record: Record, group: u32, x: Group) -> u32 {
    var r = hadamard(Group(
        bound(x[0], -LARGEST, LARGEST), bound(x[1], -LARGEST, LARGEST),
        bound(x[2], -LARGEST, LARGEST), bound(x[3], -LARGEST, LARGEST),
    ));
    let peak = max(max(magnitude_bits(r[0]), magnitude_bits(r[1])), max(magnitude_bits(r[2]), magnitude_bits(r[3])));
    let share = select(1.0f / 127.0f, 0.125f, KV_BITS == 4u);
    let least = max(magnitude_bits(vec4(bitcast<f32>(greatest_of(peak)) * share)), magnitude_bits(vec4(0x1p-14f))).x;
    let scale = min(((least + 0xfffffu) >> 20u) - SCALE_BIAS, NAN_SCALE);
    let inverse = reciprocal(widen_scale(scale));
    for (var half = 0u; half < 2u; half++) {
        let low = codes_of(r[2u * half], inverse);
        let high = codes_of(r[2u * half + 1u], inverse);
        let at = record.codes + (2u * group + half) * CHUNK_WORDS * record.pitch;
        if KV_BITS == 8u {
            cache_store(place, at, low);
            cache_store(place, at + record.pitch, high);
        } else {
            cache_store(place, at, low | (high << 4u));
        }
    }
    return scale << (group % 4u * 8u);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    let token = token_at(row);
    let slot = token.position % PAGE_TOKENS;
    var scales = 0u;

    if id.x < ROTATED_RUNS {
        let head = id.x / KEY_RUNS;
        let run = id.x % KEY_RUNS;
        let place = place_of(token.pages[POOL], head - QUERY_HEADS);
        for (var group = 4u * run; group < min(4u * run + 4u, KEY_WIDTH / 16u); group++) {
            let numbers = rotated_group(row, token.turn, head, group);
            if head >= QUERY_HEADS {
                scales |= store_group(place, key_record(slot), group, numbers);
                continue;
            }
            var mixed = hadamard(numbers);
            for (var i = 0u; i < 16u; i++) {
                queries[row * OUTPUT_STRIDE + head * KEY_WIDTH + 16u * group + i] = mixed[i / 4u][i % 4u];
            }
        }
        if head >= QUERY_HEADS {
            cache_store(place, key_record(slot).scales + run * PAGE_TOKENS, scales);
        }
    } else if id.x < ROTATED_RUNS + VALUE_HEADS * VALUE_RUNS {
        let head = (id.x - ROTATED_RUNS) / VALUE_RUNS;
        let run = (id.x - ROTATED_RUNS) % VALUE_RUNS;
        let place = place_of(token.pages[POOL], head);
        for (var group = 4u * run; group < min(4u * run + 4u, VALUE_WIDTH / 16u); group++) {
            scales |= store_group(place, value_record(slot), group, value_group(row, head, group));
        }
        cache_store(place, value_record(slot).scales + run, scales);
    }
}
