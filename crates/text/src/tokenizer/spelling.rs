//! Reduces a tokenizer's decoder to a rule for one token's bytes and a rule for the start of a text.
//!
//! No token's bytes depend on its neighbours, so decoding needs no look-back. A decoder that cannot be put this way is
//! refused at load.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::Error;

/// How the space that encoding put before a text is taken off again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Opening {
    /// Nothing is taken off.
    #[default]
    Plain,
    /// The first token loses its word markers.
    BareFirstToken,
    /// The text loses up to this many leading spaces.
    StripSpaces(usize),
}

#[derive(Default)]
pub(super) struct Spelling {
    pub opening: Opening,
    /// What the vocabulary writes for a space.
    marker: Option<String>,
    byte_level: bool,
    byte_fallback: bool,
    /// A space goes between tokens, as under WordPiece or with no decoder.
    spaced: bool,
    /// What begins a token that joins the one before it all the same.
    joiner: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Step {
    ByteLevel,
    ByteFallback,
    Fuse,
    Metaspace { replacement: String, prepend_scheme: String },
    Replace { pattern: Pattern, content: char },
    Strip { content: char, start: usize, stop: usize },
    WordPiece { prefix: String },
}

#[derive(Deserialize)]
enum Pattern {
    String(String),
}

/// The decoder's steps in order, as JSON because `tokenizers` keeps some of their fields private.
pub(super) fn steps(tokenizer: &tokenizers::Tokenizer) -> serde_json::Result<Vec<Value>> {
    fn flatten(step: &Value) -> Vec<Value> {
        match step["decoders"].as_array() {
            Some(steps) => steps.iter().flat_map(flatten).collect(),
            None => vec![step.clone()],
        }
    }
    Ok(tokenizer.get_decoder().map(serde_json::to_value).transpose()?.iter().flat_map(flatten).collect())
}

impl Spelling {
    pub fn of(tokenizer: &tokenizers::Tokenizer, path: &Path) -> Result<Self, Error> {
        if tokenizer.get_decoder().is_none() {
            return Ok(Self { spaced: true, opening: Opening::BareFirstToken, ..Self::default() });
        }
        let mut spelling = Self::default();
        // Once tokens are fused, a step applies to the whole text instead of to each token.
        let mut fused = false;
        for step in steps(tokenizer).map_err(|cause| Error::invalid(path, cause))? {
            let unmarked = !fused && spelling.marker.is_none();
            match Step::deserialize(&step) {
                Ok(Step::ByteLevel) if !fused => (spelling.byte_level, fused) = (true, true),
                Ok(Step::ByteFallback) if !fused => spelling.byte_fallback = true,
                Ok(Step::Fuse) => fused = true,
                Ok(Step::Metaspace { replacement, prepend_scheme }) if unmarked => {
                    spelling.marker = Some(replacement);
                    if prepend_scheme != "never" {
                        spelling.opening = Opening::BareFirstToken;
                    }
                }
                Ok(Step::Replace { pattern: Pattern::String(marker), content: ' ' }) if unmarked => {
                    spelling.marker = Some(marker);
                }
                Ok(Step::Strip { content: ' ', start, stop: 0 }) if fused && spelling.opening == Opening::Plain => {
                    spelling.opening = Opening::StripSpaces(start);
                }
                Ok(Step::WordPiece { prefix }) if unmarked => {
                    (spelling.spaced, spelling.joiner, spelling.opening) =
                        (true, Some(prefix), Opening::BareFirstToken);
                }
                _ => return Err(Error::UnsupportedDecoder { path: path.into(), step: step.to_string() }),
            }
        }
        Ok(spelling)
    }

    /// A token's bytes in the middle of a text.
    pub fn bytes(&self, mut token: String) -> Vec<u8> {
        if let Some(rest) = self.joiner.as_ref().and_then(|joiner| token.strip_prefix(joiner)) {
            token = rest.into();
        } else if self.spaced {
            token.insert(0, ' ');
        }
        self.with_marker_as(" ", token)
    }

    /// A token's bytes without the spaces that mark words.
    pub fn bare_bytes(&self, token: String) -> Vec<u8> {
        self.with_marker_as("", token)
    }

    fn with_marker_as(&self, space: &str, mut token: String) -> Vec<u8> {
        if self.byte_fallback
            && let Some(byte) = fallback_byte(&token)
        {
            return vec![byte];
        }
        if let Some(marker) = &self.marker {
            token = token.replace(marker, space);
        }
        // An added token may be written outside the byte alphabet, and then stands for itself.
        let bytes = self.byte_level.then(|| token.chars().map(alphabet_byte).collect());
        bytes.flatten().unwrap_or_else(|| token.into_bytes())
    }
}

/// The byte of a token such as `<0x0A>`.
fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Undoes GPT-2's alphabet, where printable bytes stand for themselves and the other 68 count up from U+0100.
fn alphabet_byte(letter: char) -> Option<u8> {
    let byte = match u32::from(letter) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7F,
        0x143 => 0xAD,
        _ => return None,
    };
    u8::try_from(byte).ok()
}
