// The gated delta rule, a token at a time, with the state in registers from one end of a span to the other. The host
// defines KEY_WIDTH.
//
// Threads: x is 32 columns of one head's state, and y a tile, of which only a span's first does anything. Eight
// neighbouring lanes share a column, a segment of the key each, so warps never wait for each other. The next token is
// fetched while this one is worked on, and a warp works out the factors of 32 tokens at once.
// Memory: a state is [head][32 columns][row of a segment][thread].
// Order: each segment's terms in order from zero, and then the segments are folded.

constexpr u32 COLUMNS = 32;
constexpr u32 THREADS = COLUMNS * SEGMENTS;
constexpr u32 LENGTH = KEY_WIDTH / SEGMENTS;

struct Scan {
    Input input;
    Pages pages;
    Output output;
    Input gates;
    const float *rates, *bias;
    u32 key_heads, value_heads, value_width, in_turn;

    // How strongly a head learns a token, and what its state decays by.
    INLINE float2 factors(u32 row, u32 head) const {
        const float x = gates.row(row)[value_heads + head] + bias[head];
        const float softplus = (x < 0.0f ? 0.0f : x) + logarithm(1.0f + exponential(-fabsf(x)));
        return {flush(sigmoid(gates.row(row)[head])), flush(exponential(rates[head] * softplus))};
    }
};

// One thread's rows of a column, or of a query or a key.
struct Segment {
    float terms[LENGTH] = {};

    INLINE void fetch(const float* from) {
#pragma unroll
        for (u32 i = 0; i < LENGTH; i += LENGTH % 4 ? 1 : 4) {
            if constexpr (LENGTH % 4) {
                terms[i] = __ldg(from + i);
            } else {
                const float4 x = __ldg(reinterpret_cast<const float4*>(from + i));
                terms[i] = x.x, terms[i + 1] = x.y, terms[i + 2] = x.z, terms[i + 3] = x.w;
            }
        }
    }

    INLINE float dot(const Segment& other) const {
        float sum = 0.0f;
#pragma unroll
        for (u32 i = 0; i < LENGTH; i++) sum += terms[i] * other.terms[i];
        return fold_lanes<SEGMENTS>(sum, Plus());
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) scan(const Step* step, const Scan scan) {
    if (blockIdx.y >= step->tiles()) return;
    const Tile tile = step->tile(blockIdx.y);
    if (tile.position != tile.span_start) return;
    const u32 head_blocks = (scan.value_width + COLUMNS - 1) / COLUMNS, head = blockIdx.x / head_blocks;
    const u32 column = blockIdx.x % head_blocks * COLUMNS + threadIdx.x / SEGMENTS;
    const u32 key_head = scan.in_turn ? head % scan.key_heads : head / (scan.value_heads / scan.key_heads);
    const u32 query_at = key_head * KEY_WIDTH + threadIdx.x % SEGMENTS * LENGTH;
    const u32 key_at = query_at + scan.key_heads * KEY_WIDTH;
    const u32 value_at = 2 * scan.key_heads * KEY_WIDTH + head * scan.value_width + min(column, scan.value_width - 1);
    const u32 own = blockIdx.x * LENGTH * THREADS + threadIdx.x, last = tile.row + tile.span_end - tile.span_start - 1;

    Segment state, query, key;
    if (tile.position > 0) {
        const float* from = scan.pages.state(step, tile, tile.position - 1) + own;
#pragma unroll
        for (u32 i = 0; i < LENGTH; i++) state.terms[i] = from[i * THREADS];
    }
    key.fetch(scan.input.row(tile.row) + key_at);
    float value = __ldg(scan.input.row(tile.row) + value_at);
    float2 factors = {};
#pragma unroll 1
    for (u32 row = tile.row; row <= last; row++) {
        const u32 turn = (row - tile.row) % WARP;
        const float* next = scan.input.row(min(row + 1, last));
        Segment next_key;
        query.fetch(scan.input.row(row) + query_at);
        next_key.fetch(next + key_at);
        const float next_value = __ldg(next + value_at);
        if (turn == 0) factors = scan.factors(min(row + threadIdx.x % WARP, last), head);

        const float strength = __shfl_sync(ALL_LANES, factors.x, turn), decay = __shfl_sync(ALL_LANES, factors.y, turn);
        const float change = flush((value - state.dot(key) * decay) * strength);
#pragma unroll
        for (u32 i = 0; i < LENGTH; i++) state.terms[i] = flush(state.terms[i] * decay + key.terms[i] * change);
        const float answer = state.dot(query);
        if (threadIdx.x % SEGMENTS == 0 && column < scan.value_width) {
            scan.output.store(row, head * scan.value_width + column, answer);
        }
        if (row + 1 == tile.row + tile.known_end - tile.span_start) {
            float* to = scan.pages.state(step, tile, tile.known_end - 1) + own;
#pragma unroll
            for (u32 i = 0; i < LENGTH; i++) to[i * THREADS] = state.terms[i];
        }
        key = next_key, value = next_value;
    }
}
