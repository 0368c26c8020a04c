//! Internal to Lockstep: the HTTP server.
//!
//! A request passes the `guard`, is found in the table of `routes`, and is translated by its protocol's module into
//! the engine's one request type. The reply comes back as `pieces`, which that module puts in its own words.

mod body;
mod error;
mod failure;
mod guard;
mod metrics;
mod openai;
mod pieces;
mod routes;
mod served;
mod server;
mod settings;
mod signals;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use server::Server;
pub use settings::Settings;
