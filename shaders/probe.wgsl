// Measures the limits that the other kernels are judged by. It stores its result only if that has a value which it
// never does, so that the work cannot be optimised away.
//
// Threads: x is any number of workgroups. The step's token count is the rounds that each thread does: one coalesced
// 16-byte load if READS, and otherwise 32 multiply-adds.
// Constants: READS.

@group(1) @binding(0) var<storage, read_write> memory: array<vec4<f32>>;

fn advance(m: mat4x4<f32>, x: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(m[0], x, x), fma(m[1], x, x), fma(m[2], x, x), fma(m[3], x, x));
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    let factor = vec4(f32(id.x)) * vec4(1e-7, 2e-7, 3e-7, 4e-7);
    var a = mat4x4(factor, factor.yzwx, factor.zwxy, factor.wxyz);
    var b = a * 0.5;
    for (var turn = 0u; turn < batch.tokens; turn++) {
        if READS {
            a[0] += memory[turn * groups.x * 256u + id.x];
        } else {
            a = advance(a, factor);
            b = advance(b, factor);
        }
    }
    let total = (a + b) * vec4(1.0);
    if total.x + total.y + total.z + total.w == -1.0 {
        memory[0] = total;
    }
}
