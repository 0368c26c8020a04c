// One split of paged attention, with an online softmax. Prefill and decode both run this kernel.
//
// Threads: x is a split, y a tile of tokens, and z a key head with a bundle: a few of the tile's queries that share
// it, numbered by token and then by head. For each block of the split, a thread is first a position, which scores
// its key against the whole bundle, and then a chunk of one query's output.
// Memory: `partials` is [row][head][split], each the running maximum, the sum of weights and the weighted values.
// Order: blocks in order. A score sums its dimensions in order, and an output its positions. A query reads no
// position outside its sight, so whatever else a page holds cannot reach it.
// Constants: QUERY_STRIDE, SCALE, BUNDLE (4 or 8), DISTANCES (those of each head, or 0).

const QUADS = BUNDLE / 4u;
const GROUP = QUERY_HEADS / KV_HEADS;
// Chunks of output for each thread.
const ITEMS = (BUNDLE * VALUE_CHUNKS + BLOCK - 1u) / BLOCK;
// One more than a block, so that different queries' weights lie in different banks of workgroup memory.
const WEIGHT_STRIDE = BLOCK + 1u;

@group(1) @binding(4) var<storage, read> queries: array<f32>;
@group(1) @binding(5) var<storage, read_write> partials: array<f32>;
@group(1) @binding(6) var<storage, read> distances: array<f32>;

// For each dimension, the first four queries and then any others.
var<workgroup> operands: array<vec4<f32>, QUADS * CHUNK * KEY_CHUNKS>;
var<workgroup> weights: array<f32, BUNDLE * WEIGHT_STRIDE>;
var<workgroup> highest: array<f32, BUNDLE>;
var<workgroup> decay: array<f32, BUNDLE>;

struct Bundle {
    tile: Tile,
    head: u32,
    first: u32,
    count: u32,
}

// The row that a query is in, and which of that row's heads it is.
fn source_of(bundle: Bundle, query: u32) -> vec2<u32> {
    let number = bundle.first + query;
    return vec2(bundle.tile.row + number / GROUP, bundle.head * GROUP + number % GROUP);
}

fn position_of(bundle: Bundle, query: u32) -> u32 {
    return bundle.tile.position + (bundle.first + query) / GROUP;
}

fn seen_by(bundle: Bundle, query: u32) -> vec2<u32> {
    return sight_of(position_of(bundle, query), bundle.tile.source, bundle.tile.span_end);
}

// The first offset that a query sees in the block at `start`, and the one after its last.
fn visible(bundle: Bundle, query: u32, start: u32) -> vec2<u32> {
    let offsets = clamp(seen_by(bundle, query), vec2(start), vec2(start + BLOCK)) - start;
    return select(vec2(0u), offsets, query < bundle.count);
}

fn load_query(bundle: Bundle, query: u32, dimension: u32) -> f32 {
    if query >= bundle.count || dimension >= KEY_WIDTH {
        return 0.0;
    }
    let source = source_of(bundle, query);
    return round_operand(flush_number(queries[source.x * QUERY_STRIDE + source.y * KEY_WIDTH + dimension] * SCALE));
}

fn place_at(bundle: Bundle, position: u32) -> Place {
    return place_of(page_at(bundle.tile, position), bundle.head);
}

// Adds four dimensions to the scores of four queries. `at` indexes `operands`.
fn add_dimensions(scores: vec4<f32>, at: u32, key: vec4<f32>) -> vec4<f32> {
    let two = add_product(add_product(scores, operands[at], key.xxxx), operands[at + QUADS], key.yyyy);
    return add_product(add_product(two, operands[at + 2u * QUADS], key.zzzz), operands[at + 3u * QUADS], key.wwww);
}

fn score(bundle: Bundle, start: u32, offset: u32) {
    let place = place_at(bundle, start + offset);
    var low = vec4(0.0);
    var high = vec4(0.0);
    for (var chunk = 0u; chunk < KEY_CHUNKS; chunk++) {
        let key = load_key(place, offset % PAGE_TOKENS, chunk);
        let at = QUADS * CHUNK * chunk;
        low = add_dimensions(add_dimensions(low, at, key.low), at + 4u * QUADS, key.high);
        if BUNDLE > 4u && bundle.count > 4u {
            high = add_dimensions(add_dimensions(high, at + 1u, key.low), at + 4u * QUADS + 1u, key.high);
        }
    }
    for (var query = 0u; query < 4u; query++) {
        weights[query * WEIGHT_STRIDE + offset] = low[query];
        if BUNDLE > 4u {
            weights[(query + 4u) * WEIGHT_STRIDE + offset] = high[query];
        }
    }
    for (var query = 0u; DISTANCES > 0u && query < bundle.count; query++) {
        let own = position_of(bundle, query);
        let distance = min(max(start + offset + DISTANCES / 2u, own) - own, max(DISTANCES, 1u) - 1u);
        let at = query * WEIGHT_STRIDE + offset;
        weights[at] = plus(weights[at], distances[source_of(bundle, query).y * DISTANCES + distance]);
    }
}

// Four lanes of the sum of the weights that a query has `seen`.
fn weight_lanes(query: u32, first: u32, seen: vec2<u32>) -> vec4<f32> {
    var sums = vec4(0.0);
    for (var offset = first; offset < BLOCK; offset += 16u) {
        let at = query * WEIGHT_STRIDE + offset;
        let four = vec4(weights[at], weights[at + 1u], weights[at + 2u], weights[at + 3u]);
        // An offset before the first wraps around, to past the last.
        sums = pinned(sums + mask_padding(four, offset - seen.x, seen.y - seen.x));
    }
    return sums;
}

fn weight_sum(query: u32, seen: vec2<u32>) -> f32 {
    return fold_sixteen(
        weight_lanes(query, 0u, seen), weight_lanes(query, 4u, seen),
        weight_lanes(query, 8u, seen), weight_lanes(query, 12u, seen),
    );
}

fn weigh(before: Chunk, bundle: Bundle, start: u32, query: u32, chunk: u32) -> Chunk {
    let seen = visible(bundle, query, start);
    if seen.x == seen.y {
        return before;
    }
    var low = flush(before.low * decay[query]);
    var high = flush(before.high * decay[query]);
    for (var first = seen.x / PAGE_TOKENS * PAGE_TOKENS; first < seen.y; first += PAGE_TOKENS) {
        let place = place_at(bundle, start + first);
        for (var slot = max(seen.x, first) - first; slot < min(seen.y - first, PAGE_TOKENS); slot++) {
            let weight = weights[query * WEIGHT_STRIDE + first + slot];
            let value = load_value(place, slot, chunk);
            low = add_product(low, vec4(weight), value.low);
            high = add_product(high, vec4(weight), value.high);
        }
    }
    return Chunk(low, high);
}

fn partial_of(bundle: Bundle, split: u32, query: u32) -> u32 {
    let source = source_of(bundle, query);
    return ((source.x * QUERY_HEADS + source.y) * SPLITS + split) * (2u + CHUNK * VALUE_CHUNKS);
}

fn store(sums: Chunk, at: u32) {
    for (var i = 0u; i < 4u; i++) {
        partials[at + i] = sums.low[i];
        partials[at + 4u + i] = sums.high[i];
    }
}

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_at(first_y + group.y);
    let first = group.z / KV_HEADS * BUNDLE;
    if first >= tile.tokens * GROUP {
        return;
    }
    let bundle = Bundle(tile, group.z % KV_HEADS, first, min(tile.tokens * GROUP - first, BUNDLE));
    let begin = seen_by(bundle, 0u).x;
    let end = seen_by(bundle, bundle.count - 1u).y;
    if split_start(group.x, begin) >= end {
        return;
    }

    for (var at = thread; at < QUADS * CHUNK * KEY_CHUNKS; at += BLOCK) {
        let query = at % QUADS * 4u;
        operands[at] = vec4(
            load_query(bundle, query, at / QUADS), load_query(bundle, query + 1u, at / QUADS),
            load_query(bundle, query + 2u, at / QUADS), load_query(bundle, query + 3u, at / QUADS),
        );
    }
    if thread < BUNDLE {
        highest[thread] = LOWEST;
    }

    // The first threads each keep one query's sum of weights.
    var total = 0.0;
    var outputs: array<Chunk, ITEMS>;
    for (var start = split_start(group.x, begin); start < end; start += SPLITS * BLOCK) {
        let is_read = start + thread >= begin && start + thread < end;
        workgroupBarrier();
        if is_read {
            score(bundle, start, thread);
        }
        workgroupBarrier();
        if thread < bundle.count {
            let seen = visible(bundle, thread, start);
            var now = highest[thread];
            for (var offset = seen.x; offset < seen.y; offset++) {
                now = max(now, weights[thread * WEIGHT_STRIDE + offset]);
            }
            decay[thread] = exponential(highest[thread] - now);
            highest[thread] = now;
        }
        workgroupBarrier();
        if is_read {
            for (var query = 0u; query < bundle.count; query++) {
                let at = query * WEIGHT_STRIDE + thread;
                weights[at] = round_operand(exponential(weights[at] - highest[query]));
            }
        }
        workgroupBarrier();
        if thread < bundle.count {
            total = plus(times(total, decay[thread]), weight_sum(thread, visible(bundle, thread, start)));
        }
        for (var item = 0u; item < ITEMS; item++) {
            let index = item * BLOCK + thread;
            outputs[item] = weigh(outputs[item], bundle, start, index / VALUE_CHUNKS, index % VALUE_CHUNKS);
        }
    }

    if thread < bundle.count {
        partials[partial_of(bundle, group.x, thread)] = highest[thread];
        partials[partial_of(bundle, group.x, thread) + 1u] = total;
    }
    for (var item = 0u; item < ITEMS; item++) {
        let index = item * BLOCK + thread;
        if index / VALUE_CHUNKS < bundle.count {
            store(outputs[item], partial_of(bundle, group.x, index / VALUE_CHUNKS) + 2u + index % VALUE_CHUNKS * CHUNK);
        }
    }
}
