// Keeps each token's row in its page as bf16, or recalls that of the position before.
//
// Threads: x is a pair of columns, y a tile of tokens.
// Memory: a page's share is [slot][pair].
// Constants: RECALLS, STRIDE, LENGTH (a slot's numbers).

alias Element = u32;

const ELEMENT_BYTES = 4u;

@group(1) @binding(4) var<storage, read> input: array<vec2<f32>>;
@group(1) @binding(5) var<storage, read_write> output: array<vec2<f32>>;

fn slot_at(tile: Tile, position: u32) -> Place {
    return place_in(page_at(tile, position), position % PAGE_TOKENS * (LENGTH / 2u));
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let tile = tile_at(first_y + id.y);
    for (var token = 0u; token < select(0u, tile.tokens, id.x < STRIDE / 2u); token++) {
        let at = (tile.row + token) * (STRIDE / 2u) + id.x;
        let position = tile.position + token;
        if !RECALLS {
            let halves = (roundable_bits(input[at].xyxy) + 0x8000u) >> vec4(16u);
            cache_store(slot_at(tile, position), id.x, halves.x | (halves.y << 16u));
            output[at] = input[at];
        } else if position > 0u {
            let word = cache_load(slot_at(tile, position - 1u), id.x);
            output[at] = bitcast<vec2<f32>>(vec2(word << 16u, word & 0xffff0000u));
        } else {
            output[at] = vec2(0.0);
        }
    }
}
