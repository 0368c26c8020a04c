// A head's page in f16.
//
// Memory: the keys as [chunk][slot] and then the values as [slot][chunk]. An element is eight consecutive dimensions,
// padded with zeros.

alias Element = vec4<u32>;

const ELEMENT_BYTES = 16u;
const HEAD_LENGTH = PAGE_TOKENS * (KEY_CHUNKS + select(VALUE_CHUNKS, 0u, LATENT));

fn key_offset(slot: u32, chunk: u32) -> u32 {
    return chunk * PAGE_TOKENS + slot;
}

fn value_offset(slot: u32, chunk: u32) -> u32 {
    return KEY_CHUNKS * PAGE_TOKENS + slot * VALUE_CHUNKS + chunk;
}

fn load_key(place: Place, slot: u32, chunk: u32) -> Chunk {
    return unpack_halves(cache_load(place, key_offset(slot, chunk)));
}

fn load_stored_value(place: Place, slot: u32, chunk: u32) -> Chunk {
    return unpack_halves(cache_load(place, value_offset(slot, chunk)));
}

// Rounds to the nearest f16, and stops at the largest. Drivers differ in how their own packing rounds.
fn half_bits(x: vec4<f32>) -> vec4<u32> {
    let magnitude = min(magnitude_bits(x), magnitude_bits(vec4(65504.0)));
    let normal = (magnitude + 0xfffu + ((magnitude >> vec4(13u)) & vec4(1u)) - 0x38000000u) >> vec4(13u);
    // The last bit of a half is worth as much as that of a subnormal f16.
    let subnormal = bitcast<vec4<u32>>(bitcast<vec4<f32>>(magnitude) + 0.5) & vec4(0x7ffu);
    let finite = select(normal, subnormal, magnitude < magnitude_bits(vec4(0x1p-14f)));
    let sign = (bitcast<vec4<u32>>(x) >> vec4(16u)) & vec4(0x8000u);
    return select(sign | finite, vec4(0x7e00u), magnitude_bits(x) > vec4(0x7f800000u));
}

fn store_chunk(place: Place, offset: u32, chunk: Chunk) {
    let low = half_bits(chunk.low);
    let high = half_bits(chunk.high);
    cache_store(place, offset, vec4(low.xz, high.xz) | (vec4(low.yw, high.yw) << vec4(16u)));
}
