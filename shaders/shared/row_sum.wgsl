// The end of a sum over a row. It has 1,024 lanes, and a workgroup has folded them twice and put them in `lanes`.

var<workgroup> lanes: array<f32, 256>;
var<workgroup> folded: array<f32, 16>;

fn every_sixteenth(at: u32) -> vec4<f32> {
    return vec4(lanes[at], lanes[at + 16u], lanes[at + 32u], lanes[at + 48u]);
}

fn folded_quad(at: u32) -> vec4<f32> {
    return vec4(folded[at], folded[at + 1u], folded[at + 2u], folded[at + 3u]);
}

// Every thread gets the result.
fn fold_row(index: u32) -> f32 {
    workgroupBarrier();
    if index < 16u {
        folded[index] = fold_sixteen(
            every_sixteenth(index), every_sixteenth(index + 64u),
            every_sixteenth(index + 128u), every_sixteenth(index + 192u),
        );
    }
    workgroupBarrier();
    return fold_sixteen(folded_quad(0u), folded_quad(4u), folded_quad(8u), folded_quad(12u));
}
