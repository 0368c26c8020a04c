// A head's page, quantised. `lockstep_core::kv` has the arithmetic.
//
// Memory: a key or a value is a record of words: its chunks' codes, and then a byte of scale for every two chunks. At 4
// bits, dimensions i and i + 4 of a chunk share a byte. The keys are [word][slot], and then the values [slot][word].
//
// Constants: KV_BITS, KV_ZERO.

alias Element = u32;

const ELEMENT_BYTES = 4u;
const CHUNK_WORDS = KV_BITS / 4u;
const KEY_WORDS = KEY_CHUNKS * CHUNK_WORDS + (KEY_CHUNKS + 7u) / 8u;
const VALUE_WORDS = VALUE_CHUNKS * CHUNK_WORDS + (VALUE_CHUNKS + 7u) / 8u;
const HEAD_LENGTH = PAGE_TOKENS * (KEY_WORDS + select(VALUE_WORDS, 0u, LATENT));
const SCALE_BIAS = 896u;
const NAN_SCALE = 255u;

// Where a record's codes and its scales begin in a head, and how far apart its words are.
struct Record {
    codes: u32,
    scales: u32,
    pitch: u32,
}

fn key_record(slot: u32) -> Record {
    return Record(slot, slot + KEY_CHUNKS * CHUNK_WORDS * PAGE_TOKENS, PAGE_TOKENS);
}

fn value_record(slot: u32) -> Record {
    let start = KEY_WORDS * PAGE_TOKENS + slot * VALUE_WORDS;
    return Record(start, start + VALUE_CHUNKS * CHUNK_WORDS, 1u);
}

fn widen_scale(byte: u32) -> f32 {
    return bitcast<f32>((byte + select(SCALE_BIAS, 2u * SCALE_BIAS, byte == NAN_SCALE)) << 20u);
}

fn load_chunk(place: Place, record: Record, chunk: u32) -> Chunk {
    let scale = widen_scale((cache_load(place, record.scales + chunk / 8u * record.pitch) >> (chunk / 2u % 4u * 8u)) & 255u);
    var low = cache_load(place, record.codes + chunk * CHUNK_WORDS * record.pitch);
    var high = (low >> 4u) & 0x0f0f0f0fu;
    if KV_BITS == 8u {
        high = cache_load(place, record.codes + (chunk * CHUNK_WORDS + 1u) * record.pitch);
    } else {
        low &= 0x0f0f0f0fu;
    }
    return Chunk(
        pinned((vec4<f32>(unpack4xU8(low)) - KV_ZERO) * scale),
        pinned((vec4<f32>(unpack4xU8(high)) - KV_ZERO) * scale),
    );
}

fn load_key(place: Place, slot: u32, chunk: u32) -> Chunk {
    return load_chunk(place, key_record(slot), chunk);
}

fn load_stored_value(place: Place, slot: u32, chunk: u32) -> Chunk {
    return load_chunk(place, value_record(slot), chunk);
}
