//! What a caller asks of a beam search.

use std::{fmt, str::FromStr};

use crate::Error;

/// When a beam search that has as many results as beams ends. It parses from, and prints as, transformers' `false`,
/// `true` or `never`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyStopping {
    /// When the best beam would be no better than them at its present length. This is `false`.
    #[default]
    WhenUnlikely,
    /// At once. This is `true`.
    WhenFull,
    /// Only when no beam could become better than them.
    Never,
}

const NAMES: [(&str, EarlyStopping); 3] =
    [("false", EarlyStopping::WhenUnlikely), ("true", EarlyStopping::WhenFull), ("never", EarlyStopping::Never)];

impl FromStr for EarlyStopping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = NAMES.into_iter().find(|(name, _)| *name == text).map(|(_, rule)| rule);
        known.ok_or_else(|| Error::invalid("early_stopping", r#"early_stopping must be true, false or "never""#))
    }
}

impl fmt::Display for EarlyStopping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.into_iter().find(|(_, rule)| rule == self).map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Search {
    pub num_beams: Option<usize>,
    pub length_penalty: Option<f32>,
    pub early_stopping: EarlyStopping,
}

impl Search {
    /// Absent for one beam, which is no search.
    pub fn width(&self) -> Option<usize> {
        self.num_beams.filter(|&beams| beams != 1)
    }
}
