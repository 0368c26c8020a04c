//! The ways in which models write tool calls, and how to tell them apart.

use super::tags::{deepseek, gemma, harmony};
use crate::ChatTemplate;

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
    /// `<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME` and a fenced block of JSON, as V3 and R1 have it.
    DeepSeekFenced,
    /// `<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{…}`, as V3.1 has it.
    DeepSeek,
    /// `<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>}<tool_call|>`
    Gemma,
    /// A message with `to=functions.NAME` in its header. It goes with [`ThinkingTags::HARMONY`](super::ThinkingTags).
    Harmony,
}

impl CallFormat {
    /// What may start a call. The first is the usual one.
    pub(crate) fn openers(self) -> &'static [&'static str] {
        match self {
            CallFormat::Hermes | CallFormat::QwenXml => &["<tool_call>"],
            CallFormat::Llama3 => &["<|python_tag|>"],
            CallFormat::MistralList | CallFormat::Mistral => &["[TOOL_CALLS]"],
            CallFormat::Granite => &["<|tool_call|>", "<tool_call>"],
            CallFormat::DeepSeekFenced | CallFormat::DeepSeek => &[deepseek::CALLS, deepseek::CALL],
            CallFormat::Gemma => &[gemma::CALL],
            CallFormat::Harmony => &[harmony::CHANNEL],
        }
    }

    /// What may follow a call and is not text.
    pub(crate) fn closers(self) -> &'static [&'static str] {
        match self {
            CallFormat::DeepSeekFenced => &[deepseek::END_OF_CALL, deepseek::END_OF_CALLS, "```"],
            CallFormat::DeepSeek => &[deepseek::END_OF_CALL, deepseek::END_OF_CALLS],
            CallFormat::Gemma => &[gemma::END_OF_CALL],
            _ => &["</tool_call>"],
        }
    }

    pub(super) fn markers(self) -> impl Iterator<Item = &'static str> {
        let others: &[_] = match self {
            CallFormat::MistralList | CallFormat::Mistral => &["[ARGS]", "[CALL_ID]"],
            CallFormat::DeepSeekFenced | CallFormat::DeepSeek => {
                &[deepseek::SEPARATOR, deepseek::END_OF_CALL, deepseek::END_OF_CALLS]
            }
            CallFormat::Gemma => &[gemma::QUOTE, gemma::END_OF_CALL],
            CallFormat::Harmony => &harmony::MARKERS,
            _ => &["</tool_call>"],
        };
        self.openers().iter().chain(others).copied()
    }

    /// Whether it is either of Mistral's.
    pub fn is_mistral(self) -> bool {
        matches!(self, CallFormat::MistralList | CallFormat::Mistral)
    }

    pub(crate) fn is_deepseek(self) -> bool {
        matches!(self, CallFormat::DeepSeekFenced | CallFormat::DeepSeek)
    }

    /// What stands before and after the arguments of one of DeepSeek's calls.
    pub(crate) fn around_deepseek_arguments(self, name: &str) -> (String, String) {
        use deepseek::{CALL, END_OF_CALL, SEPARATOR};
        match self {
            CallFormat::DeepSeek => (format!("{CALL}{name}{SEPARATOR}"), END_OF_CALL.into()),
            _ => (format!("{CALL}function{SEPARATOR}{name}\n```json\n"), format!("\n```{END_OF_CALL}")),
        }
    }

    /// The format of a rendered call to `probe`.
    pub(super) fn of_call(rendered: &str) -> Option<Self> {
        let dense: String = rendered.split_whitespace().collect();
        let signs = [
            ("<tool_call><function=probe>", CallFormat::QwenXml),
            (r#"<tool_call>{"name":"probe""#, CallFormat::Hermes),
            ("[TOOL_CALLS]probe", CallFormat::Mistral),
            ("[TOOL_CALLS][{", CallFormat::MistralList),
            ("<|tool_call|>[{", CallFormat::Granite),
            ("function<｜tool▁sep｜>probe```", CallFormat::DeepSeekFenced),
            ("probe<｜tool▁sep｜>", CallFormat::DeepSeek),
            ("<|tool_call>call:probe{", CallFormat::Gemma),
            (r#"{"name":"probe","parameters":{"key""#, CallFormat::Llama3),
        ];
        signs.into_iter().find(|(sign, _)| dense.contains(sign)).map(|(_, format)| format)
    }

    /// The format that a template's source speaks of, if it cannot render a call.
    pub(super) fn of_source(template: &ChatTemplate) -> Option<Self> {
        let signs = [
            ("<|tool_call|>", CallFormat::Granite),
            ("</tool_call>", CallFormat::Hermes),
            (deepseek::SEPARATOR, CallFormat::DeepSeekFenced),
        ];
        signs.into_iter().find(|(sign, _)| template.mentions(sign)).map(|(_, format)| format)
    }
}
