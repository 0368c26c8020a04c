// Draws, with no sort. Cut-offs come from a radix selection over integer masses, and the token from a race in which
// each has its own noise, so neither depends on the order in which threads run. The host defines RESULT_WORDS.
//
// Threads: a block is a draw, and each thread takes every 1,024th token.
// Memory: `scores` is scratch. `lockstep_core::wire` has the layout of a result.
// Order: a sum over a row, of which each thread has one lane.

constexpr u32 WARPS = 32;
constexpr u32 THREADS = WARPS * WARP;
constexpr u32 NOBODY = 0xffffffff;

struct Sample {
    Input logits;
    float* scores;
    u32* results;
    u32 vocabulary;
};

// Calls `use(token, score)` for each of this thread's tokens.
template <typename Use>
INLINE void for_own_tokens(const float* scores, u32 vocabulary, Use use) {
    for_own<THREADS>(vocabulary, [=](u32 token) { return scores[token]; }, use);
}

struct Entry {
    float score = -3.4028234e38f;
    u32 token = NOBODY;

    INLINE bool beats(Entry other) const {
        return score > other.score || (score == other.score && token < other.token);
    }

    INLINE void meet(Entry other) {
        if (other.beats(*this)) *this = other;
    }
};

INLINE Entry warp_best(Entry own) {
#pragma unroll
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        own.meet({__shfl_xor_sync(ALL_LANES, own.score, distance), __shfl_xor_sync(ALL_LANES, own.token, distance)});
    }
    return own;
}

INLINE Entry block_best(Entry own) {
    __shared__ float scores[WARPS];
    __shared__ u32 tokens[WARPS];
    own = warp_best(own);
    __syncthreads();
    if (threadIdx.x % WARP == 0) {
        scores[threadIdx.x / WARP] = own.score;
        tokens[threadIdx.x / WARP] = own.token;
    }
    __syncthreads();
    return warp_best({scores[threadIdx.x % WARP], tokens[threadIdx.x % WARP]});
}

// `own` is the best of this thread's logits.
INLINE void report_logprobs(u32* result, const float* logits, u32 vocabulary, Entry own, u32 chosen, u32 count) {
    const float highest = block_best(own).score;
    float total = 0.0f;
    for_own_tokens(logits, vocabulary, [&](u32, float logit) { total += exponential(logit - highest); });
    const float log_total = logarithm(block_sum<WARPS>(total));
    if (threadIdx.x == 0) result[2] = __float_as_uint((logits[chosen] - highest) - log_total);

    for (u32 rank = 0; rank < count; rank++) {
        const Entry best = block_best(own);
        if (best.token == own.token && own.token != NOBODY) {
            result[3 + 2 * rank] = best.token;
            result[4 + 2 * rank] = __float_as_uint((best.score - highest) - log_total);
            own = {};
            for_own_tokens(logits, vocabulary, [&](u32 token, float logit) {
                if (best.beats({logit, token})) own.meet({logit, token});
            });
        }
    }
}

// Fills `scores` with the adjusted and masked logits, and returns the best of this thread's.
INLINE Entry adjust(float* scores, const float* logits, u32 vocabulary, const Step* step, const Draw& draw) {
    for_own_tokens(logits, vocabulary, [&](u32 token, float logit) { scores[token] = logit; });
    __syncthreads();
    for (u32 index = threadIdx.x; index < draw.adjustment_count; index += THREADS) {
        const Adjustment entry = step->at<Adjustment>(draw.adjustments)[index];
        const float logit = logits[entry.token];
        scores[entry.token] = logit * (logit > 0.0f ? entry.if_positive : entry.if_negative) + entry.add;
    }
    __syncthreads();
    // A pass of its own, since the next has no register to spare. Each thread reads back only what it wrote.
    const u32 masked = draw.mask == NO_MASK ? 0 : vocabulary;
#pragma unroll 1
    for (u32 token = threadIdx.x; token < masked; token += THREADS) {
        if ((step->at<u32>(draw.mask)[token / 32] >> token % 32 & 1) == 0) scores[token] = LOWEST;
    }
    Entry own;
    for_own_tokens(scores, vocabulary, [&](u32 token, float score) { own.meet({score, token}); });
    return own;
}

// The greatest weight such that the weights from it upwards have the mass needed. Weights are not negative, so they
// order as their bits do, and each pass fixes one byte of the answer.
template <typename Mass, typename Needed>
INLINE float cut_off(const float* weights, u32 vocabulary, Mass mass, Needed needed) {
    __shared__ u32 bins[256], chosen_bin;
    u32 known = 0, missing = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
        if (threadIdx.x < 256) bins[threadIdx.x] = 0;
        __syncthreads();
        for_own_tokens(weights, vocabulary, [&](u32, float weight) {
            const u32 bits = __float_as_uint(weight) >> shift, own = mass(weight);
            if (own > 0 && bits >> 8 == known) atomicAdd(&bins[bits & 255], own);
        });
        __syncthreads();
        if (threadIdx.x == 0) {
            if (shift == 24) {
                u32 total = 0;
                for (u32 bin = 0; bin < 256; bin++) total += bins[bin];
                missing = needed(total);
            }
            u32 bin = 255;
            for (; bin > 0 && bins[bin] < missing; bin--) missing -= bins[bin];
            chosen_bin = bin;
        }
        __syncthreads();
        known = known << 8 | chosen_bin;
    }
    return __uint_as_float(known);
}

INLINE u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

INLINE float uniform_noise(const Draw& draw, u32 token) {
    const u32 bits = scramble(scramble(token ^ draw.key[0]) + draw.key[1]) >> 1;
    return fminf((float(bits) + 0.5f) * 0x1p-31f, 0.9999999f);
}

INLINE float waiting_time(float u) {
    return fmaxf(u, u < 0.25f ? twice_atanh(u * reciprocal(2.0f - u)) : -logarithm(1.0f - u));
}

INLINE u32 race(float* weights, u32 vocabulary, const Draw& draw, float highest) {
    for_own_tokens(weights, vocabulary,
                   [&](u32 token, float score) { weights[token] = exponential((score - highest) * draw.coldness); });
    float least = 0.0f;
    if (draw.top_k > 0 && draw.top_k < vocabulary) {
        least = cut_off(weights, vocabulary, [](float) { return 1u; }, [&](u32) { return draw.top_k; });
    }
    if (draw.top_p < 1.0f) {
        float total = 0.0f;
        for_own_tokens(weights, vocabulary, [&](u32, float weight) { total += weight >= least ? weight : 0.0f; });
        const float unit = 0x1p31f * reciprocal(block_sum<WARPS>(total));
        const auto mass = [=](float weight) { return weight >= least ? u32(weight * unit) : 0u; };
        const auto needed = [&](u32 all) { return min(max(u32(draw.top_p * float(all)), 1u), all); };
        least = cut_off(weights, vocabulary, mass, needed);
    }
    least = fmaxf(least, draw.min_p);

    Entry own;
    for_own_tokens(weights, vocabulary, [&](u32 token, float weight) {
        const float u = uniform_noise(draw, token);
        // A waiting time is at least its uniform, so most tokens lose before the logarithm.
        if (weight >= least && weight >= 0.99f * own.score * u) own.meet({weight * reciprocal(waiting_time(u)), token});
    });
    return block_best(own).token;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) sample(const Step* step, const Sample sample) {
    if (blockIdx.y >= step->draws) return;
    const Draw& draw = step->draw(blockIdx.y);
    const u32 vocabulary = sample.vocabulary;
    const float* logits = sample.logits.row(blockIdx.y);
    float* scores = sample.scores + blockIdx.y * sample.logits.stride;
    u32* result = sample.results + blockIdx.y * RESULT_WORDS;

    // Zero times anything finite is zero, and times anything else NaN.
    Entry raw;
    float fault = 0.0f;
    for_own_tokens(logits, vocabulary, [&](u32 token, float logit) {
        raw.meet({logit, token});
        fault += logit * 0.0f;
    });
    const bool finite = block_sum<WARPS>(fault) == 0.0f;
    if (threadIdx.x == 0) result[0] = !finite;
    if (!finite) return;

    u32 token = draw.given;
    if (draw.choice == GREEDY && draw.adjustment_count == 0 && draw.mask == NO_MASK) {
        token = block_best(raw).token;
    } else if (draw.choice != GIVEN) {
        const Entry best = block_best(adjust(scores, logits, vocabulary, step, draw));
        token = min(draw.choice == GREEDY ? best.token : race(scores, vocabulary, draw, best.score), vocabulary - 1);
    }
    if (threadIdx.x == 0) result[1] = token;
    if (draw.logprobs != NO_LOGPROBS) report_logprobs(result, logits, vocabulary, raw, token, draw.logprobs);
}
