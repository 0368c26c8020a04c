//! Internal to Lockstep: the desktop app, as a library for its tests and its benchmark.
//!
//! `state` is all that the app knows and does, and names no widget. `ui` draws it and turns clicks into its methods.
//! Whatever takes time runs on a thread that wakes the window when it has news, so an idle window is never redrawn.

mod attachment;
mod chat;
mod export;
mod markdown;
mod models;
mod preferences;
mod reply;
mod state;
mod store;
mod task;
#[cfg(test)]
mod tests;
mod ui;

pub use ui::App;
