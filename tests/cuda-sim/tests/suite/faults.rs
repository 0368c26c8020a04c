//! Bugs that the stand-in refuses outright.

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC_SHARED;

use crate::gpu::*;

const FILL: &str = "KERNEL test(int* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = i;
}";

#[test]
fn an_overrun_names_its_kernel_instruction_block_and_thread_and_sticks_until_release() {
    let gpu = Gpu::new();
    let (kernel, out) = (gpu.kernel(FILL), gpu.allocate(400));
    gpu.run(kernel, shape(2, 64), &[out, 100]).unwrap();
    gpu.launch(kernel, shape(2, 64), &[out, 101]).unwrap();
    assert_fails(gpu.synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "test: `st.global.");
    let place = "block [1, 0, 0], thread [36, 0, 0]: out of bounds: 4 bytes at offset 400 of an allocation of 400";
    assert_fails(cu!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_ILLEGAL_ADDRESS, place);
    drop(gpu);
    Gpu::new().allocate(4);
}

#[test]
fn bad_global_addresses_fault() {
    type Spoil = fn(&Gpu, u64) -> u64;
    let cases: [(Spoil, _, _); 4] = [
        (|_, out| out - 4, CUDA_ERROR_ILLEGAL_ADDRESS, "offset -4 of"),
        (|_, out| out + 2, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: 4 bytes"),
        (|gpu, _| gpu.pinned(0) as u64, CUDA_ERROR_ILLEGAL_ADDRESS, "not device memory"),
        (|_, out| cu!(cuMemFree_v2(out)).map(|()| out).unwrap(), CUDA_ERROR_ILLEGAL_ADDRESS, "freed"),
    ];
    for (spoil, code, words) in cases {
        let gpu = Gpu::new();
        assert_fails(gpu.run(gpu.kernel(FILL), shape(1, 1), &[spoil(&gpu, gpu.allocate(64)), 1]), code, words);
    }
}

#[test]
fn shared_and_local_memory_have_bounds() {
    for (declaration, space) in
        [("__shared__ int a[32]", "shared"), ("extern __shared__ int a[]", "shared"), ("int a[32]", "local")]
    {
        let gpu = Gpu::new();
        let source = format!("KERNEL test(int* out, int i, int j) {{ {declaration}; a[i] = 7; *out = a[j]; }}");
        let (kernel, out) = (gpu.kernel(&source), gpu.allocate(4));
        let shape = Shape { shared: if declaration.starts_with("extern") { 128 } else { 0 }, ..shape(1, 1) };
        gpu.run(kernel, shape, &[out, 31, 31]).unwrap();
        assert_eq!(gpu.download::<i32>(out, 1), [7]);
        let words = format!("offset 128 of 128 bytes of {space} memory");
        assert_fails(gpu.run(kernel, shape, &[out, 31, 32]), CUDA_ERROR_ILLEGAL_ADDRESS, &words);
    }
}

#[test]
fn launches_keep_to_the_limits() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel("KERNEL __launch_bounds__(128) test() {}");
    let shared = |shared| Shape { shared, ..shape(1, 128) };
    for (shape, words) in [
        (shape(0, 32), "a grid of"),
        (Shape { grid: [1, 65_536, 1], ..shape(1, 32) }, "a grid of"),
        (Shape { block: [1, 1, 65], ..shape(1, 32) }, "a block of"),
        (shape(1, 129), "may have 128 threads"),
        (shared((48 << 10) + 1), "dynamic shared memory"),
    ] {
        assert_fails(gpu.launch(kernel, shape, &[]), CUDA_ERROR_INVALID_VALUE, words);
    }
    assert_fails(cu!(cuFuncSetAttribute(kernel, DYNAMIC_SHARED, (99 << 10) + 1)), CUDA_ERROR_INVALID_VALUE, "opt in");
    cu!(cuFuncSetAttribute(kernel, DYNAMIC_SHARED, 99 << 10)).unwrap();
    gpu.run(kernel, shared(99 << 10), &[]).unwrap();
}

#[test]
fn a_block_must_fit_the_register_file() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        "KERNEL test(volatile int* p) {
            int held[100];
            _Pragma(\"unroll\") for (int i = 0; i < 100; i++) held[i] = p[i];
            _Pragma(\"unroll\") for (int i = 0; i < 100; i++) p[i] = held[99 - i];
        }",
    );
    let memory = gpu.allocate(400);
    assert_fails(gpu.launch(kernel, shape(1, 1024), &[memory]), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "registers");
    gpu.run(kernel, shape(1, 256), &[memory]).unwrap();
}

#[test]
fn threads_must_agree_on_barriers() {
    let source = "KERNEL test(int* out, int split) {
        if (threadIdx.x < split) { out[0] = 1; asm volatile(\"bar.sync 0; // first\"); }
        else { asm volatile(\"bar.sync 0; // second\"); out[1] = 2; }
    }";
    for (split, words) in [(16, "never arrive"), (32, "a different barrier")] {
        let gpu = Gpu::new();
        let (kernel, out) = (gpu.kernel(source), gpu.allocate(8));
        gpu.run(kernel, shape(1, 64), &[out, 64]).unwrap();
        assert_fails(gpu.run(kernel, shape(1, 64), &[out, split]), CUDA_ERROR_ILLEGAL_INSTRUCTION, words);
    }
}

#[test]
fn modules_that_cannot_run_are_refused() {
    let gpu = Gpu::new();
    for (body, words) in [
        (r#"asm volatile("pmevent 1;");"#, "test: `pmevent 1`: unknown instruction"),
        (r#"asm("add.sat.s32 %0, %0, %0;" : "+r"(*p));"#, ".sat is not emulated"),
    ] {
        assert_fails(gpu.load(&compile(&format!("KERNEL test(int* p) {{ {body} }}"))), CUDA_ERROR_INVALID_PTX, words);
    }
    assert_fails(gpu.load(&compile_with(FILL, &["-arch=sm_90"])), CUDA_ERROR_INVALID_IMAGE, "-lineinfo");
    assert_fails(gpu.load(&compile_with(FILL, &["-arch=sm_80", "-lineinfo"])), CUDA_ERROR_NO_BINARY_FOR_GPU, "sm_80");
}

#[test]
fn host_calls_are_checked() {
    let gpu = Gpu::new();
    let (memory, stream) = (gpu.allocate(16), gpu.new_stream());
    assert_fails(cu!(cuMemsetD8Async(memory + 1, 0, 16, stream)), CUDA_ERROR_INVALID_VALUE, "out of bounds");
    let pinned = gpu.pinned(0).cast();
    assert_fails(cu!(cuMemcpyDtoHAsync_v2(pinned, memory, 8, stream)), CUDA_ERROR_INVALID_VALUE, "4 are pinned");
    assert_fails(cu!(cuMemAlloc_v2(&mut 0, usize::MAX)), CUDA_ERROR_OUT_OF_MEMORY, "are free");
    cu!(cuMemFree_v2(memory)).unwrap();
    assert_fails(cu!(cuMemFree_v2(memory)), CUDA_ERROR_INVALID_VALUE, "not the start");
    cu!(cuStreamDestroy_v2(stream)).unwrap();
    assert_fails(cu!(cuStreamSynchronize(stream)), CUDA_ERROR_INVALID_HANDLE, "no stream");
    let elsewhere = std::thread::spawn(|| cu!(cuMemAlloc_v2(&mut 0, 4))).join().unwrap();
    assert_fails(elsewhere, CUDA_ERROR_INVALID_CONTEXT, "no current context");
}
