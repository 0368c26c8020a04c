//! Internal to Lockstep: the device interface, model graphs and the scheduler.
//!
//! A model is a [`Graph`], which lowers to a [`Program`]. A [`Device`] loads the program and runs the [`Step`]s that
//! the [`scheduler`] plans. Nothing here reads a clock, a file or the environment.

pub mod arithmetic;
mod check;
mod device;
mod graph;
mod ids;
mod mask;
mod matrix;
mod rotary;
pub mod scheduler;
mod step;
pub mod wire;

pub use check::{Bounds, Checker};
pub use device::{Capacity, Ceilings, Device, DeviceError, Executor, Limits};
pub use graph::{
    Buffer, CacheLayer, Epilogue, Fusion, Graph, GraphError, Heads, Map, Node, Op, Program, RotaryId, Rows, Shape,
    Value, Weight,
};
pub use ids::{PAGE_TOKENS, PageId, Position, SequenceId, TokenId};
pub use mask::Mask;
pub use matrix::{Bytes, Dtype, Matrix, RowOrder, Tensor};
pub use rotary::Rotary;
pub use step::{Adjustment, Choice, Draw, Drawn, Filters, Logprobs, MAX_TOP_LOGPROBS, NotFinite, Outcome, Span, Step};
