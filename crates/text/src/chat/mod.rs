//! From a conversation with tools and thinking to a prompt, whatever the model's template can and cannot render.

mod calls;
mod dialect;
mod history;
mod parts;
pub(crate) mod tags;
mod thinking;

use serde_json::{Map, Value, json};

use crate::{ChatTemplate, Error, Start};
pub use calls::CallFormat;
pub use dialect::Dialect;
pub use parts::{IMAGE_MARK, VIDEO_MARK};
pub(crate) use thinking::Frame;
pub use thinking::ThinkingTags;

/// Marks the end of a message that is to be continued. It has no space that a template could trim.
const CUT: &str = "\u{f8ff}continue-here\u{f8ff}";

/// A function that a model may call.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// What the model calls it by.
    pub name: String,
    /// What it does.
    pub description: Option<String>,
    /// A JSON Schema for the object of its arguments.
    pub parameters: Value,
    /// Whether a schema that cannot be enforced in full is an error.
    pub strict: bool,
}

impl Tool {
    /// As OpenAI's chat protocol writes it, which is what templates expect. Many fail without a description.
    fn for_template(&self) -> Value {
        let description = self.description.as_deref().unwrap_or("");
        json!({"type": "function", "function": {"name": self.name, "description": description, "parameters": self.parameters}})
    }
}

/// A template, and what it has been found to do.
#[derive(Debug)]
pub struct Chat {
    template: ChatTemplate,
    dialect: Dialect,
}

impl Chat {
    /// Renders a few short conversations to learn the template's dialect.
    pub fn new(template: ChatTemplate) -> Self {
        Chat { dialect: Dialect::of(&template), template }
    }

    /// How the model thinks and calls tools.
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// Renders messages in transformers' form. With `continues`, the prompt ends inside the last of them.
    ///
    /// Each [`IMAGE_MARK`] and [`VIDEO_MARK`] in a content becomes whatever the template writes for such a part.
    pub fn render(
        &self,
        mut messages: Vec<Value>,
        tools: &[Tool],
        mut variables: Map<String, Value>,
        continues: bool,
    ) -> Result<String, Error> {
        if let Some(Value::String(content)) = messages.last_mut().filter(|_| continues).map(|last| &mut last["content"])
        {
            content.push_str(CUT);
            variables.insert("add_generation_prompt".into(), false.into());
        }
        if let Some(name) = self.dialect.tools_variable.filter(|_| !tools.is_empty()) {
            variables.insert(name.into(), tools.iter().map(Tool::for_template).collect());
        }
        // Harmony has no switch, so the model is asked for the least effort that it knows.
        if self.dialect.thinking.has_channels() && variables.get("enable_thinking") == Some(&false.into()) {
            variables.insert("reasoning_effort".into(), "low".into());
        }
        let messages = parts::listed(history::adapt(messages, tools, &self.dialect), self.dialect.needs_parts);
        let mut prompt = self.template.render(&messages, &variables)?;
        if continues {
            let cause = "it leaves out the last message, so that cannot be continued".into();
            prompt.truncate(prompt.rfind(CUT).ok_or(Error::TemplateFailed { cause })?);
        }
        Ok(prompt)
    }

    /// Where the reply to `prompt` starts. `begun` is the text of a message that it continues.
    pub fn start(&self, prompt: &str, begun: Option<&str>) -> Start {
        let ThinkingTags { open, close, frame } = self.dialect.thinking;
        match begun.filter(|text| !text.is_empty()) {
            Some(text) if text.trim_start().starts_with(open) && !text.contains(close) => Start::Thinking,
            Some(_) => Start::Answer,
            None if prompt.trim_end().ends_with(open) => Start::Thinking,
            None if frame == Frame::Channels && prompt.ends_with(tags::harmony::MESSAGE) => Start::Answer,
            None => Start::Either,
        }
    }

    /// Whether the model may be expected to open a thinking block after `prompt`.
    pub fn invites_thinking(&self, prompt: &str) -> bool {
        self.dialect.thinks && !prompt.trim_end().ends_with(self.dialect.thinking.close)
    }
}
