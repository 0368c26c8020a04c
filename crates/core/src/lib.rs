//! Internal to Lockstep: the device interface, model graphs and the scheduler.
//!
//! A model is a [`Graph`], which lowers to a [`Program`]. A [`Device`] loads the program and runs the [`Step`]s that
//! the [`scheduler`] plans. Nothing here reads a clock, a file or the environment.

pub mod arithmetic;
mod check;
mod device;
mod graph;
mod ids;
pub mod kv;
mod mask;
mod matrix;
pub mod quant;
mod rotary;
pub mod scheduler;
pub mod self_test;
mod step;
mod tensor;
pub mod wire;

pub use check::{Bounds, Checker};
pub use device::{Capacity, Ceilings, Device, DeviceError, Executor, Limits};
pub use graph::{
    Buffer, CacheLayer, Epilogue, Fusion, Graph, GraphError, Heads, Map, Node, Op, Program, RotaryId, Rows, Shape,
    Value, Weight,
};
pub use ids::{PAGE_TOKENS, PageId, Position, SequenceId, TokenId};
pub use kv::KvFormat;
pub use mask::Mask;
pub use matrix::{Matrix, RowOrder};
pub use rotary::Rotary;
pub use step::{Adjustment, Choice, Draw, Drawn, Filters, Logprobs, MAX_TOP_LOGPROBS, NotFinite, Outcome, Span, Step};
pub use tensor::{Bytes, Dtype, Tensor};
