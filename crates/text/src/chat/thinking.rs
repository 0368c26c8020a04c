//! How models set their thoughts apart from their answers.

use super::tags::{gemma, harmony};
use crate::ChatTemplate;

/// What a model puts around its thoughts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinkingTags {
    /// Before them.
    pub open: &'static str,
    /// After them.
    pub close: &'static str,
    pub(crate) frame: Frame,
}

/// What a model puts around its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Bare,
    /// These two, if it has thought first.
    Tags(&'static str, &'static str),
    /// The reply is a series of messages, each with a header that says what it is.
    Channels,
}

impl ThinkingTags {
    /// gpt-oss's analysis channel.
    pub const HARMONY: Self = Self { open: harmony::ANALYSIS, close: harmony::END, frame: Frame::Channels };
    /// Gemma 4's thought channel.
    pub const GEMMA: Self = Self::bare("<|channel>thought", gemma::END_OF_CHANNEL);
    const USUAL: Self = Self::bare("<think>", "</think>");
    const KNOWN: [Self; 7] = [
        Self::HARMONY,
        Self::GEMMA,
        Self { frame: Frame::Tags("<response>", "</response>"), ..Self::USUAL },
        Self::USUAL,
        Self::bare("[THINK]", "[/THINK]"),
        Self::bare("<seed:think>", "</seed:think>"),
        Self::bare("Here is my thought process:", "Here is my response:"),
    ];

    const fn bare(open: &'static str, close: &'static str) -> Self {
        Self { open, close, frame: Frame::Bare }
    }

    /// Whether even an answer with no thought before it needs a header.
    pub fn has_channels(self) -> bool {
        self.frame == Frame::Channels
    }

    /// Every piece of this syntax that a tokenizer may have as a special token.
    pub fn markers(self) -> Vec<&'static str> {
        match self.frame {
            Frame::Bare if self == Self::GEMMA => vec![gemma::CHANNEL, self.close],
            Frame::Bare => vec![self.open, self.close],
            Frame::Tags(open, close) => vec![self.open, self.close, open, close],
            Frame::Channels => harmony::MARKERS.into(),
        }
    }

    pub(super) fn of(template: &ChatTemplate) -> Option<Self> {
        Self::KNOWN.into_iter().find(|tags| match tags.frame {
            Frame::Bare => template.mentions(tags.open) || template.mentions(tags.close),
            Frame::Tags(open, _) => template.mentions(tags.open) && template.mentions(open),
            // Other models end their turns with this closing tag.
            Frame::Channels => template.mentions(tags.open),
        })
    }
}

impl Default for ThinkingTags {
    fn default() -> Self {
        Self::USUAL
    }
}
