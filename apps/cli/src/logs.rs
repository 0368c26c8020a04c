//! Where the library's and the server's logs go: one line each, on standard error.

use std::io;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// If nobody reads standard error, lines beyond these are dropped and no request waits.
const MOST_WAITING_LINES: usize = 8192;

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// text is key=value pairs, and json is one object a line
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: Format,
    /// off, error, warn, info (each request) or debug (health checks and scrapes too)
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl LogFlags {
    /// Dropping the guard writes the last lines.
    pub fn start(&self) -> WorkerGuard {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MOST_WAITING_LINES).finish(io::stderr());
        let lines = fmt::layer().with_writer(writer).with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(ours(self.log_level)).init();
        guard
    }
}

/// For the other commands: failures that the engine recovered from.
pub fn show_warnings() {
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).without_time().log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours(LevelFilter::WARN)).init();
}

fn ours(level: LevelFilter) -> Targets {
    Targets::new().with_target("lockstep", level)
}
