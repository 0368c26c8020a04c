//! Work is deferred, so a missing wait shows.

use std::ptr::null_mut;

use crate::gpu::*;

#[test]
fn a_missing_wait_for_another_stream_shows() {
    for (wait, expected) in [(false, 0xff), (true, 7)] {
        let gpu = Gpu::new();
        let (producer, from, to) = (gpu.new_stream(), gpu.allocate(1), gpu.allocate(1));
        cu!(cuMemsetD8Async(from, 7, 1, producer)).unwrap();
        let filled = gpu.record(producer);
        cu!(cuMemsetD8Async(from, 8, 1, producer)).unwrap();
        if wait {
            cu!(cuStreamWaitEvent(gpu.stream, filled, 0)).unwrap();
        }
        cu!(cuMemcpyDtoDAsync_v2(to, from, 1, gpu.stream)).unwrap();
        assert_eq!(gpu.download::<u8>(to, 1), [expected]);
    }
}

#[test]
fn pinned_memory_is_read_and_written_as_late_as_possible() {
    let gpu = Gpu::new();
    let (from, device, to) = (gpu.pinned(1), gpu.allocate(4), gpu.pinned(0));
    cu!(cuMemcpyHtoDAsync_v2(device, from.cast(), 4, gpu.stream)).unwrap();
    cu!(cuMemcpyDtoHAsync_v2(to.cast(), device, 4, gpu.stream)).unwrap();
    // SAFETY: both blocks are live, and the stand-in touches them only inside a call.
    let early = unsafe { (from.replace(2), to.read()) };
    cu!(cuEventSynchronize(gpu.record(gpu.stream))).unwrap();
    // SAFETY: the copy is done.
    assert_eq!((early, unsafe { to.read() }), ((1, 0), 2));
}

#[test]
fn pageable_memory_is_read_at_once_and_lands_in_order() {
    let gpu = Gpu::new();
    let (mut value, device, other) = ([1u8], gpu.allocate(1), gpu.new_stream());
    cu!(cuMemcpyHtoDAsync_v2(device, value.as_ptr().cast(), 1, other)).unwrap();
    value.fill(2);
    assert_eq!(gpu.download::<u8>(device, 1), [0xff]);
    cu!(cuCtxSynchronize()).unwrap();
    assert_eq!(gpu.download::<u8>(device, 1), [1]);
}

#[test]
fn the_legacy_stream_is_ordered_with_blocking_streams_alone() {
    let gpu = Gpu::new();
    let (cells, mut blocking) = (gpu.allocate(2), null_mut());
    cu!(cuStreamCreate(&mut blocking, 0)).unwrap();
    cu!(cuMemsetD8Async(cells, 1, 1, blocking)).unwrap();
    cu!(cuMemsetD8Async(cells + 1, 2, 1, gpu.new_stream())).unwrap();
    cu!(cuStreamSynchronize(null_mut())).unwrap();
    assert_eq!(gpu.download::<u8>(cells, 2), [1, 0xff]);
}
