//! A thin layer over the driver and NVRTC.

use std::{
    ffi::{CStr, CString, c_void},
    fmt::Debug,
    ptr::null_mut,
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytemuck::Pod;
pub use cudarc::driver::sys::CUresult::*;
use cudarc::{
    driver::sys::{self, CUevent, CUfunction, CUmodule, CUresult, CUstream},
    nvrtc,
};

const NEEDS: &str = "these tests need NVRTC and the stand-in: run them under scripts/with-cuda-sim";

/// An error's code, and the line that explained it.
pub type Result<T = ()> = std::result::Result<T, (CUresult, String)>;

pub fn checked(code: CUresult) -> Result {
    if code == CUDA_SUCCESS { Ok(()) } else { Err((code, text_from("cudaSimLastError"))) }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, code: CUresult, words: &str) {
    let (found, line) = result.unwrap_err();
    assert!(found == code && line.contains(words), "{found:?}, {line}");
}

/// Calls one of the stand-in's own functions.
pub fn text_from(function: &str) -> String {
    let mut buffer = vec![0; 1 << 16];
    // SAFETY: both have this signature, and write at most the capacity.
    let length = unsafe {
        let function = sys::culib().get::<unsafe extern "C" fn(*mut u8, usize) -> usize>(function).expect(NEEDS);
        function(buffer.as_mut_ptr(), buffer.len())
    };
    String::from_utf8_lossy(&buffer[..length]).into()
}

pub fn compile_with(source: &str, options: &[&str]) -> Vec<u8> {
    let source = CString::new(format!("#define KERNEL extern \"C\" __global__ void\n{source}")).unwrap();
    // SAFETY: the program is live until it is destroyed, and the image's buffer has the size that NVRTC asks for.
    unsafe {
        assert!(nvrtc::sys::is_culib_present(), "{NEEDS}");
        let program = nvrtc::result::create_program(&source, None).unwrap();
        if nvrtc::result::compile_program(program, options).is_err() {
            panic!("{}", CStr::from_ptr(nvrtc::result::get_program_log(program).unwrap().as_ptr()).to_string_lossy());
        }
        let mut size = 0;
        nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result().unwrap();
        let mut cubin = vec![0u8; size];
        nvrtc::sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().unwrap();
        nvrtc::result::destroy_program(program).unwrap();
        cubin
    }
}

pub fn compile(source: &str) -> Vec<u8> {
    compile_with(source, &["-arch=sm_90", "-lineinfo"])
}

/// A fresh context. Tests take turns, because a fault ends the use of the context that they would share.
pub struct Gpu {
    pub stream: CUstream,
    _turn: MutexGuard<'static, ()>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

pub const fn shape(blocks: u32, threads: u32) -> Shape {
    Shape { grid: [blocks, 1, 1], block: [threads, 1, 1], shared: 0 }
}

impl Gpu {
    pub fn new() -> Gpu {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: this only opens the library.
        assert!(unsafe { sys::is_culib_present() }, "{NEEDS}");
        // A real driver lacks this function, and must not be given these tests' bugs.
        text_from("cudaSimLastError");
        let mut context = null_mut();
        cu!(cuInit(0)).unwrap();
        cu!(cuDevicePrimaryCtxRetain(&mut context, 0)).unwrap();
        cu!(cuCtxSetCurrent(context)).unwrap();
        let mut gpu = Gpu { stream: null_mut(), _turn: turn };
        gpu.stream = gpu.new_stream();
        gpu
    }

    pub fn new_stream(&self) -> CUstream {
        let mut stream = null_mut();
        cu!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)).unwrap();
        stream
    }

    pub fn record(&self, stream: CUstream) -> CUevent {
        let mut event = null_mut();
        cu!(cuEventCreate(&mut event, 0)).unwrap();
        cu!(cuEventRecord(event, stream)).unwrap();
        event
    }

    pub fn load(&self, image: &[u8]) -> Result<CUmodule> {
        let mut module = null_mut();
        cu!(cuModuleLoadData(&mut module, image.as_ptr().cast())).map(|()| module)
    }

    /// The kernel named `test` in some source.
    pub fn kernel(&self, source: &str) -> CUfunction {
        let (module, mut function) = (self.load(&compile(source)).unwrap(), null_mut());
        cu!(cuModuleGetFunction(&mut function, module, c"test".as_ptr())).unwrap();
        function
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        let mut address = 0;
        cu!(cuMemAlloc_v2(&mut address, bytes)).unwrap();
        address
    }

    pub fn pinned(&self, value: u32) -> *mut u32 {
        let mut address = null_mut();
        cu!(cuMemHostAlloc(&mut address, 4, 0)).unwrap();
        // SAFETY: these four bytes were just allocated.
        unsafe { address.cast::<u32>().write(value) };
        address.cast()
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        cu!(cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), self.stream)).unwrap();
        self.synchronize().unwrap();
        address
    }

    pub fn download<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        cu!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), address, size_of::<T>() * count, self.stream)).unwrap();
        values
    }

    /// A narrow argument is the low bytes of its word, and a struct in last place takes all the words that are left.
    pub fn launch(&self, kernel: CUfunction, shape: Shape, arguments: &[u64]) -> Result {
        let mut pointers: Vec<*mut c_void> = (0..arguments.len()).map(|at| arguments[at..].as_ptr() as _).collect();
        let Shape { grid: [x, y, z], block: [i, j, k], shared } = shape;
        cu!(cuLaunchKernel(kernel, x, y, z, i, j, k, shared, self.stream, pointers.as_mut_ptr(), null_mut()))
    }

    pub fn synchronize(&self) -> Result {
        cu!(cuStreamSynchronize(self.stream))
    }

    pub fn run(&self, kernel: CUfunction, shape: Shape, arguments: &[u64]) -> Result {
        self.launch(kernel, shape, arguments).and_then(|()| self.synchronize())
    }

    /// Runs a kernel whose first argument takes one result from each thread of a block.
    pub fn results<T: Pod>(&self, source: &str, shape: Shape, arguments: &[u64]) -> Vec<T> {
        let count = shape.block.iter().product::<u32>() as usize;
        let out = self.allocate(count * size_of::<T>());
        self.run(self.kernel(source), shape, &[&[out], arguments].concat()).unwrap();
        self.download(out, count)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        cu!(cuDevicePrimaryCtxRelease_v2(0)).unwrap();
    }
}
