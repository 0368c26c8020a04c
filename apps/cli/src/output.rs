//! The two output streams: results go to standard output, and all else to standard error.
//!
//! A closed stream is never a panic, and text from a model or its files never controls a terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use crate::Error;

/// Writes to standard output at once. A file or a pipe gets the text exactly.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    let shown = stdout.is_terminal().then(|| printable(text));
    stdout.write_all(shown.as_deref().unwrap_or(text).as_bytes()).and_then(|()| stdout.flush()).map_err(Error::Output)
}

/// Writes one line to standard error.
pub fn note(text: impl Display) {
    aside(&(text.to_string().replace('\n', " ") + "\n"));
}

/// Writes to standard error with no line of its own.
pub fn aside(text: &str) {
    // With standard error closed there is nowhere left to complain.
    io::stderr().write_all(printable(text).as_bytes()).ok();
}

/// Replaces each control character but the newline and the tab. It needs no state, so a sequence that is split over
/// tokens is as harmless as a whole one.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| !c.is_control() || matches!(c, '\n' | '\t');
    text.chars().filter(|&c| c != '\r').map(|c| if harmless(c) { c } else { char::REPLACEMENT_CHARACTER }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_reaches_a_terminal() {
        assert_eq!(printable("東京\t🙂\r\n"), "東京\t🙂\n");
        assert_eq!(printable("\x1b[2J \x1b]0;title\x07 \u{9b}1m \x08\x7f"), "�[2J �]0;title� �1m ��");
    }
}
