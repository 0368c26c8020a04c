// One layer of the KV pool. A pool too large for one binding is spread over up to four banks.
//
// Memory: [page][head]. The file for the cache's format says what an `Element` is, and lays out a head of HEAD_LENGTH
// of them so that threads that differ by position read keys coalesced, and those that differ by dimension values.
//
// Constants: QUERY_HEADS, KV_HEADS, KEY_WIDTH, VALUE_WIDTH, BANKS, BANK_PAGES.

const KEY_CHUNKS = (KEY_WIDTH + CHUNK - 1u) / CHUNK;
const VALUE_CHUNKS = (VALUE_WIDTH + CHUNK - 1u) / CHUNK;

@group(1) @binding(0) var<storage, read_write> bank_0: array<Element>;
@group(1) @binding(1) var<storage, read_write> bank_1: array<Element>;
@group(1) @binding(2) var<storage, read_write> bank_2: array<Element>;
@group(1) @binding(3) var<storage, read_write> bank_3: array<Element>;

// Where one head of one page begins.
struct Place {
    bank: u32,
    start: u32,
}

fn place_of(page: u32, head: u32) -> Place {
    return Place(page / BANK_PAGES, (page % BANK_PAGES * KV_HEADS + head) * HEAD_LENGTH);
}

fn cache_load(place: Place, offset: u32) -> Element {
    let at = place.start + offset;
    if BANKS == 1u || place.bank == 0u {
        return bank_0[at];
    } else if BANKS == 2u || place.bank == 1u {
        return bank_1[at];
    } else if BANKS == 3u || place.bank == 2u {
        return bank_2[at];
    }
    return bank_3[at];
}

fn cache_store(place: Place, offset: u32, element: Element) {
    let at = place.start + offset;
    if BANKS == 1u || place.bank == 0u {
        bank_0[at] = element;
    } else if BANKS == 2u || place.bank == 1u {
        bank_1[at] = element;
    } else if BANKS == 3u || place.bank == 2u {
        bank_2[at] = element;
    } else {
        bank_3[at] = element;
    }
}
