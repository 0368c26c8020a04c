// Takes rows up through their adapters, and adds that to a product's result.
//
// Threads: x is a column, and y a run of rows.
// Order: a rank's terms in order from zero, and then the product's result.
// Constants: WIDTH, STRIDE, REDUCED_STRIDE.

@group(1) @binding(1) var<storage, read> reduced: array<f32>;
@group(1) @binding(2) var<storage, read> sums: array<f32>;
@group(1) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = first_y + id.y;
    let count = run_length(row);
    if count == 0u || id.x >= WIDTH {
        return;
    }
    var delta = delta_of(adapter_of(row), 0u);
    var first = 0u;
    var part = 0u;
    while part + 1u < PARTS && id.x >= delta.end {
        first = delta.end;
        part++;
        delta = delta_of(adapter_of(row), part);
    }

    let at = (row + min(vec4(0u, 1u, 2u, 3u), vec4(count - 1u))) * REDUCED_STRIDE + part * RANK;
    var changes = vec4(0.0);
    for (var j = 0u; j < delta.rank; j++) {
        let weight = widen_pair(adapters[delta.up + j * row_words(delta.end - first) + (id.x - first) / 2u])[(id.x - first) % 2u];
        let operands = vec4(reduced[at.x + j], reduced[at.y + j], reduced[at.z + j], reduced[at.w + j]);
        changes = add_product(changes, round_operands(operands), vec4(weight));
    }
    for (var i = 0u; i < count; i++) {
        output[(row + i) * STRIDE + id.x] = flush_number(sums[(row + i) * STRIDE + id.x] + pinned(changes)[i]);
    }
}
