//! Functions that a model may call, and its calls.

use serde_json::{Map, Value, json};

/// A function that a model may ask to have called.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Tool(pub(crate) lockstep_text::Tool);

impl Tool {
    /// A function with no arguments. Its name has 1 to 128 ASCII letters, digits, or any of `_-.:/`.
    pub fn new(name: impl Into<String>) -> Self {
        let parameters = json!({"type": "object", "properties": {}});
        Tool(lockstep_text::Tool { name: name.into(), description: None, parameters, strict: false })
    }

    /// Tells the model what it does.
    pub fn with_description(mut self, description: impl Into<String>) -> Self {
        self.0.description = Some(description.into());
        self
    }

    /// A JSON Schema for the object of its arguments.
    pub fn with_parameters(mut self, schema: Value) -> Self {
        self.0.parameters = schema;
        self
    }

    /// Holds calls to the schema even under [`ToolChoice::Auto`], and refuses a schema that cannot be enforced in full.
    pub fn with_strict(mut self, strict: bool) -> Self {
        self.0.strict = strict;
        self
    }
}

/// Whether a reply calls tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// As the model sees fit.
    #[default]
    Auto,
    /// Never. The model is not shown the tools.
    None,
    /// At least one.
    Required,
    /// This one, once.
    Named(String),
}

/// A model's request to call a [`Tool`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties a [result](crate::Message::tool) to it.
    pub id: String,
    /// The tool's name. Unless a grammar bound the reply, it may be one that was never offered.
    pub name: String,
    /// A JSON object as the model wrote it. It may be cut short or, unless a grammar bound the reply, wrong.
    pub arguments: String,
}

impl ToolCall {
    /// A call from earlier in a chat.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    /// Templates need an object. Arguments that were cut off or are wrong must not end the chat that they are part of.
    pub(crate) fn for_template(&self) -> Value {
        let text = if matches!(self.arguments.trim(), "" | "null") { "{}" } else { &self.arguments };
        let arguments =
            serde_json::from_str::<Map<_, _>>(text).map_or_else(|_| json!({"invalid_json": text}), Value::from);
        json!({"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}})
    }
}
