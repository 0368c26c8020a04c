//! Internal to Lockstep: the device interface, model graphs and the scheduler.
//!
//! A model is a [`Graph`], which lowers to a [`Program`]. A [`Device`] loads the program and runs the [`Step`]s that
//! the [`scheduler`] plans. Nothing here reads a clock, a file or the environment.

pub mod adapter;
pub mod arithmetic;
mod binning;
mod check;
mod device;
mod graph;
mod ids;
pub mod kv;
mod mask;
mod matrix;
mod paired;
mod pools;
pub mod quant;
mod rotary;
pub mod scheduler;
pub mod self_test;
mod step;
mod tensor;
pub mod wire;

pub use binning::Binning;
pub use check::{Bounds, Checker};
pub use device::{Capacity, Ceilings, Device, DeviceError, Executor, Limits};
pub use graph::{
    Activation, Buffer, CacheLayer, Curve, Epilogue, Experts, Fusion, Graph, GraphError, Heads, MAX_TAPS, Map, Node,
    Op, Program, RotaryId, Routing, Rows, ScanHeads, Scoring, Shape, Sight, StateLayer, Value, Weight,
};
pub use ids::{PAGE_TOKENS, PageId, Position, SequenceId, TokenId};
pub use kv::KvFormat;
pub use mask::Mask;
pub use matrix::{Matrix, RowOrder};
pub use paired::Paired;
pub use pools::{Pools, StateKind};
pub use rotary::Rotary;
pub use step::{
    Adjustment, Choice, Draw, Drawn, Filters, Logprobs, MAX_TOP_LOGPROBS, NotFinite, Outcome, Pass, Row, Span, Step,
    Turn,
};
pub use tensor::{Bytes, Dtype, Tensor};
