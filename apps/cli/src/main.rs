//! The `lockstep` command. Apart from `conform`, it uses only the public library. Every failure ends as one line on
//! standard error.

mod bench;
mod conform;
mod devices;
mod error;
mod flags;
mod logs;
mod output;
mod perplexity;
mod progress;
mod pull;
mod receipt;
mod run;
mod serve;
mod verify;

use std::{process::ExitCode, time::Instant};

use clap::{Parser, error::ErrorKind};

use error::Error;

/// An LLM inference engine whose replies do not depend on how they were scheduled.
#[derive(Parser)]
#[command(name = "lockstep", version)]
enum Command {
    /// Answer one prompt, or chat in the terminal
    Run(run::Run),
    /// Serve models over OpenAI's and Anthropic's HTTP APIs
    Serve(serve::Serve),
    /// Measure a model's speed and memory
    Bench(bench::Bench),
    /// Measure how well a model predicts a text, to see what a format costs
    Perplexity(perplexity::Perplexity),
    /// Check a reply's receipt, bit for bit, on this machine
    Verify(verify::Verify),
    /// Check that every device gives the CPU's answers
    Conform(conform::Conform),
    /// List the devices that can run a model
    Devices,
    /// Download or update a model, and print where it is
    Pull(pull::Pull),
}

fn main() -> ExitCode {
    let started = Instant::now();
    quiet_headless_vulkan();
    let command = Command::try_parse();
    if !matches!(command, Ok(Command::Serve(_))) {
        logs::show_warnings();
    }
    let outcome = match command {
        Ok(Command::Run(run)) => run.execute(),
        Ok(Command::Serve(serve)) => serve.execute(),
        Ok(Command::Bench(bench)) => bench.execute(started),
        Ok(Command::Perplexity(perplexity)) => perplexity.execute(),
        Ok(Command::Verify(verify)) => verify.execute(),
        Ok(Command::Conform(conform)) => return conform.execute(),
        Ok(Command::Devices) => devices::execute(),
        Ok(Command::Pull(pull)) => pull.execute(),
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(mistake) => Err(Error::usage(&mistake)),
    };
    outcome.map_or_else(|error| error.report(), |()| ExitCode::SUCCESS)
}

/// Mesa asks the desktop which GPU it prefers, and where there is no desktop prints a line that looks like an error.
#[allow(unsafe_code)]
fn quiet_headless_vulkan() {
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}
