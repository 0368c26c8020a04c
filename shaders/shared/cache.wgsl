// One attention layer's keys and values.
//
// Memory: [page][head]. The file for the cache's format lays out a head of HEAD_LENGTH elements so that threads that
// differ by position read keys coalesced, and those that differ by dimension values. A LATENT layer stores no values,
// as each is the end of its key.
//
// Constants: QUERY_HEADS, KV_HEADS, KEY_WIDTH, VALUE_WIDTH, LATENT.

const KEY_CHUNKS = (KEY_WIDTH + CHUNK - 1u) / CHUNK;
const VALUE_CHUNKS = (VALUE_WIDTH + CHUNK - 1u) / CHUNK;

fn place_of(page: u32, head: u32) -> Place {
    return place_in(page, head * HEAD_LENGTH);
}

fn load_value(place: Place, slot: u32, chunk: u32) -> Chunk {
    if LATENT {
        return load_key(place, slot, chunk + KEY_CHUNKS - VALUE_CHUNKS);
    }
    return load_stored_value(place, slot, chunk);
}
