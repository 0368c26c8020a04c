// The SiLU of a short causal convolution along each channel. The host defines TAPS.
//
// Threads: x is a channel, y a tile of tokens. A span's state may be written where it was read, so its first tile takes
// all the tokens that read it, and also writes it.
// Memory: a state is [token][channel], oldest first, and `taps` is [channel][tap].

constexpr u32 KEPT = TAPS - 1;

struct Convolve {
    Input input;
    Pages pages;
    Output output;
    const float* taps;
    Curve silu;
};

extern "C" __global__ void convolve(const Step* step, const Convolve convolve) {
    const u32 channel = blockIdx.x * blockDim.x + threadIdx.x, width = convolve.output.width;
    if (blockIdx.y >= step->tiles() || channel >= width) return;
    const Tile tile = step->tile(blockIdx.y);
    // Tokens are counted from the start of the span.
    const u32 offset = tile.position - tile.span_start, length = tile.span_end - tile.span_start;
    const u32 first = offset == 0 ? 0 : max(offset, KEPT), end = min(max(offset + tile.tokens, KEPT), length);
    if (first >= end) return;
    const auto input = [&](u32 token) { return __ldg(convolve.input.row(tile.row - offset + token) + channel); };

    float recent[TAPS] = {}, taps[TAPS];
#pragma unroll
    for (u32 i = 0; i < TAPS; i++) taps[i] = convolve.taps[channel * TAPS + i];
#pragma unroll
    for (u32 i = 0; i < KEPT; i++) {
        if (first > 0) {
            recent[i] = input(first + i - KEPT);
        } else if (tile.position > 0) {
            recent[i] = convolve.pages.state(step, tile, tile.position - 1)[i * width + channel];
        }
    }
    const u32 known = tile.known_end - tile.span_start;
    if (first == 0 && known > 0) {
        float* state = convolve.pages.state(step, tile, tile.known_end - 1) + channel;
#pragma unroll
        for (u32 i = 0; i < KEPT; i++) {
            float x = known + i < KEPT ? 0.0f : input(known + i - KEPT);
#pragma unroll
            for (u32 age = 0; age < KEPT; age++) x = known + i == age ? recent[age] : x;
            state[i * width] = x;
        }
    }
    for (u32 token = first; token < end; token++) {
        recent[KEPT] = input(token);
        float sum = 0.0f;
#pragma unroll
        for (u32 i = 0; i < TAPS; i++) sum += recent[i] * taps[i];
        convolve.output.store(tile.row - offset + token, channel, convolve.silu.gated(flush(sum), 1.0f));
#pragma unroll
        for (u32 i = 0; i < KEPT; i++) recent[i] = recent[i + 1];
    }
}
