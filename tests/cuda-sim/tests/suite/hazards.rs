//! Bugs that a GPU often forgives, and that the stand-in turns into wrong answers.

use crate::gpu::*;

const POISON: u32 = u32::MAX;

#[test]
fn fresh_memory_is_poison() {
    let gpu = Gpu::new();
    let large = gpu.allocate(1 << 30);
    assert!(gpu.download::<f32>(large + (1 << 29), 4).iter().all(|x| x.is_nan()));
    // Only the first block writes, and the second must not find what it left.
    let source = "KERNEL test(unsigned* out, int writers) {
        __shared__ volatile unsigned cell;
        if (blockIdx.x < writers) cell = 7;
        atomicMax(out, cell);
    }";
    for (writers, expected) in [(1, POISON), (2, 7)] {
        let out = gpu.upload(&[0u32]);
        gpu.run(gpu.kernel(source), shape(2, 1), &[out, writers]).unwrap();
        assert_eq!(gpu.download::<u32>(out, 1), [expected]);
    }
}

#[test]
fn a_missing_barrier_shows() {
    let gpu = Gpu::new();
    let source = "KERNEL test(unsigned* out, int barrier) {
        __shared__ unsigned cells[64];
        cells[threadIdx.x] = threadIdx.x;
        if (barrier) __syncthreads();
        out[threadIdx.x] = cells[63 - threadIdx.x];
    }";
    assert!(gpu.results::<u32>(source, shape(1, 64), &[0]).contains(&POISON));
    assert_eq!(gpu.results::<u32>(source, shape(1, 64), &[1]), Vec::from_iter((0..64).rev()));
}

#[test]
fn an_asynchronous_copy_spoils_its_destination_until_its_wait() {
    let gpu = Gpu::new();
    let from = gpu.upload(&[1u32, 2, 3, 4]);
    for (wait, expected) in [
        ("", [POISON; 8]),
        ("cp.async.wait_group 2;", [POISON; 8]),
        ("cp.async.wait_group 1;", [1, 2, 3, 4, POISON, POISON, POISON, POISON]),
        ("cp.async.wait_group 0;", [1, 2, 3, 4, 1, 2, 0, 0]),
        ("cp.async.wait_all;", [1, 2, 3, 4, 1, 2, 0, 0]),
    ] {
        let source = r#"KERNEL test(unsigned* out, unsigned* from) {
            __shared__ __align__(16) volatile unsigned cells[8];
            for (int i = 0; i < 8; i++) cells[i] = 9;
            unsigned to = __cvta_generic_to_shared((void*)cells);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.commit_group;"
                         "cp.async.ca.shared.global [%0+16], [%1], 16, 8; cp.async.commit_group;"
                         "WAIT" :: "r"(to), "l"(from) : "memory");
            for (int i = 0; i < 8; i++) out[i] = cells[i];
        }"#;
        assert_eq!(gpu.results::<[u32; 8]>(&source.replace("WAIT", wait), shape(1, 1), &[from]), [expected], "{wait}");
    }
}

#[test]
fn a_shuffle_from_a_lane_that_takes_no_part_is_poison() {
    let source = "KERNEL test(unsigned* out) { out[threadIdx.x] = __shfl_down_sync(~0u, threadIdx.x, 1); }";
    assert_eq!(Gpu::new().results::<u32>(source, shape(1, 3), &[]), [1, 2, POISON]);
}
