//! Graphs replay what was captured, and a capture that breaks a rule fails.

use std::ptr::null_mut;

use cudarc::driver::sys::{
    CUgraphExec,
    CUstreamCaptureMode::{self, *},
};

use crate::gpu::*;

fn capture(gpu: &Gpu, mode: CUstreamCaptureMode, calls: impl FnOnce()) -> Result<CUgraphExec> {
    let (mut graph, mut executable) = (null_mut(), null_mut());
    cu!(cuStreamBeginCapture_v2(gpu.stream, mode)).unwrap();
    calls();
    cu!(cuStreamEndCapture(gpu.stream, &mut graph))?;
    cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0))?;
    cu!(cuGraphDestroy(graph)).map(|()| executable)
}

#[test]
fn a_graph_runs_when_launched_and_checks_its_addresses_each_time() {
    let gpu = Gpu::new();
    let (kernel, sum) = (gpu.kernel("KERNEL test(int* sum, int step) { *sum += step; }"), gpu.upload(&[0]));
    let graph = capture(&gpu, CU_STREAM_CAPTURE_MODE_GLOBAL, || gpu.launch(kernel, shape(1, 1), &[sum, 5]).unwrap());
    let graph = graph.unwrap();
    for expected in [0, 5, 10] {
        assert_eq!(gpu.download::<i32>(sum, 1), [expected]);
        cu!(cuGraphLaunch(graph, gpu.stream)).unwrap();
    }
    cu!(cuMemFree_v2(sum)).unwrap();
    cu!(cuGraphLaunch(graph, gpu.stream)).unwrap();
    assert_fails(gpu.synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "freed");
}

#[test]
fn a_forbidden_call_breaks_the_capture() {
    let gpu = Gpu::new();
    let (memory, before) = (gpu.allocate(1), gpu.record(gpu.new_stream()));
    let unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    let cases: [(&dyn Fn() -> Result, _); 7] = [
        (&|| cu!(cuMemAlloc_v2(&mut 0, 4)), unsupported),
        (&|| cu!(cuMemFree_v2(memory)), unsupported),
        (&|| gpu.synchronize(), unsupported),
        (&|| cu!(cuCtxSynchronize()), unsupported),
        (&|| cu!(cuMemcpyHtoDAsync_v2(memory, [0u8].as_ptr().cast(), 1, gpu.stream)), unsupported),
        (&|| cu!(cuStreamWaitEvent(gpu.stream, before, 0)), CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
        (&|| cu!(cuEventSynchronize(gpu.record(gpu.stream))), CUDA_ERROR_CAPTURED_EVENT),
    ];
    for (call, code) in cases {
        let graph = capture(&gpu, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, || assert_fails(call(), code, "capture"));
        assert_fails(graph, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "broke the capture");
        gpu.synchronize().unwrap();
    }
}

#[test]
fn only_a_global_capture_binds_other_threads() {
    let gpu = Gpu::new();
    let mut context = null_mut();
    cu!(cuCtxGetCurrent(&mut context)).unwrap();
    let context = context as usize;
    let allocate = move || cu!(cuCtxSetCurrent(context as _)).and_then(|()| cu!(cuMemAlloc_v2(&mut 0, 4)));
    for (mode, allowed) in [(CU_STREAM_CAPTURE_MODE_GLOBAL, false), (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, true)] {
        let graph = capture(&gpu, mode, || assert_eq!(std::thread::spawn(allocate).join().unwrap().is_ok(), allowed));
        assert_eq!(graph.is_ok(), allowed);
    }
}

#[test]
fn a_stream_that_forks_from_a_capture_must_join_it() {
    let gpu = Gpu::new();
    let (side, cell) = (gpu.new_stream(), gpu.allocate(1));
    let fork = |join| {
        capture(&gpu, CU_STREAM_CAPTURE_MODE_GLOBAL, || {
            cu!(cuStreamWaitEvent(side, gpu.record(gpu.stream), 0)).unwrap();
            cu!(cuMemsetD8Async(cell, 3, 1, side)).unwrap();
            if join {
                cu!(cuStreamWaitEvent(gpu.stream, gpu.record(side), 0)).unwrap();
            }
        })
    };
    assert_fails(fork(false), CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "never joined");
    cu!(cuGraphLaunch(fork(true).unwrap(), gpu.stream)).unwrap();
    assert_eq!(gpu.download::<u8>(cell, 1), [3]);
}
