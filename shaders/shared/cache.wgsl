// One layer of the KV pool, in f16. A pool too large for one binding is spread over up to four banks.
//
// Memory: [page][head], and in each the keys as [chunk][slot] and then the values as [slot][chunk]. An element is 16
// bytes: eight consecutive dimensions, padded with zeros. Threads that differ by position read keys coalesced, and
// threads that differ by dimension read values coalesced.
//
// Constants: QUERY_HEADS, KV_HEADS, KEY_WIDTH, VALUE_WIDTH, BANKS, BANK_PAGES.

const KEY_CHUNKS = (KEY_WIDTH + CHUNK - 1u) / CHUNK;
const VALUE_CHUNKS = (VALUE_WIDTH + CHUNK - 1u) / CHUNK;
const HEAD_LENGTH = PAGE_TOKENS * (KEY_CHUNKS + VALUE_CHUNKS);

@group(1) @binding(0) var<storage, read_write> bank_0: array<vec4<u32>>;
@group(1) @binding(1) var<storage, read_write> bank_1: array<vec4<u32>>;
@group(1) @binding(2) var<storage, read_write> bank_2: array<vec4<u32>>;
@group(1) @binding(3) var<storage, read_write> bank_3: array<vec4<u32>>;

// Where one head of one page begins.
struct Place {
    bank: u32,
    start: u32,
}

fn place_of(page: u32, head: u32) -> Place {
    return Place(page / BANK_PAGES, (page % BANK_PAGES * KV_HEADS + head) * HEAD_LENGTH);
}

fn key_offset(slot: u32, chunk: u32) -> u32 {
    return chunk * PAGE_TOKENS + slot;
}

fn value_offset(slot: u32, chunk: u32) -> u32 {
    return KEY_CHUNKS * PAGE_TOKENS + slot * VALUE_CHUNKS + chunk;
}

fn cache_load(place: Place, offset: u32) -> Chunk {
    let at = place.start + offset;
    var words: vec4<u32>;
    if BANKS == 1u || place.bank == 0u {
        words = bank_0[at];
    } else if BANKS == 2u || place.bank == 1u {
        words = bank_1[at];
    } else if BANKS == 3u || place.bank == 2u {
        words = bank_2[at];
    } else {
        words = bank_3[at];
    }
    return unpack_halves(words);
}

// Stops at the largest f16 instead of overflowing. Some drivers pack by truncating, so this rounds to nearest first.
fn to_half_precision(x: vec4<f32>) -> vec4<f32> {
    let bits = roundable_bits(bound(x, -65504.0, 65504.0));
    return bitcast<vec4<f32>>((bits + 0xfffu + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u));
}

fn cache_store(place: Place, offset: u32, chunk: Chunk) {
    let low = to_half_precision(chunk.low);
    let high = to_half_precision(chunk.high);
    let words = vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
    let at = place.start + offset;
    if BANKS == 1u || place.bank == 0u {
        bank_0[at] = words;
    } else if BANKS == 2u || place.bank == 1u {
        bank_1[at] = words;
    } else if BANKS == 3u || place.bank == 2u {
        bank_2[at] = words;
    } else {
        bank_3[at] = words;
    }
}
