//! The crate's one error type. Each message stands alone: it names the file, the cause and what to do.

use std::{io, path::PathBuf};

/// Why a tokenizer or a chat template could not be loaded or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's folder has no `tokenizer.json`.
    #[error(
        "{path} is missing; download the model again or, if it has only tokenizer.model or vocab.json, \
         convert it with transformers' `AutoTokenizer.from_pretrained(DIR).save_pretrained(DIR)`"
    )]
    MissingTokenizer {
        /// Where the file was expected.
        path: PathBuf,
    },
    /// A file exists but cannot be read.
    #[error("cannot read {path}: {cause}; check the file and its permissions")]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// A file does not hold what its name promises.
    #[error("{path} is not valid: {cause}; repair the file or download the model again")]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A GGUF file is damaged, or has a tokenizer of an unknown kind.
    #[error(transparent)]
    Gguf(#[from] lockstep_gguf::Error),
    /// The tokenizer turns tokens into text in a way that is not implemented.
    #[error(
        "{path} has an unsupported decoder step, {step}; use a model with a byte-level, SentencePiece or WordPiece tokenizer"
    )]
    UnsupportedDecoder {
        /// The tokenizer's file.
        path: PathBuf,
        /// The step, as the file spells it.
        step: String,
    },
    /// The tokenizer has no tokens for a text.
    #[error("the model's tokenizer cannot encode this text: {cause}; change the text or send token ids")]
    Encode {
        /// What the tokenizer reported.
        cause: String,
    },
    /// A language was named to a tokenizer that has none.
    #[error("the model has no language codes, so it cannot take {code:?}; leave the language out")]
    NoLanguages {
        /// The start of the code that was given.
        code: String,
    },
    /// A language is not one of the tokenizer's.
    #[error("the model has no language {code:?}; use one of its codes, such as {examples}")]
    UnknownLanguage {
        /// The start of the code that was given.
        code: String,
        /// A few that it has.
        examples: String,
    },
    /// The chat template does not compile.
    #[error(
        "the chat template in {path} is not valid: {cause}; put a corrected one in chat_template.jinja, or for NAME.gguf in NAME.jinja beside it"
    )]
    TemplateSyntax {
        /// The template's file.
        path: PathBuf,
        /// The fault and its line.
        cause: String,
    },
    /// The chat template called `raise_exception`.
    #[error("the model's chat template refuses these messages: {reason}")]
    TemplateRefused {
        /// The template's own words.
        reason: String,
    },
    /// The chat template failed on these messages, or ran out of its budget of work.
    #[error("the model's chat template failed: {cause}; check that the messages and tools have the form it expects")]
    TemplateFailed {
        /// The fault and its line.
        cause: String,
    },
    /// Earlier grammars are past their time and still compiling.
    #[error("other requests' grammars are still compiling; try again shortly")]
    CompilerBusy,
    /// A schema, regex or grammar is wrong, not supported, or too much work.
    #[error("the grammar cannot be enforced: {cause}")]
    Grammar {
        /// What the compiler or the matcher reported.
        cause: String,
    },
}

impl Error {
    pub(crate) fn invalid(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Invalid { path: path.into(), cause: cause.to_string() }
    }
}
