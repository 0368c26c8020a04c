//! One item of a response's output, and the events that stream it.

use serde_json::{Value, json};

use super::tools::{Origin, Origins};
use crate::{pieces::Content, record::random_id};

pub(super) struct Item {
    id: String,
    pub content: Content,
    /// Of a call.
    origin: Origin,
    /// Of a message.
    pub logprobs: Vec<Value>,
}

impl Item {
    pub fn new(content: Content, origins: &Origins) -> Self {
        let (prefix, origin) = match &content {
            Content::Reasoning(_) => ("rs", Origin::default()),
            Content::Call(call) => (
                "fc",
                origins.get(&call.name).cloned().unwrap_or(Origin { name: call.name.clone(), ..Origin::default() }),
            ),
            _ => ("msg", Origin::default()),
        };
        Item { id: format!("{prefix}_{}", random_id()), content, origin, logprobs: Vec::new() }
    }

    /// `status` is `in_progress` for an item that has nothing in it yet.
    pub fn json(&self, status: &str) -> Value {
        let parts = Vec::from_iter((status != "in_progress").then(|| self.part(self.text())));
        let mut item = match &self.content {
            Content::Reasoning(_) => json!({"type": "reasoning", "summary": [], "content": parts}),
            Content::Call(call) if self.origin.custom => {
                json!({"type": "custom_tool_call", "call_id": call.id, "name": self.origin.name, "input": self.input()})
            }
            Content::Call(call) => {
                json!({"type": "function_call", "call_id": call.id, "name": self.origin.name, "arguments": call.arguments})
            }
            _ => json!({"type": "message", "role": "assistant", "content": parts}),
        };
        if let Some(namespace) = &self.origin.namespace {
            item["namespace"] = namespace.as_str().into();
        }
        (item["id"], item["status"]) = (self.id.as_str().into(), status.into());
        item
    }

    pub fn opening(&self) -> Vec<Value> {
        let added = json!({"type": "response.output_item.added", "item": self.json("in_progress")});
        let part = self.has_part().then(|| self.event("content_part.added", "part", self.part("")));
        [added].into_iter().chain(part).collect()
    }

    /// A custom tool's input is known only once its JSON is whole.
    pub fn delta(&self, more: &str, logprobs: &[Value]) -> Option<Value> {
        let mut event = self.event(&format!("{}.delta", self.stream()), "delta", more.into());
        if matches!(self.content, Content::Text(_)) {
            event["logprobs"] = logprobs.into();
        }
        (!self.origin.custom && !more.is_empty()).then_some(event)
    }

    pub fn closing(&self, status: &str) -> Vec<Value> {
        let done = |field, text: &str| self.event(&format!("{}.done", self.stream()), field, text.into());
        let mut events = match &self.content {
            Content::Call(_) if self.origin.custom => vec![
                self.event("custom_tool_call_input.delta", "delta", self.input().into()),
                done("input", &self.input()),
            ],
            Content::Call(call) => vec![done("arguments", &call.arguments)],
            _ => vec![done("text", self.text()), self.event("content_part.done", "part", self.part(self.text()))],
        };
        match &self.content {
            Content::Text(_) => events[0]["logprobs"] = self.logprobs.clone().into(),
            Content::Call(_) => events[0]["name"] = self.origin.name.as_str().into(),
            _ => {}
        }
        events.push(json!({"type": "response.output_item.done", "item": self.json(status)}));
        events
    }

    fn stream(&self) -> &'static str {
        match self.content {
            Content::Reasoning(_) => "reasoning_text",
            Content::Call(_) if self.origin.custom => "custom_tool_call_input",
            Content::Call(_) => "function_call_arguments",
            _ => "output_text",
        }
    }

    fn event(&self, kind: &str, field: &str, value: Value) -> Value {
        let mut event = json!({"type": format!("response.{kind}"), "item_id": self.id, field: value});
        if self.has_part() {
            event["content_index"] = 0.into();
        }
        event
    }

    fn has_part(&self) -> bool {
        !matches!(self.content, Content::Call(_))
    }

    fn part(&self, text: &str) -> Value {
        match self.content {
            Content::Reasoning(_) => json!({"type": "reasoning_text", "text": text}),
            _ => json!({"type": "output_text", "text": text, "annotations": [], "logprobs": self.logprobs}),
        }
    }

    fn text(&self) -> &str {
        self.content.text()
    }

    /// If the model did not write the one argument as asked, the tool gets all that it wrote.
    fn input(&self) -> String {
        let arguments: Value = serde_json::from_str(self.text()).unwrap_or_default();
        arguments["input"].as_str().unwrap_or(self.text()).into()
    }
}
