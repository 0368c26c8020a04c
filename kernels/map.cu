// The elementwise expressions that fusion found no matrix product for. A copy narrows a value for a product when
// other ops need it in f32 too, or when experts need each of its slots as a row of its own.
//
// Threads: x is a column, y a row, and z such a slot.

enum Expression : u32 { COPY, ADD, GATE, SHARED_GATE, JOIN, SCALE, SOFT_CAP, HADAMARD };

struct Map {
    Input a, b;
    Output output;
    Expression expression;
    // Of one part of a join.
    u32 a_width, b_width;
    float number;
    Curve curve;

    INLINE float at(u32 row, u32 column) const {
        if (expression == JOIN) {
            const u32 part = column / (a_width + b_width), within = column % (a_width + b_width);
            return within < a_width ? a.row(row)[part * a_width + within] : b.row(row)[column - (part + 1) * a_width];
        }
        const float x = a.row(row)[expression == SHARED_GATE ? 0 : column];
        if (expression == ADD) return x + b.row(row)[column];
        if (expression == GATE || expression == SHARED_GATE) return curve.gated(x, b.row(row)[column]);
        if (expression == SCALE) return x * number;
        if (expression != SOFT_CAP) return x;
        const float e = exponential(x * (-2.0f * reciprocal(number)));
        return (1.0f - e) * reciprocal(1.0f + e) * number;
    }
};

extern "C" __global__ void map(const Step* step, const Map map) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x, width = map.output.width;
    if (row >= map.output.rows(step)) return;
    float x = column < width ? map.at(row, blockIdx.z * width + column) : 0.0f;
    if (map.expression == HADAMARD) x = hadamard(x);
    if (column < width) map.output.store_across_warp(row * gridDim.z + blockIdx.z, column, x);
}
