//! Why a command failed, and the exit status that says so.

use std::{io, path::PathBuf, process::ExitCode};

use rustyline::error::ReadlineError;

use crate::{output, receipt, verify::Difference};

/// What shells report for a program that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", naming_flags(.0))]
    Engine(#[from] lockstep::Error),
    #[error(transparent)]
    Server(#[from] lockstep_server::Error),
    #[error(transparent)]
    Receipt(#[from] receipt::Error),
    #[error("the receipt's model did not load, and --model says where it is on this machine: {0}")]
    ReceiptsModel(lockstep::Error),
    #[error("in the receipt's request, {0}")]
    ReceiptsRequest(lockstep::Error),
    #[error(transparent)]
    Differs(#[from] Difference),
    #[error("{0}")]
    Usage(String),
    #[error("the prompt is empty; give one after the model's name, or pipe it to standard input")]
    EmptyPrompt,
    #[error("standard input is not UTF-8 text; convert it, for example with iconv")]
    InputNotText,
    #[error("standard input is over {0} MiB, which no context holds; shorten it")]
    InputTooLong(u64),
    #[error("cannot read standard input: {0}")]
    Input(io::Error),
    #[error("cannot read {}: {cause}; give a file of UTF-8 text", .path.display())]
    Text { path: PathBuf, cause: io::Error },
    #[error("the text is {tokens} tokens long, and a chunk is {chunk}; give a longer text or a smaller --chunk-tokens")]
    TextTooShort { tokens: usize, chunk: usize },
    #[error("--chunk-tokens is {0}, and must be from 4 to the context's {1}")]
    ChunkSize(usize, usize),
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
    #[error("this model has no chat template to put --system in; make the instructions part of the prompt")]
    SystemWithoutTemplate,
    #[error(
        "this model reads no images, or --max-images is 0; those that do are SmolVLM and Qwen3.5, from safetensors"
    )]
    NoImages,
    #[error("cannot read from the terminal: {0}; give the prompt as an argument")]
    Terminal(#[from] ReadlineError),
    #[error("cannot listen for Ctrl-C: {0}")]
    Signals(#[from] ctrlc::Error),
    #[error("interrupted")]
    Interrupted,
}

/// The library calls a setting by its field, as in `top_p`, and the user knows it by its flag.
fn naming_flags(error: &lockstep::Error) -> String {
    let message = error.to_string();
    let Some(field) =
        error.field().filter(|field| !matches!(*field, "prompt" | "messages" | "format" | "reply" | "model"))
    else {
        return message;
    };
    // The fault may lie between two fields, as with `min_tokens` and `max_tokens`. A language's code is no field.
    let is_field =
        |word: &str| word == field || (word.contains('_') && !word.contains(|c: char| c.is_uppercase() || c == '"'));
    let rename = |word: &str| {
        if is_field(word) { format!("--{}", word.replace('_', "-")) } else { word.into() }
    };
    message.split(' ').map(rename).collect::<Vec<_>>().join(" ")
}

impl Error {
    /// clap's complaint and its tips, without the usage text that follows them.
    pub fn usage(mistake: &clap::Error) -> Self {
        let text = mistake.to_string();
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let complaint: Vec<String> = paragraphs
            .take_while(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more information"))
            .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "))
            .collect();
        Error::Usage(format!("{}; see --help", complaint.join("; ")))
    }

    /// Tells the user, unless it was their own Ctrl-C.
    pub fn report(&self) -> ExitCode {
        if matches!(self, Error::Interrupted) {
            return ExitCode::from(INTERRUPTED);
        }
        output::note(format_args!("error: {self}"));
        ExitCode::from(match self {
            Error::Usage(_) => 2,
            Error::Differs(Difference::CutShort(_)) => 4,
            Error::Differs(_) => 3,
            _ => 1,
        })
    }
}
