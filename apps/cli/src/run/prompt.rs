//! Finds the prompt. This comes before loading, so that a mistake in it costs no download.

use std::io::{self, IsTerminal, Read};

use crate::{Error, output};

/// Far more than any context holds, so that an endless pipe is refused before it fills the memory.
const MAX_INPUT_MIB: u64 = 64;

/// The argument, or else what is piped in, or else `None` for a chat.
pub fn read(argument: Option<String>) -> Result<Option<String>, Error> {
    let prompt = match argument {
        Some(prompt) => {
            // It is not read, because a pipe that was merely inherited may never close.
            if input_is_pipe_or_file() {
                output::note(
                    "note: standard input is ignored because PROMPT is given; to use both, leave PROMPT out and \
                     give the instruction with --system",
                );
            }
            prompt
        }
        None if io::stdin().is_terminal() => return Ok(None),
        None => piped()?,
    };
    if prompt.trim().is_empty() { Err(Error::EmptyPrompt) } else { Ok(Some(prompt)) }
}

#[cfg(unix)]
fn input_is_pipe_or_file() -> bool {
    use std::{
        fs::File,
        os::{fd::AsFd, unix::fs::FileTypeExt},
    };

    let metadata = io::stdin().as_fd().try_clone_to_owned().and_then(|input| File::from(input).metadata());
    metadata.is_ok_and(|metadata| metadata.is_file() || metadata.file_type().is_fifo())
}

#[cfg(windows)]
fn input_is_pipe_or_file() -> bool {
    use std::{fs::File, os::windows::io::AsHandle};

    // Consoles and NUL have no metadata.
    io::stdin().as_handle().try_clone_to_owned().and_then(|input| File::from(input).metadata()).is_ok()
}

fn piped() -> Result<String, Error> {
    let (mut bytes, most) = (Vec::new(), MAX_INPUT_MIB << 20);
    if io::stdin().take(most + 1).read_to_end(&mut bytes).map_err(Error::Input)? as u64 > most {
        return Err(Error::InputTooLong(MAX_INPUT_MIB));
    }
    let text = str::from_utf8(&bytes).or(Err(Error::InputNotText))?;
    // The newline that ends the last line is not part of the prompt, so `echo X |` means the same as the argument X.
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}
