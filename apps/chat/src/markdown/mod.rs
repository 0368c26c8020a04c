//! Markdown, from a model's text to widgets. Nothing in it can fetch or open anything: an image is shown as a link,
//! HTML as text, and a link opens only when it is clicked.

mod highlight;
mod parse;
mod show;
#[cfg(test)]
mod tests;

use highlight::Highlighter;
use parse::Block;

/// A text that is parsed again only when it has grown.
#[derive(Default)]
pub struct Document {
    bytes: usize,
    blocks: Vec<Block>,
    /// One for each block of code, in order. They outlive a parse, so a line is highlighted once.
    highlighters: Vec<Highlighter>,
}
