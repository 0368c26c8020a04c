//! Internal to Lockstep: the HTTP server.
//!
//! A request gets a `record`, passes the `guard`, is found in the table of `routes`, and is translated by its
//! `protocol` into the engine's one request type. The reply comes back as `pieces`, which that protocol puts in its own
//! words.

mod adapters;
mod anthropic;
mod body;
mod connection;
mod content;
mod embeddings;
mod error;
mod failure;
mod guard;
mod intake;
mod media;
mod metrics;
mod openai;
mod options;
mod pieces;
mod protocol;
mod record;
mod responses;
mod routes;
mod served;
mod server;
mod settings;
mod signals;
#[cfg(test)]
mod tests;
mod tokens;
mod unsupported;

pub use error::Error;
pub use served::Model;
pub use server::{Background, Server};
pub use settings::Settings;
