//! Internal to Lockstep: the HTTP server.

mod error;
mod server;
mod settings;

pub use error::Error;
pub use server::Server;
pub use settings::Settings;
