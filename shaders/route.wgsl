// Chooses a token's experts and weighs them.
//
// Threads: a workgroup is a token. An expert's slot is the number of experts that beat it, so nothing is sorted.
// Constants: EXPERTS, SLOTS, SIGMOID, NORMALISED, GROUPS, KEPT_GROUPS, INPUT_STRIDE, STRIDE.

const THREADS = 64u;
const GROUP_SIZE = EXPERTS / GROUPS;

@group(1) @binding(0) var<storage, read> logits: array<f32>;
@group(1) @binding(1) var<storage, read> bias: array<f32>;
@group(1) @binding(2) var<storage, read> factors: array<f32>;
@group(1) @binding(3) var<storage, read_write> routes: array<f32>;

// The experts' and then the groups', as integers in the same order. Zero is for an expert that may not be chosen.
var<workgroup> keys: array<u32, EXPERTS + GROUPS>;
var<workgroup> chosen: array<u32, SLOTS>;

// A NaN counts as infinity, so that it is chosen and reported.
fn ordered(key: f32) -> u32 {
    let bits = select(bitcast<u32>(key), 0x7f800000u, magnitude_bits(vec4(key)).x > 0x7f800000u);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
}

fn unordered(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & 0x7fffffffu, key >= 0x80000000u));
}

// How many of the keys from `first` to `end` beat the one at `own`.
fn rank(own: u32, first: u32, end: u32) -> u32 {
    let key = keys[own];
    var beaten = 0u;
    for (var other = first; other < end; other++) {
        beaten += u32(keys[other] > key || (keys[other] == key && other < own));
    }
    return beaten;
}

fn keep_best_groups(thread: u32) {
    for (var group = thread; group < GROUPS; group += THREADS) {
        var best = vec2(0u);
        for (var at = group * GROUP_SIZE; at < (group + 1u) * GROUP_SIZE; at++) {
            best = max(best, vec2(keys[at], min(best.x, keys[at])));
        }
        keys[EXPERTS + group] = ordered(plus(unordered(best.x), unordered(best.y)));
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        if rank(EXPERTS + expert / GROUP_SIZE, EXPERTS, EXPERTS + GROUPS) >= KEPT_GROUPS {
            keys[expert] = 0u;
        }
    }
    workgroupBarrier();
}

fn score(start: u32, expert: u32) -> f32 {
    if SIGMOID {
        return sigmoid(logits[start + expert]);
    }
    return exponential(logits[start + expert] - pinned_number(logits[start + chosen[0]]));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = first_y + group.y;
    let start = row * INPUT_STRIDE;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let logit = logits[start + expert];
        keys[expert] = ordered(flush_number(select(logit, sigmoid(logit), SIGMOID) + bias[expert]));
    }
    workgroupBarrier();
    if GROUPS > 1u {
        keep_best_groups(thread);
    }
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let slot = rank(expert, 0u, EXPERTS);
        if slot < SLOTS {
            chosen[slot] = expert;
        }
    }
    workgroupBarrier();

    var total = select(0.0, 1.0, SIGMOID && !NORMALISED);
    if NORMALISED {
        for (var slot = 0u; slot < SLOTS; slot++) {
            total = plus(total, score(start, chosen[slot]));
        }
    } else if !SIGMOID {
        if thread < HEAD_LANES {
            for (var expert = thread; expert < EXPERTS; expert += HEAD_LANES) {
                total = plus(total, score(start, expert));
            }
            lanes[thread] = total;
        }
        total = fold_head();
    }
    for (var slot = thread; slot < SLOTS; slot += THREADS) {
        let expert = chosen[slot];
        let share = flush_number(score(start, expert) * reciprocal(plus(total, 1e-20)));
        routes[row * STRIDE + slot] = f32(expert);
        routes[row * STRIDE + SLOTS + slot] = flush_number(share * factors[expert]);
    }
}
