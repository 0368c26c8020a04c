//! How a model thinks and calls tools. A template is judged by what it renders, since many different formats share
//! the same tags.

use serde_json::{Map, Value, json};

use super::Tool;
use crate::ChatTemplate;

const THINKING_TAGS: [ThinkingTags; 3] = [
    ThinkingTags { open: "<think>", close: "</think>" },
    ThinkingTags { open: "[THINK]", close: "[/THINK]" },
    ThinkingTags { open: "<seed:think>", close: "</seed:think>" },
];

/// What a model puts around its thoughts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinkingTags {
    /// Before them.
    pub open: &'static str,
    /// After them.
    pub close: &'static str,
}

impl Default for ThinkingTags {
    fn default() -> Self {
        THINKING_TAGS[0]
    }
}

/// How a model writes a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallFormat {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`, as Qwen 2.5 and 3 and the generic prompt also have it.
    Hermes,
    /// `<tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>`
    QwenXml,
    /// A reply that is `{"name": …, "parameters": …}`, perhaps after `<|python_tag|>`.
    Llama3,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`
    MistralList,
    /// `[TOOL_CALLS]NAME[ARGS]{…}`
    Mistral,
    /// `<|tool_call|>[{"name": …, "arguments": …}]`
    Granite,
}

impl CallFormat {
    /// What may start a call. The first is the usual one.
    pub(crate) fn openers(self) -> &'static [&'static str] {
        match self {
            CallFormat::Hermes | CallFormat::QwenXml => &["<tool_call>"],
            CallFormat::Llama3 => &["<|python_tag|>"],
            CallFormat::MistralList | CallFormat::Mistral => &["[TOOL_CALLS]"],
            CallFormat::Granite => &["<|tool_call|>", "<tool_call>"],
        }
    }

    fn markers(self) -> impl Iterator<Item = &'static str> {
        let others: &[_] = if self.is_mistral() { &["[ARGS]", "[CALL_ID]"] } else { &["</tool_call>"] };
        self.openers().iter().chain(others).copied()
    }

    /// Whether it is either of Mistral's.
    pub fn is_mistral(self) -> bool {
        matches!(self, CallFormat::MistralList | CallFormat::Mistral)
    }

    /// The format of a rendered call to `probe`.
    fn of_call(rendered: &str) -> Option<Self> {
        let dense: String = rendered.split_whitespace().collect();
        let signs = [
            ("<tool_call><function=probe>", CallFormat::QwenXml),
            (r#"<tool_call>{"name":"probe""#, CallFormat::Hermes),
            ("[TOOL_CALLS]probe", CallFormat::Mistral),
            ("[TOOL_CALLS][{", CallFormat::MistralList),
            ("<|tool_call|>[{", CallFormat::Granite),
            (r#"{"name":"probe","parameters":{"key""#, CallFormat::Llama3),
        ];
        signs.into_iter().find(|(sign, _)| dense.contains(sign)).map(|(_, format)| format)
    }

    /// The format that a template asks for in words, if it cannot render a call.
    fn of_instructions(template: &ChatTemplate) -> Option<Self> {
        let signs = [("<|tool_call|>", CallFormat::Granite), ("</tool_call>", CallFormat::Hermes)];
        signs.into_iter().find(|(sign, _)| template.mentions(sign)).map(|(_, format)| format)
    }
}

/// What a chat template does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// How calls are written.
    pub calls: CallFormat,
    /// Whether the template presents tools in that format. If not, they go in a generic system prompt.
    pub lists_tools: bool,
    /// The usual ones, if the template has none.
    pub thinking: ThinkingTags,
    /// Whether the template has them.
    pub(crate) thinks: bool,
    pub(crate) writes_calls: bool,
    pub(crate) takes_system: bool,
    pub(crate) takes_late_system: bool,
    pub(crate) knows_developer: bool,
}

impl Dialect {
    /// What users know its tool calls as.
    pub fn tool_format(&self) -> &'static str {
        match self.calls {
            _ if !self.lists_tools => "generic",
            CallFormat::Hermes => "hermes",
            CallFormat::QwenXml => "qwen-xml",
            CallFormat::Llama3 => "llama3",
            CallFormat::MistralList | CallFormat::Mistral => "mistral",
            CallFormat::Granite => "granite",
        }
    }

    /// Every piece of its syntax that a tokenizer may have as a special token.
    pub fn markers(&self) -> impl Iterator<Item = &'static str> {
        self.calls.markers().chain([self.thinking.open, self.thinking.close])
    }

    pub(super) fn of(template: &ChatTemplate) -> Self {
        let parameters = json!({"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}});
        let tool = Tool { name: "probe".into(), description: Some("listed-tool".into()), parameters, strict: false };
        let tools = Map::from_iter([("tools".into(), json!([tool.for_template()]))]);
        let showing = |sign: &str, messages: &[Value], variables| {
            template.render(messages, variables).ok().filter(|rendered| rendered.contains(sign))
        };
        let say = |role: &str, content: &str| json!({"role": role, "content": content});

        let function = json!({"name": "probe", "arguments": {"key": "written-call"}});
        let call = json!({"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function", "function": function}]});
        let result = json!({"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "Done"});
        let written = showing("written-call", &[say("user", "Hi"), call, result], &tools);
        let format = match &written {
            Some(rendered) => CallFormat::of_call(rendered),
            None => CallFormat::of_instructions(template),
        };
        let format = format.filter(|_| showing("listed-tool", &[say("user", "Hi")], &tools).is_some());

        let late = [say("user", "Hi"), say("assistant", "Hi"), say("system", "late-system"), say("user", "Hi")];
        let thinking =
            THINKING_TAGS.into_iter().find(|tags| template.mentions(tags.open) || template.mentions(tags.close));
        Dialect {
            calls: format.unwrap_or(CallFormat::Hermes),
            lists_tools: format.is_some(),
            thinking: thinking.unwrap_or_default(),
            thinks: thinking.is_some(),
            writes_calls: format.is_some() && written.is_some(),
            takes_system: showing("late-system", &late[2..], &Map::new()).is_some(),
            takes_late_system: showing("late-system", &late, &Map::new()).is_some(),
            knows_developer: template.knows_developer(),
        }
    }
}
