// What the two matrix kernels share. The host defines FORMAT.
//
// Memory: weights are the rows of an `mma`, stored as lanes hold them: [tile of 16 outputs][16 terms][lane], 16 bytes
// each. Tokens are its columns, and are plain rows in memory. Depth is padded with zeros to whole stages. Under a
// gate, a tile is eight gates and then the eight values that they gate, so one lane has both.
//
// Order: the stages are cut into SEGMENTS runs. Each run is one chain of `mma` from zero, the runs are added in order,
// and then the bias. Both kernels do exactly that, so a token's bits do not depend on how many others there are.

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
    u32 stages;
    Epilogue epilogue;

    INLINE u32 segment_stages() const { return (stages + SEGMENTS - 1) / SEGMENTS; }

    INLINE const uint4* weights_at(u32 tile, u32 stage) const {
        return weights + (u64(tile) * stages + stage) * (STAGE_MMAS * WARP);
    }

    INLINE const uint4* input_at(u32 row, u32 stage) const {
        return input + (u64(row) * stages + stage) * STAGE_CHUNKS;
    }

    INLINE void store(u32 row, u32 column, float sum) const {
        if (column < output.width) output.store(row, column, epilogue == ADD ? sum + addend.row(row)[column] : sum);
    }

    INLINE void finish_row(u32 row, u32 tile, float upper, float lower) const {
        const u32 g = threadIdx.x % WARP / 4;
        if (epilogue == GATE) {
            store(row, tile * 8 + g, silu_gate(upper, lower));
        } else {
            store(row, tile * 16 + g, upper);
            store(row, tile * 16 + g + 8, lower);
        }
    }

    // Takes a warp's sums for one tile and the eight rows from `first_row`.
    INLINE void finish(u32 tile, u32 first_row, u32 rows, float4 sums) const {
        const u32 lane = threadIdx.x % WARP, row = first_row + lane % 4 * 2;
        if (bias) {
            const float upper = bias[tile * 16 + lane / 4], lower = bias[tile * 16 + lane / 4 + 8];
            sums = sums + float4{upper, upper, lower, lower};
        }
        if (row < rows) finish_row(row, tile, sums.x, sums.z);
        if (row + 1 < rows) finish_row(row + 1, tile, sums.y, sums.w);
    }
};
