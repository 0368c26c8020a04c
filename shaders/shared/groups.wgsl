// The groups of 16 dimensions that a quantised cache rotates.

alias Group = array<vec4<f32>, 4>;

fn butterflies(x: vec4<f32>) -> vec4<f32> {
    let once = pinned(x.yxwz + vec4(x.x, -x.y, x.z, -x.w));
    return pinned(once.zwxy + vec4(once.xy, -once.zw));
}

// `lockstep_core::kv::hadamard`.
fn hadamard(group: Group) -> Group {
    let a = Group(butterflies(group[0]), butterflies(group[1]), butterflies(group[2]), butterflies(group[3]));
    let b = Group(pinned(a[0] + a[1]), pinned(a[0] - a[1]), pinned(a[2] + a[3]), pinned(a[2] - a[3]));
    return Group(
        pinned((b[0] + b[2]) * 0.25), pinned((b[1] + b[3]) * 0.25),
        pinned((b[0] - b[2]) * 0.25), pinned((b[1] - b[3]) * 0.25),
    );
}
