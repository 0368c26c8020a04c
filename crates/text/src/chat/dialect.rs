//! How a model thinks and calls tools. A template is judged by what it renders, since many different formats share
//! the same tags.

use serde_json::{Map, Value, json};

use super::{CallFormat, ThinkingTags, Tool, parts};
use crate::ChatTemplate;

/// Where templates look for tools. The second is SmolLM3's.
const TOOL_VARIABLES: [&str; 2] = ["tools", "xml_tools"];

/// What a chat template does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// How calls are written.
    pub calls: CallFormat,
    /// The usual ones, if the template has none.
    pub thinking: ThinkingTags,
    /// Whether the template has them.
    pub(crate) thinks: bool,
    /// Whether that format is the model's own, and the template takes results.
    pub(crate) knows_calls: bool,
    /// The variable that the template lists tools from. Without one, they go in the system message.
    pub(crate) tools_variable: Option<&'static str>,
    /// How the template wants a call's arguments, if it can write one.
    pub(crate) arguments: Option<Arguments>,
    /// Whether it reads a content only as a list of parts.
    pub(crate) needs_parts: bool,
    pub(crate) takes_system: bool,
    pub(crate) takes_late_system: bool,
    pub(crate) takes_late_developer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arguments {
    Object,
    /// The object's JSON.
    Text,
}

impl Dialect {
    /// What users know its tool calls as.
    pub fn tool_format(&self) -> &'static str {
        match self.calls {
            _ if !self.knows_calls => "generic",
            CallFormat::Hermes => "hermes",
            CallFormat::QwenXml => "qwen-xml",
            CallFormat::Llama3 => "llama3",
            CallFormat::MistralList | CallFormat::Mistral => "mistral",
            CallFormat::Granite => "granite",
            CallFormat::DeepSeekFenced | CallFormat::DeepSeek => "deepseek",
            CallFormat::Gemma => "gemma4",
            CallFormat::Harmony => "harmony",
        }
    }

    /// Every piece of its syntax that a tokenizer may have as a special token.
    pub fn markers(&self) -> impl Iterator<Item = &'static str> {
        self.calls.markers().chain(self.thinking.markers())
    }

    pub(super) fn of(template: &ChatTemplate) -> Self {
        let showing_as = |lists, sign: &str, messages: &[Value], variables: &Map<_, _>| {
            let rendered = template.render(&parts::listed(messages.into(), lists), variables);
            rendered.ok().filter(|rendered| rendered.contains(sign))
        };
        let reads = |lists| showing_as(lists, "user-text", &[say("user", "user-text")], &Map::new()).is_some();
        let needs_parts = !reads(false) && reads(true);
        let showing =
            |sign: &str, messages: &[Value], variables: &Map<_, _>| showing_as(needs_parts, sign, messages, variables);
        let thinking = ThinkingTags::of(template);
        let listing = TOOL_VARIABLES
            .into_iter()
            .find(|variable| showing("listed-tool", &[say("user", "Hi")], &sample_tools(variable)).is_some());
        let tools = sample_tools(listing.unwrap_or(TOOL_VARIABLES[0]));
        let written = [Arguments::Object, Arguments::Text]
            .into_iter()
            .find_map(|form| Some((form, showing("written-call", &sample_call(form), &tools)?)));
        let format = match &written {
            _ if thinking.is_some_and(ThinkingTags::has_channels) => Some(CallFormat::Harmony),
            Some((_, rendered)) => CallFormat::of_call(rendered),
            None => CallFormat::of_source(template),
        };
        // DeepSeek's templates leave the list of tools to their caller, and channels have no room for another format.
        let format =
            format.filter(|&format| listing.is_some() || format.is_deepseek() || format == CallFormat::Harmony);

        let opening = [say("system", "first-system"), say("user", "Hi")];
        // Some templates show only the last system message.
        let takes_late = |role| {
            let later = [say("assistant", "Hi"), say(role, "late-system"), say("user", "Hi")];
            showing("late-system", &[&opening[..], &later].concat(), &Map::new())
                .is_some_and(|rendered| rendered.contains("first-system"))
        };
        Dialect {
            calls: format.unwrap_or(CallFormat::Hermes),
            thinking: thinking.unwrap_or_default(),
            thinks: thinking.is_some(),
            knows_calls: format.is_some(),
            tools_variable: format.and(listing),
            arguments: format.and(written).map(|(form, _)| form),
            needs_parts,
            takes_system: showing("first-system", &opening, &Map::new()).is_some(),
            takes_late_system: takes_late("system"),
            takes_late_developer: takes_late("developer"),
        }
    }
}

fn say(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn sample_tools(variable: &str) -> Map<String, Value> {
    let parameters = json!({"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}});
    let tool = Tool { name: "probe".into(), description: Some("listed-tool".into()), parameters, strict: false };
    Map::from_iter([(variable.into(), json!([tool.for_template()]))])
}

fn sample_call(form: Arguments) -> [Value; 3] {
    let object = json!({"key": "written-call"});
    let arguments = if form == Arguments::Text { object.to_string().into() } else { object };
    let call = json!({"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": arguments}});
    [
        say("user", "Hi"),
        json!({"role": "assistant", "content": "", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "Done"}),
    ]
}
