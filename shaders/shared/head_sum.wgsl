// The end of a sum over a head or over the experts, whose lanes the first 32 threads have put in `lanes`.

const HEAD_LANES = 32u;

var<workgroup> lanes: array<f32, HEAD_LANES>;

fn lane_quad(at: u32) -> vec4<f32> {
    return vec4(lanes[at], lanes[at + 1u], lanes[at + 2u], lanes[at + 3u]);
}

fn folded_quad(at: u32) -> vec4<f32> {
    return pinned(lane_quad(at) + lane_quad(at + 16u));
}

// Every thread gets the result.
fn fold_head() -> f32 {
    workgroupBarrier();
    return fold_sixteen(folded_quad(0u), folded_quad(4u), folded_quad(8u), folded_quad(12u));
}
