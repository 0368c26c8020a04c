// Draws, with no sort. Cut-offs come from a radix selection over integer masses, and the token from a race in which
// each has its own noise, so neither depends on the order in which threads run.
//
// Threads: a workgroup is a draw, and each thread takes every 256th token.
// Memory: `scores` is scratch. `lockstep_core::wire` has the layout of a result.
// Order: a sum over a row, of which each thread has four lanes.
// Constants: RESULT_WORDS. The vocabulary is a uniform, so that one slow compilation serves every model.

const THREADS = 256u;
const RUN = 16u;
const NOBODY = 0xffffffffu;
const BELOW_ALL = -3.4028234e38;

@group(1) @binding(0) var<storage, read> logits: array<f32>;
@group(1) @binding(1) var<storage, read_write> scores: array<f32>;
@group(1) @binding(2) var<storage, read_write> results: array<u32>;
@group(1) @binding(3) var<uniform> vocabulary: u32;

struct Entry {
    score: f32,
    token: u32,
}

var<workgroup> entries: array<Entry, THREADS>;
var<workgroup> runs: array<Entry, RUN>;
var<workgroup> bins: array<atomic<u32>, 256>;
var<workgroup> prefix: u32;
var<workgroup> missing: u32;

var<private> thread: u32;
// Where this draw's row begins in `logits` and `scores`.
var<private> row: u32;

fn beats(a: Entry, b: Entry) -> bool {
    return a.score > b.score || (a.score == b.score && a.token < b.token);
}

fn better(a: Entry, b: Entry) -> Entry {
    if beats(b, a) {
        return b;
    }
    return a;
}

// The best of all threads' entries.
fn best_of(own: Entry) -> Entry {
    entries[thread] = own;
    workgroupBarrier();
    if thread < RUN {
        var run = entries[thread * RUN];
        for (var i = 1u; i < RUN; i++) {
            run = better(run, entries[thread * RUN + i]);
        }
        runs[thread] = run;
    }
    workgroupBarrier();
    var whole = runs[0];
    for (var i = 1u; i < RUN; i++) {
        whole = better(whole, runs[i]);
    }
    return whole;
}

// Adds a token's term to its lane.
fn add_term(own: vec4<f32>, token: u32, term: f32) -> vec4<f32> {
    return pinned(select(own, own + term, vec4(token / THREADS % 4u) == vec4(0u, 1u, 2u, 3u)));
}

fn sum_of(own: vec4<f32>) -> f32 {
    lanes[thread] = fold_four(own);
    return fold_row(thread);
}

// The nearest float. A driver's own conversion may round either way.
fn nearest(count: u32) -> f32 {
    return plus(times(f32(count >> 8u), 256.0), f32(count & 255u));
}

// A bit test, since a compiler may assume that every float is finite.
fn all_finite() -> bool {
    var fault = false;
    for (var token = thread; token < vocabulary; token += THREADS) {
        fault |= (bitcast<u32>(logits[row + token]) & 0x7f800000u) == 0x7f800000u;
    }
    return best_of(Entry(f32(fault), 0u)).score == 0.0;
}

// The best of this thread's raw logits that rank after `last`.
fn own_best_after(last: Entry) -> Entry {
    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < vocabulary; token += THREADS) {
        let entry = Entry(logits[row + token], token);
        if last.token == NOBODY || beats(last, entry) {
            best = better(best, entry);
        }
    }
    return best;
}

fn report_logprobs(result: u32, chosen: u32, count: u32) {
    var own = own_best_after(Entry(0.0, NOBODY));
    let highest = best_of(own).score;
    var total = vec4(0.0);
    for (var token = thread; token < vocabulary; token += THREADS) {
        total = add_term(total, token, exponential(logits[row + token] - highest));
    }
    let log_total = logarithm(sum_of(total));

    // The chosen token takes a turn of the same loop, so that it gets the same bits as when it is listed.
    for (var turn = 0u; turn <= count; turn++) {
        var entry = Entry(logits[row + chosen], chosen);
        if turn > 0u {
            entry = best_of(own);
            if entry.token == own.token {
                own = own_best_after(entry);
            }
        }
        if thread == 0u {
            results[result + 1u + 2u * turn] = entry.token;
            results[result + 2u + 2u * turn] = bitcast<u32>(plus(entry.score, -highest) - log_total);
        }
    }
}

// Fills `scores` with the adjusted and masked logits, and returns the best.
fn adjust(draw: Draw) -> Entry {
    for (var token = thread; token < vocabulary; token += THREADS) {
        scores[row + token] = logits[row + token];
    }
    storageBarrier();
    for (var index = thread; index < draw.adjustment_count; index += THREADS) {
        let at = draw.adjustments + 4u * index;
        let logit = logits[row + batch.words[at]];
        scores[row + batch.words[at]] = times(logit, float_at(at + select(2u, 1u, logit > 0.0))) + float_at(at + 3u);
    }
    storageBarrier();
    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < vocabulary; token += THREADS) {
        if draw.mask != NO_MASK && (batch.words[draw.mask + token / 32u] & (1u << (token % 32u))) == 0u {
            scores[row + token] = LOWEST;
        }
        best = better(best, Entry(scores[row + token], token));
    }
    return best_of(best);
}

// The greatest weight such that the weights from it upwards have the mass needed. With a `unit` of zero each has a
// mass of one and top-k are needed. Otherwise each has `weight * unit`, and the top-p share of the total is needed.
// Weights are not negative, so they order as their bits do, and each pass fixes one byte of the answer.
fn cut_off(draw: Draw, least: f32, unit: f32) -> f32 {
    var known = 0u;
    for (var turn = 0u; turn < 4u; turn++) {
        let shift = 24u - 8u * turn;
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        for (var token = thread; token < vocabulary; token += THREADS) {
            let weight = scores[row + token];
            let mass = select(u32(weight * unit), 1u, unit == 0.0);
            let bits = bitcast<u32>(weight) >> shift;
            if weight >= least && mass > 0u && bits >> 8u == known {
                atomicAdd(&bins[bits & 255u], mass);
            }
        }
        workgroupBarrier();
        if thread == 0u {
            if turn == 0u {
                var total = 0u;
                for (var bin = 0u; bin < 256u; bin++) {
                    total += atomicLoad(&bins[bin]);
                }
                missing = select(min(max(u32(draw.top_p * nearest(total)), 1u), total), draw.top_k, unit == 0.0);
            }
            var bin = 255u;
            for (; bin > 0u && atomicLoad(&bins[bin]) < missing; bin--) {
                missing -= atomicLoad(&bins[bin]);
            }
            prefix = (known << 8u) | bin;
        }
        workgroupBarrier();
        known = prefix;
    }
    return bitcast<f32>(known);
}

fn scramble(word: u32) -> u32 {
    let once = (word ^ (word >> 16u)) * 0x7feb352du;
    let twice = (once ^ (once >> 15u)) * 0x846ca68bu;
    return twice ^ (twice >> 16u);
}

fn uniform_noise(key: vec2<u32>, token: u32) -> f32 {
    let bits = scramble(scramble(token ^ key.x) + key.y) >> 1u;
    return pinned_number(min(times(plus(nearest(bits), 0.5), 0x1p-31f), 0.9999999));
}

fn waiting_time(u: f32) -> f32 {
    if u < 0.25 {
        return max(u, twice_atanh(times(u, reciprocal(plus(2.0, -u)))));
    }
    return max(u, -logarithm(plus(1.0, -u)));
}

fn race(draw: Draw, highest: f32) -> u32 {
    for (var token = thread; token < vocabulary; token += THREADS) {
        scores[row + token] = exponential(plus(scores[row + token], -highest) * draw.coldness);
    }
    var least = 0.0;
    if draw.top_k > 0u && draw.top_k < vocabulary {
        least = cut_off(draw, least, 0.0);
    }
    if draw.top_p < 1.0 {
        var total = vec4(0.0);
        for (var token = thread; token < vocabulary; token += THREADS) {
            total = add_term(total, token, select(0.0, scores[row + token], scores[row + token] >= least));
        }
        least = cut_off(draw, least, times(0x1p31f, reciprocal(sum_of(total))));
    }
    least = max(least, draw.min_p);

    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < vocabulary; token += THREADS) {
        let weight = scores[row + token];
        let u = uniform_noise(draw.key, token);
        // A waiting time is at least its uniform, so most tokens lose before the logarithm.
        if weight >= least && weight >= 0.99 * best.score * u {
            best = better(best, Entry(weight * reciprocal(waiting_time(u)), token));
        }
    }
    return best_of(best).token;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    let draw = draw_at(first_y + group.y);
    let result = (first_y + group.y) * RESULT_WORDS;
    thread = index;
    row = (first_y + group.y) * ((vocabulary + CHUNK - 1u) / CHUNK * CHUNK);

    let finite = all_finite();
    var token = draw.given;
    if draw.choice != GIVEN {
        let best = adjust(draw);
        token = best.token;
        if draw.choice == RANDOM {
            token = race(draw, best.score);
        }
    }
    token = min(token, vocabulary - 1u);
    if draw.logprobs != NO_LOGPROBS {
        report_logprobs(result, token, min(draw.logprobs, vocabulary));
    }
    if thread == 0u {
        results[result] = select(1u, 0u, finite);
        results[result + 1u] = token;
    }
}
