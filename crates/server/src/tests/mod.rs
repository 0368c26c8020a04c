//! A real server on a loopback port, with a tiny checkpoint on the CPU.

mod access;
mod adapters;
mod bad_input;
mod beams;
mod chat;
mod client;
mod completions;
mod embeddings;
mod images;
mod lifecycle;
mod limits;
mod mutations;
mod operations;
mod options;
mod scheduling;
#[cfg(unix)]
mod signals;
mod support;
