// Draws, with no sort. Cut-offs come from a radix selection over integer masses, and the token from a race in which
// each has its own noise, so neither depends on the order in which threads run.
//
// Threads: a workgroup is a draw, and each thread takes every 256th token.
// Memory: `scores` is scratch. `lockstep_core::wire` has the layout of a result.
// Order: a sum adds each thread's terms in order, then runs of 16 threads, then the runs.
// Constants: VOCABULARY, STRIDE, RESULT_WORDS.

const THREADS = 256u;
const RUN = 16u;
const NOBODY = 0xffffffffu;
const BELOW_ALL = -3.4028234e38;

@group(1) @binding(0) var<storage, read> logits: array<f32>;
@group(1) @binding(1) var<storage, read_write> scores: array<f32>;
@group(1) @binding(2) var<storage, read_write> results: array<u32>;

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

fn combine(a: Entry, b: Entry, adding: bool) -> Entry {
    if adding {
        return Entry(a.score + b.score, 0u);
    }
    return better(a, b);
}

// The sum, or the best, of all threads' entries.
fn reduce(own: Entry, adding: bool) -> Entry {
    entries[thread] = own;
    workgroupBarrier();
    if thread < RUN {
        var run = entries[thread * RUN];
        for (var i = 1u; i < RUN; i++) {
            run = combine(run, entries[thread * RUN + i], adding);
        }
        runs[thread] = run;
    }
    workgroupBarrier();
    var whole = runs[0];
    for (var i = 1u; i < RUN; i++) {
        whole = combine(whole, runs[i], adding);
    }
    return whole;
}

fn best_of(own: Entry) -> Entry {
    return reduce(own, false);
}

fn sum_of(own: f32) -> f32 {
    return reduce(Entry(own, 0u), true).score;
}

// A bit test, since a compiler may assume that every float is finite.
fn all_finite() -> bool {
    var faults = 0.0;
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        faults += select(0.0, 1.0, (bitcast<u32>(logits[row + token]) & 0x7f800000u) == 0x7f800000u);
    }
    return sum_of(faults) == 0.0;
}

// The best of this thread's raw logits that rank after `last`.
fn own_best_after(last: Entry) -> Entry {
    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < VOCABULARY; token += THREADS) {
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
    var total = 0.0;
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        total += bounded_exp(logits[row + token] - highest);
    }
    let log_total = log(sum_of(total));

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
            results[result + 2u + 2u * turn] = bitcast<u32>((entry.score - highest) - log_total);
        }
    }
}

// Fills `scores` with the adjusted and masked logits, and returns the best.
fn adjust(draw: Draw) -> Entry {
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        scores[row + token] = logits[row + token];
    }
    storageBarrier();
    for (var index = thread; index < draw.adjustment_count; index += THREADS) {
        let at = draw.adjustments + 4u * index;
        let logit = logits[row + batch.words[at]];
        scores[row + batch.words[at]] = logit * float_at(at + select(2u, 1u, logit > 0.0)) + float_at(at + 3u);
    }
    storageBarrier();
    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < VOCABULARY; token += THREADS) {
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
        for (var token = thread; token < VOCABULARY; token += THREADS) {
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
                missing = select(min(max(u32(draw.top_p * f32(total)), 1u), total), draw.top_k, unit == 0.0);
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

// An exponential variate for one token. The shortest times decide the race, and there the built-in logarithm is
// allowed a large relative error, so they come from a series.
fn waiting_time(key: vec2<u32>, token: u32) -> f32 {
    let bits = scramble(scramble(token ^ key.x) + key.y) >> 1u;
    let u = min((f32(bits) + 0.5) * (1.0 / 2147483648.0), 0.9999999);
    let s = u / (2.0 - u);
    let z = s * s;
    let series = 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * (1.0 / 7.0 + z * (1.0 / 9.0)))));
    return select(-log(1.0 - u), series, u < 0.25);
}

fn race(draw: Draw, highest: f32) -> u32 {
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        scores[row + token] = bounded_exp((scores[row + token] - highest) * draw.coldness);
    }
    var least = 0.0;
    if draw.top_k > 0u && draw.top_k < VOCABULARY {
        least = cut_off(draw, least, 0.0);
    }
    if draw.top_p < 1.0 {
        var total = 0.0;
        for (var token = thread; token < VOCABULARY; token += THREADS) {
            total += select(0.0, scores[row + token], scores[row + token] >= least);
        }
        least = cut_off(draw, least, 2147483648.0 / sum_of(total));
    }
    // The best weight is exactly 1 only if the built-in exponential makes it so, and min-p must never exclude it.
    least = max(least, min(draw.min_p, 0.999999));

    var best = Entry(BELOW_ALL, NOBODY);
    for (var token = thread; token < VOCABULARY; token += THREADS) {
        let weight = scores[row + token];
        if weight >= least {
            best = better(best, Entry(weight / waiting_time(draw.key, token), token));
        }
    }
    return best_of(best).token;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    let draw = draw_at(first_y + group.y);
    let result = (first_y + group.y) * RESULT_WORDS;
    thread = index;
    row = (first_y + group.y) * STRIDE;

    let finite = all_finite();
    var token = draw.given;
    if draw.choice != GIVEN {
        let best = adjust(draw);
        token = best.token;
        if draw.choice == RANDOM {
            token = race(draw, best.score);
        }
    }
    token = min(token, VOCABULARY - 1u);
    if draw.logprobs != NO_LOGPROBS {
        report_logprobs(result, token, min(draw.logprobs, VOCABULARY));
    }
    if thread == 0u {
        results[result] = select(1u, 0u, finite);
        results[result + 1u] = token;
    }
}
