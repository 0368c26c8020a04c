//! The emulated device: an H100, with the least shared memory of any GPU from sm_80 to sm_120.

pub const NAME: &str = "cuda-sim (emulated H100)";
pub const DRIVER_VERSION: i32 = 13_000;
pub const ARCHITECTURE: u32 = 90;
pub const MULTIPROCESSORS: u32 = 132;
pub const MULTIPROCESSOR_THREADS: u32 = 2048;
pub const INTEGRATED: bool = false;
pub const L2_BYTES: u32 = 50 << 20;
pub const GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub const BLOCK: [u32; 3] = [1024, 1024, 64];
pub const BLOCK_THREADS: u32 = 1024;
pub const BLOCK_REGISTERS: u32 = 65_536;
pub const SHARED_BYTES: u32 = 48 << 10;
pub const SHARED_BYTES_OPT_IN: u32 = 99 << 10;
/// The start of a block's shared memory belongs to the system, so no variable has the address 0.
pub const SHARED_RESERVED: u32 = 1 << 10;
pub const LOCAL_BYTES: u32 = 512 << 10;
pub const PARAMETER_BYTES: u32 = 4 << 10;
