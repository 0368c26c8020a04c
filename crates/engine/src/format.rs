//! Structured output.

use serde_json::{Value, json};

/// The form that an answer must have, of at most 256 KiB. It binds from the first token after any thinking, and the
/// reply ends as soon as the form is complete.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputFormat(pub(crate) lockstep_text::Format);

impl OutputFormat {
    /// Any JSON object.
    pub fn json_object() -> Self {
        OutputFormat::json_schema(json!({"type": "object"}))
    }

    /// JSON that fits a schema, with properties in the schema's order. A keyword that cannot be enforced is an error.
    pub fn json_schema(schema: Value) -> Self {
        OutputFormat(lockstep_text::Format::Json(schema))
    }

    /// Text that a regex matches in full. The syntax is that of the `regex` crate.
    pub fn regex(regex: impl Into<String>) -> Self {
        OutputFormat(lockstep_text::Format::Regex(regex.into()))
    }

    /// Exactly one of these strings.
    pub fn choice(choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        OutputFormat(lockstep_text::Format::Choice(choices.into_iter().map(Into::into).collect()))
    }

    /// A context-free grammar: in Lark's syntax with a rule `start`, or in GBNF with a rule `root`.
    pub fn grammar(grammar: impl Into<String>) -> Self {
        OutputFormat(lockstep_text::Format::Grammar(grammar.into()))
    }
}
