//! The counters, on access patterns whose cost is known.

use serde_json::Value;

use crate::gpu::*;

/// Runs one warp, and returns two of its counts.
fn count(gpu: &Gpu, body: &str, names: [&str; 2]) -> [u64; 2] {
    let source = format!(
        "KERNEL test(char* memory) {{
            __shared__ __align__(128) char cells[8192];
            unsigned t = threadIdx.x, shared = __cvta_generic_to_shared(cells);
            {body}
        }}"
    );
    let (kernel, memory) = (gpu.kernel(&source), gpu.allocate(8192));
    text_from("cudaSimTakeStats");
    gpu.run(kernel, shape(1, 32), &[memory]).unwrap();
    let stats: Value = serde_json::from_str(&text_from("cudaSimTakeStats")).unwrap();
    assert_eq!([&stats["launches"], &stats["allocations"], &stats["synchronizations"]], [1, 0, 1]);
    names.map(|name| stats["kernels"]["test"][name].as_u64().unwrap())
}

fn assembly(instruction: &str, shared: &str, global: &str) -> String {
    format!(
        r#"asm volatile("{{ .reg .b32 a<4>; {instruction}; }}" :: "r"(shared + ({shared})), "l"(memory + ({global})));"#
    )
}

#[test]
fn global_requests_count_sectors_and_distinct_bytes() {
    let gpu = Gpu::new();
    for (instruction, offset, direction, expected) in [
        ("ld.global.u32 a0, [%1]", "4 * t", "load", [4, 128]),
        ("ld.global.u32 a0, [%1]", "4 * t + 4", "load", [5, 128]),
        ("ld.global.u32 a0, [%1]", "128 * t", "load", [32, 128]),
        ("ld.global.u32 a0, [%1]", "0", "load", [1, 4]),
        ("ld.global.nc.v4.u32 {a0, a1, a2, a3}, [%1]", "16 * t", "load", [16, 512]),
        ("cp.async.cg.shared.global [%0], [%1], 16", "32 * t", "load", [32, 512]),
        ("cp.async.cg.shared.global [%0], [%1], 16, 0", "16 * t", "load", [0, 0]),
        ("st.global.u16 [%1], 0", "4 * t", "store", [4, 64]),
    ] {
        let names = [&format!("global_{direction}_sectors")[..], &format!("global_{direction}_bytes")];
        assert_eq!(count(&gpu, &assembly(instruction, "16 * t", offset), names), expected, "{instruction} at {offset}");
    }
}

#[test]
fn shared_requests_count_bank_conflicts() {
    let gpu = Gpu::new();
    let matrix = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {a0, a1, a2, a3}, [%0]";
    for (instruction, offset, conflicts) in [
        ("ld.shared.u32 a0, [%0]", "4 * t", 0),
        ("ld.shared.u32 a0, [%0]", "0", 0),
        ("ld.shared.u32 a0, [%0]", "8 * t", 1),
        ("ld.shared.u32 a0, [%0]", "128 * t", 31),
        ("ld.shared.u32 a0, [%0]", "132 * t", 0),
        ("st.shared.u8 [%0], 0", "t", 0),
        ("ld.shared.v2.u32 {a0, a1}, [%0]", "8 * t", 0),
        ("ld.shared.v2.u32 {a0, a1}, [%0]", "16 * t", 2),
        ("st.shared.v4.u32 [%0], {0, 0, 0, 0}", "16 * t", 0),
        ("cp.async.cg.shared.global [%0], [%1], 16", "32 * t", 4),
        (matrix, "128 * t", 28),
        (matrix, "128 * t + 16 * (t % 8)", 0),
    ] {
        let found = count(&gpu, &assembly(instruction, offset, "0"), ["shared_requests", "shared_conflicts"]);
        assert_eq!(found, [1, conflicts], "{instruction} at {offset}");
    }
}
