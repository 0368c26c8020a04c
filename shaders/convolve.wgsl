// The SiLU of a short causal convolution along each channel.
//
// Threads: x is a channel, y a tile of tokens. A span's state may be written where it was read, so its first tile, which
// is the only one that reads it, also writes it.
// Memory: a state is [token][channel], oldest first, and `taps` is [channel][tap].
// Constants: WIDTH, STRIDE, INPUT_STRIDE, TAPS.

alias Element = f32;

const ELEMENT_BYTES = 4u;
const KEPT = TAPS - 1u;

@group(1) @binding(4) var<storage, read> input: array<f32>;
@group(1) @binding(5) var<storage, read> taps: array<f32>;
@group(1) @binding(6) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= WIDTH {
        return;
    }
    let tile = tile_at(first_y + id.y);
    let is_first = tile.position == tile.span_start;
    var recent = array<f32, TAPS>();
    for (var i = 0u; i < KEPT; i++) {
        if !is_first {
            recent[i] = input[(tile.row + i - KEPT) * INPUT_STRIDE + id.x];
        } else if tile.position > 0u {
            recent[i] = cache_load(place_in(page_at(tile, tile.position - 1u), id.x), i * WIDTH);
        }
    }
    let known = tile.known_end - tile.span_start;
    for (var i = 0u; i < select(0u, KEPT, is_first && known > 0u); i++) {
        var x = recent[min(known + i, KEPT)];
        if known + i >= KEPT {
            x = input[(tile.row + known + i - KEPT) * INPUT_STRIDE + id.x];
        }
        cache_store(place_in(page_at(tile, tile.known_end - 1u), id.x), i * WIDTH, x);
    }
    for (var row = tile.row; row < tile.row + tile.tokens; row++) {
        recent[KEPT] = input[row * INPUT_STRIDE + id.x];
        var sum = 0.0;
        for (var i = 0u; i < TAPS; i++) {
            sum = plus(sum, times(recent[i], taps[id.x * TAPS + i]));
        }
        output[row * STRIDE + id.x] = gated(flush_number(sum), 1.0);
        for (var i = 0u; i < KEPT; i++) {
            recent[i] = recent[i + 1u];
        }
    }
}
