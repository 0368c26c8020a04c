//! Runs the built command on a tiny checkpoint, with no network.

mod bad_input;
mod bench;
mod conform;
mod cuda;
mod encoders;
mod exact;
#[cfg(unix)]
mod interrupt;
mod models;
mod quantised;
mod run;
mod scheduling;
mod serve;
mod speculation;
mod support;
