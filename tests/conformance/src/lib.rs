//! Internal to Lockstep: the cases that hold every backend to the reference. `lockstep conform` and the tests run them.
//!
//! A case is a small graph and the steps to run on it, so a backend is tested through the same interface that serves
//! requests, and has no test path of its own.

mod arithmetic;
pub mod backends;
mod built_in;
mod compare;
mod error;
pub mod flow;
pub mod guard;
mod hybrid;
pub mod ops;
pub mod plan;
mod random;
pub mod replay;
pub mod report;
mod subject;
pub mod table;

pub use arithmetic::{Arithmetic, Bound};
pub use compare::{Failure, Tolerance, compare, run};
pub use error::Error;
pub use subject::Subject;
