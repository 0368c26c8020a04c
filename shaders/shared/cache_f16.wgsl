// A head's page in f16.
//
// Memory: the keys as [chunk][slot] and then the values as [slot][chunk]. An element is eight consecutive dimensions,
// padded with zeros.

alias Element = vec4<u32>;

const HEAD_LENGTH = PAGE_TOKENS * (KEY_CHUNKS + VALUE_CHUNKS);

fn key_offset(slot: u32, chunk: u32) -> u32 {
    return chunk * PAGE_TOKENS + slot;
}

fn value_offset(slot: u32, chunk: u32) -> u32 {
    return KEY_CHUNKS * PAGE_TOKENS + slot * VALUE_CHUNKS + chunk;
}

fn load_key(place: Place, slot: u32, chunk: u32) -> Chunk {
    return unpack_halves(cache_load(place, key_offset(slot, chunk)));
}

fn load_value(place: Place, slot: u32, chunk: u32) -> Chunk {
    return unpack_halves(cache_load(place, value_offset(slot, chunk)));
}

// Stops at the largest f16 instead of overflowing. Some drivers pack by truncating, so this rounds to nearest first.
fn to_half_precision(x: vec4<f32>) -> vec4<f32> {
    let bits = roundable_bits(bound(x, -65504.0, 65504.0));
    return bitcast<vec4<f32>>((bits + 0xfffu + ((bits >> vec4(13u)) & vec4(1u))) & vec4(0xffffe000u));
}

fn store_chunk(place: Place, offset: u32, chunk: Chunk) {
    let low = to_half_precision(chunk.low);
    let high = to_half_precision(chunk.high);
    let words = vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
    cache_store(place, offset, words);
}
