// The elementwise expressions that fusion found no matrix product for. A copy narrows a value for a product when
// other ops need it in f32 too.
//
// Threads: x is a column, y a row.

enum Expression : u32 { COPY, ADD, GATE, JOIN, HADAMARD };

struct Map {
    Input a, b;
    Output output;
    Expression expression;
    u32 a_width;
};

extern "C" __global__ void map(const Step* step, const Map map) {
    const u32 row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= map.output.rows(step)) return;
    float x = column < map.a_width ? map.a.row(row)[column] : 0.0f;
    if (map.expression == HADAMARD) x = hadamard(x);
    if (column >= map.output.width) return;
    if (map.expression == JOIN && column >= map.a_width) x = map.b.row(row)[column - map.a_width];
    if (map.expression == ADD) x += map.b.row(row)[column];
    if (map.expression == GATE) x = silu_gate(x, map.a.row(row)[map.output.width + column]);
    map.output.store_across_warp(row, column, x);
}
