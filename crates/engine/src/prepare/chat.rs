//! A chat's prompt, and what its reply may do.

use std::{collections::HashMap, sync::Arc};

use lockstep_text::{CallRules, Dialect, Start, Tool};
use serde_json::Value;

use super::{
    Preparer,
    checks::{MAX_NAME_BYTES, check_chat},
};
use crate::{Error, Message, ToolChoice, request::Options};

/// Templates know the switch by either name.
const THINKING_SWITCHES: [&str; 2] = ["enable_thinking", "thinking"];

/// What a chat's prompt leads to.
pub(super) struct Turn {
    pub dialect: Dialect,
    pub start: Start,
    /// Whether a grammar should let the model open a thinking block.
    pub invites_thinking: bool,
    pub thinking_budget: Option<usize>,
    /// Those that may be called.
    pub tools: Arc<[Tool]>,
    pub required: bool,
    pub single_call: bool,
}

impl Preparer {
    pub(super) fn render(&self, messages: &[Message], options: &Options) -> Result<(String, Turn), Error> {
        let (is_search, options) = (options.search.width().is_some(), &options.chat);
        check_chat(options)?;
        let Some(last) = messages.last() else {
            return Err(Error::invalid("messages", "there are no messages; give at least one"));
        };
        let Some(chat) = &self.chat else {
            let message =
                "this model has no chat template; give it a plain prompt, or choose an instruction-tuned model";
            return Err(Error::invalid("messages", message));
        };
        let mut variables = options.variables.clone();
        let thinking =
            options.thinking.or_else(|| THINKING_SWITCHES.iter().find_map(|&name| variables.get(name)?.as_bool()));
        for (name, think) in THINKING_SWITCHES.into_iter().filter_map(|name| Some((name, thinking?))) {
            variables.insert(name.into(), think.into());
        }
        let offered = options.tools.iter().filter(|_| options.tool_choice != ToolChoice::None);
        let mut tools: Vec<_> = offered.map(|tool| tool.0.clone()).collect();
        let rendered =
            chat.render(for_template(messages, self.inputs.has_video_parts()), &tools, variables, options.continues);
        let mut prompt = rendered.map_err(|cause| Error::invalid("messages", cause))?;

        let (dialect, mut start) = (*chat.dialect(), chat.start(&prompt, options.continues.then(|| last.text())));
        if thinking == Some(false) && start == Start::Thinking {
            prompt.extend(["\n", dialect.thinking.close, "\n\n"]);
            start = Start::Either;
        }
        let named = if let ToolChoice::Named(name) = &options.tool_choice { Some(name) } else { None };
        tools.retain(|tool| named.is_none_or(|name| *name == tool.name));
        let turn = Turn {
            dialect,
            start,
            // With channels the answer has a header of its own, so it is the budget that keeps thinking off.
            invites_thinking: dialect.thinking.has_channels()
                || (thinking != Some(false) && chat.invites_thinking(&prompt)),
            thinking_budget: match thinking {
                // Beams take no masks, so for them the prompt alone keeps thinking off.
                Some(false) if is_search && !dialect.thinking.has_channels() => None,
                Some(false) => Some(0),
                _ => options.thinking_budget,
            },
            tools: tools.into(),
            required: named.is_some() || options.tool_choice == ToolChoice::Required,
            single_call: named.is_some() || options.single_call,
        };
        Ok((prompt, turn))
    }
}

impl Turn {
    /// Calls are left to the model, and cost no masks, unless something asks for more.
    pub fn call_rules(&self, has_format: bool) -> Option<CallRules<'_>> {
        let is_bound = has_format || self.required || self.single_call || self.tools.iter().any(|tool| tool.strict);
        let (format, tools) = (self.dialect.calls, &self.tools[..]);
        (is_bound && !tools.is_empty()).then_some(CallRules {
            format,
            tools,
            required: self.required,
            parallel: !self.single_call,
        })
    }
}

/// Some templates name the tool behind a result, which protocols give only by the call's id.
fn for_template(messages: &[Message], has_video_parts: bool) -> Vec<Value> {
    let mut names = HashMap::new();
    let mut turns = Vec::new();
    for message in messages {
        names.extend(
            message
                .tool_calls
                .iter()
                .filter(|call| call.name.len() <= MAX_NAME_BYTES)
                .map(|call| (call.id.as_str(), call.name.as_str())),
        );
        let turn = turns.push_mut(message.for_template(has_video_parts));
        if let Some(&name) = turn["tool_call_id"].as_str().and_then(|id| names.get(id)) {
            turn["name"] = name.into();
        }
    }
    turns
}
