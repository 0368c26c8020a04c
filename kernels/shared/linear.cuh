// What the matrix kernels share. For those with weights in floats, the host defines FORMAT. linear_exact.cu has its own
// memory and order.
//
// Memory: weights are the rows of an `mma`, stored as lanes hold them: [tile of 16 outputs][16 terms][lane], 16 bytes
// each. Tokens are its columns, and are plain rows in memory. Depth is padded with zeros to whole stages. Under a
// gate, a tile is eight gates and then the eight values that they gate, so one lane has both.
//
// Order: the stages are cut into SEGMENTS runs. Each run is one chain of `mma` from zero, the runs are added in order,
// and then the bias. Both kernels do exactly that, so a token's bits do not depend on how many others there are.
//
// If the host defines INDEXED as true, there are experts, each packed as a matrix of its own, and a block works on one
// bin. Every slot of every token then counts as a row.

// A stage is 64 terms: four `mma` deep, and eight 16-byte chunks of a token's row.
constexpr u32 STAGE_MMAS = 4;
constexpr u32 STAGE_CHUNKS = 8;

enum Epilogue : u32 { PLAIN, ADD, GATE };

struct Linear {
    const uint4* weights;
    const uint4* input;
    // In packed order. Null if there is none.
    const float* bias;
    Input addend;
    Output output;
    // As sort.cu leaves them. Null if slot i takes expert i.
    const Bin* bins;
    const u32* entries;
    u32 stages;
    Epilogue epilogue;
    Curve curve;
    // Tiles in an expert, slots in a token, and slots that read one row of the input.
    u32 expert_tiles, slots, sharing;

    // A block has nothing to do if its bin's first row is not before its end.
    INLINE Bin bin(const Step* step, u32 index, u32 height) const {
        if (!INDEXED) return {0, index * height, output.rows(step)};
        return bins ? bins[index] : Bin{index % slots, index / slots * height, output.rows(step)};
    }

    // Rows past the end of a bin repeat its last.
    INLINE u32 output_row(const Bin& bin, u32 row) const {
        row = min(row, bin.end - 1);
        return !INDEXED ? row : bins ? __ldg(entries + row) : row * slots + bin.expert;
    }

    INLINE u32 input_row(const Bin& bin, u32 row) const { return output_row(bin, row) / (INDEXED ? sharing : 1); }

    // An expert's tile among those of all experts.
    INLINE u32 packed_tile(const Bin& bin, u32 tile) const { return bin.expert * expert_tiles + tile; }

    INLINE u32 segment_stages() const { return (stages + SEGMENTS - 1) / SEGMENTS; }

    INLINE const uint4* weights_at(u32 tile, u32 stage) const {
        return weights + (u64(tile) * stages + stage) * (STAGE_MMAS * WARP);
    }

    INLINE const uint4* input_at(u32 row, u32 stage) const {
        return input + (u64(row) * stages + stage) * STAGE_CHUNKS;
    }

    INLINE void store(u32 row, u32 column, const Bin& bin, float x) const {
        if (row < bin.end && column < output.width) output.store(INDEXED ? output_row(bin, row) : row, column, x);
    }

    // Any place will do for a sum that is not stored, and having no branch lets all the loads start together.
    INLINE float addend_at(u32 row, u32 column, const Bin& bin) const {
        return __ldg(addend.row(min(row, bin.end - 1)) + min(column, output.width - 1));
    }

    // Takes a warp's sums for some consecutive tiles and groups of eight rows. Every load comes before any store.
    template <u32 tiles, u32 groups>
    INLINE void finish(float4 (&sums)[tiles][groups], u32 first_tile, u32 first_row, const Bin& bin) const {
        const u32 g = threadIdx.x % WARP / 4;
        const auto for_each = [&](auto use) {
#pragma unroll
            for (u32 i = 0; i < tiles * groups; i++) {
                use(sums[i / groups][i % groups], first_row + i % groups * 8 + threadIdx.x % 4 * 2,
                    first_tile + i / groups);
            }
        };
        if (bias) {
            for_each([&](float4& sum, u32, u32 tile) {
                const float* own = bias + packed_tile(bin, tile) * 16 + g;
                const float upper = __ldg(own), lower = __ldg(own + 8);
                sum = sum + float4{upper, upper, lower, lower};
            });
        }
        for_each([](float4& sum, u32, u32) { sum = {flush(sum.x), flush(sum.y), flush(sum.z), flush(sum.w)}; });
        if (!INDEXED && epilogue == ADD) {
            for_each([&](float4& sum, u32 row, u32 tile) {
                const u32 column = tile * 16 + g;
                sum = sum + float4{addend_at(row, column, bin), addend_at(row + 1, column, bin),
                                   addend_at(row, column + 8, bin), addend_at(row + 1, column + 8, bin)};
            });
        }
        if (epilogue == GATE) {
            for_each([&](float4 sum, u32 row, u32 tile) {
                store(row, tile * 8 + g, bin, curve.gated(sum.x, sum.z));
                store(row + 1, tile * 8 + g, bin, curve.gated(sum.y, sum.w));
            });
        } else {
            for_each([&](float4 sum, u32 row, u32 tile) {
                store(row, tile * 16 + g, bin, sum.x);
                store(row + 1, tile * 16 + g, bin, sum.y);
                store(row, tile * 16 + g + 8, bin, sum.z);
                store(row + 1, tile * 16 + g + 8, bin, sum.w);
            });
        }
    }
};
