// One layer's share of a pool of pages. A pool too large for one binding is spread over up to four banks.
//
// The kernel says what an `Element` is, and its ELEMENT_BYTES.
// Constants: BANKS, BANK_PAGES, PAGE_BYTES, TABLE (which of a span's page tables is this pool's).

@group(1) @binding(0) var<storage, read_write> bank_0: array<Element>;
@group(1) @binding(1) var<storage, read_write> bank_1: array<Element>;
@group(1) @binding(2) var<storage, read_write> bank_2: array<Element>;
@group(1) @binding(3) var<storage, read_write> bank_3: array<Element>;

// Where something begins in the banks.
struct Place {
    bank: u32,
    start: u32,
}

// The page that holds a position of a tile's sequence.
fn page_at(tile: Tile, position: u32) -> u32 {
    return batch.words[tile.pages + TABLE * ((tile.span_end + PAGE_TOKENS - 1u) / PAGE_TOKENS) + position / PAGE_TOKENS];
}

fn place_in(page: u32, offset: u32) -> Place {
    return Place(page / BANK_PAGES, page % BANK_PAGES * (PAGE_BYTES / ELEMENT_BYTES) + offset);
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
