//! Token ids to text, one token at a time.
//!
//! The joined output is the lossy UTF-8 reading of the tokens' bytes. Only the start of an unfinished character is
//! held back, so never more than three bytes.

use std::sync::Arc;

use crate::Tokenizer;
use crate::tokenizer::Opening;

/// Enough tokens to hold an unfinished character and to get past the start of the text.
const CONTEXT_TOKENS: usize = 4;

/// The incremental decoder of one sequence.
#[derive(Clone, Debug)]
pub struct Decoder {
    tokenizer: Arc<Tokenizer>,
    skip_special_tokens: bool,
    /// Special tokens that show all the same.
    markers: Vec<u32>,
    /// What is still to be taken off the start of the text.
    opening: Opening,
    held: Vec<u8>,
}

impl Decoder {
    /// Starts decoding after `context`: the prompt for a raw completion, nothing for a chat reply.
    ///
    /// The context's text is not output, except for a last character that it leaves unfinished.
    pub fn new(tokenizer: Arc<Tokenizer>, context: &[u32], skip_special_tokens: bool) -> Self {
        let mut decoder = Self {
            opening: tokenizer.opening(),
            tokenizer,
            skip_special_tokens,
            markers: Vec::new(),
            held: Vec::new(),
        };
        let recent: Vec<_> = context.iter().rev().filter(|&&id| decoder.shows(id)).take(CONTEXT_TOKENS).collect();
        for &id in recent.into_iter().rev() {
            decoder.push(id);
        }
        decoder
    }

    /// Shows these special tokens even if the others are skipped, for a parser to find.
    pub fn showing(self, markers: Vec<u32>) -> Self {
        Self { markers, ..self }
    }

    /// Takes off the start only a space that a grammar [put there](crate::Grammar::marks_first_word), so that the text
    /// keeps to its format.
    pub fn verbatim(self, marks_first_word: bool) -> Self {
        Self { opening: Opening::StripSpaces(marks_first_word.into()), ..self }
    }

    /// The text that this token completes. Invalid UTF-8 becomes U+FFFD, and an unknown id gives nothing.
    pub fn push(&mut self, id: u32) -> String {
        if !self.shows(id) {
            return String::new();
        }
        let bytes = self.next_bytes(id);
        self.held.extend(bytes);
        let complete = self.held.len() - unfinished_len(&self.held);
        String::from_utf8_lossy(self.held.drain(..complete).as_slice()).into_owned()
    }

    /// Ends the text: U+FFFD if its last character is unfinished, otherwise nothing.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.held)).into_owned()
    }

    fn shows(&self, id: u32) -> bool {
        let skipped = self.skip_special_tokens && self.tokenizer.is_special(id) && !self.markers.contains(&id);
        !skipped && self.tokenizer.contains(id)
    }

    fn next_bytes(&mut self, id: u32) -> Vec<u8> {
        match std::mem::take(&mut self.opening) {
            Opening::Plain => self.tokenizer.token_bytes(id),
            Opening::BareFirstToken => self.tokenizer.bare_token_bytes(id),
            Opening::StripSpaces(most) => {
                let mut bytes = self.tokenizer.token_bytes(id);
                let spaces = bytes.iter().take(most).take_while(|&&byte| byte == b' ').count();
                bytes.drain(..spaces);
                if bytes.is_empty() {
                    self.opening = Opening::StripSpaces(most - spaces);
                }
                bytes
            }
        }
    }
}

/// How many trailing bytes more input could still turn into a character.
fn unfinished_len(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    match str::from_utf8(tail) {
        Err(error) if error.error_len().is_none() => tail.len(),
        _ => 0,
    }
}
