//! Internal to Lockstep: the cases that hold every backend to the reference.
//!
//! A case is a small graph and the steps to run on it, so a backend is tested through the same interface that serves
//! requests, and has no test path of its own.

mod arithmetic;
mod compare;
pub mod ops;
pub mod plan;
mod random;

pub use arithmetic::{Arithmetic, Bound};
pub use compare::{Failure, Tolerance, compare, run};
