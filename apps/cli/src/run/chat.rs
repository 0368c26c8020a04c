//! The terminal chat. Its history alternates between the user and the model, and is never shortened unasked.

use std::io;

use lockstep::{ErrorKind, FinishReason, Message};
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};

use super::{Speaker, interrupt::Interrupt, reply};
use crate::{Error, output::note};

const KEYS: &str = "Ctrl-C stops a reply, /clear forgets the chat, and Ctrl-D or /exit leaves";

pub fn converse(speaker: &Speaker, interrupt: &Interrupt) -> Result<(), Error> {
    // Editing on the terminal itself keeps what is typed out of a redirected standard output.
    let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true).build();
    let mut editor = DefaultEditor::with_config(config)?;
    let mut history = Vec::new();
    note(KEYS);
    loop {
        let line = match editor.readline("> ") {
            Ok(line) => line,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => "/help".into(),
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                note("error: that line is not UTF-8 text; check the terminal's encoding");
                continue;
            }
            Err(cause) => return Err(cause.into()),
        };
        match line.trim() {
            "" => {}
            "/exit" => return Ok(()),
            "/clear" => {
                history.clear();
                note("The chat is forgotten");
            }
            word if is_command(word) => note(KEYS),
            _ => exchange(speaker, interrupt, &mut history, line)?,
        }
    }
}

/// A slash and a word alone. A message that merely starts with a path is for the model.
fn is_command(line: &str) -> bool {
    line.strip_prefix('/').is_some_and(|word| word.chars().all(|c| c.is_ascii_alphabetic() || c == '?'))
}

/// Adds a message and its reply to the history, or neither. It fails only if no later message could do better.
fn exchange(speaker: &Speaker, interrupt: &Interrupt, history: &mut Vec<Message>, line: String) -> Result<(), Error> {
    // An encoder-decoder answers each line by itself.
    if speaker.engine.info().is_encoder_decoder {
        history.clear();
    }
    history.push(if history.is_empty() { speaker.shown.before(&line) } else { Message::user(line) });
    match reply::stream(speaker, history, interrupt, None) {
        Ok(said) if matches!(said.reason, FinishReason::Cancelled | FinishReason::Timeout) && said.text.is_empty() => {
            note("Stopped before the reply began, so that message is not part of the chat");
        }
        Ok(said) => {
            history.push(Message::assistant(said.text));
            return Ok(());
        }
        Err(Error::Engine(error)) if error.kind() == ErrorKind::ContextLengthExceeded && history.len() > 1 => {
            let context = speaker.engine.info().max_model_len;
            note(format_args!(
                "error: with that message the chat outgrows the context of {context} tokens; send a shorter one, \
                 or /clear and recall it with the Up key"
            ));
        }
        Err(Error::Engine(error)) if may_pass(&error) => note(format_args!("error: {error}")),
        Err(error) => return Err(error),
    }
    history.pop();
    Ok(())
}

fn may_pass(error: &lockstep::Error) -> bool {
    match error.kind() {
        ErrorKind::InvalidRequest => matches!(error.field(), Some("messages" | "prompt")),
        kind => kind != ErrorKind::Stopped,
    }
}
