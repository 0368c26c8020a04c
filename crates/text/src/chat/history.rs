//! Rewrites what a template cannot render as what it can. A conversation that it can render is left as it is.

use serde_json::{Value, json};

use super::{CallFormat, Dialect, Tool};

const GENERIC_OPENING: &str = "You can call these functions:";
const GENERIC_CLOSING: &str = "To call one, write its name and arguments as JSON, like this:
<tool_call>
{\"name\": \"NAME\", \"arguments\": {\"KEY\": \"VALUE\"}}
</tool_call>
Its result will come in <tool_response> tags. If you need no function, just answer.";

pub(super) fn adapt(mut messages: Vec<Value>, tools: &[Tool], dialect: &Dialect) -> Vec<Value> {
    if !dialect.lists_tools && !tools.is_empty() {
        describe_tools(&mut messages, tools);
    }
    let mut history = History { messages: Vec::new(), joins: false };
    for mut message in messages {
        let is_system = message["role"] == "system" || (message["role"] == "developer" && !dialect.knows_developer);
        if dialect.calls.is_mistral() {
            shorten_ids(&mut message);
        }
        if is_system && !dialect.takes_late_system {
            let leads = dialect.takes_system && history.messages.iter().all(|earlier| earlier["role"] == "system");
            history.join(if leads { "system" } else { "user" }, text(&message));
        } else if message["role"] == "tool" && !dialect.lists_tools {
            history.join("user", &format!("<tool_response>\n{}\n</tool_response>", text(&message)));
        } else if message["role"] == "user" && history.joins {
            history.join("user", text(&message));
            history.joins = false;
        } else {
            history.messages.extend(with_calls_adapted(message, dialect));
            history.joins = false;
        }
    }

    history.messages
}

/// Many templates insist that roles alternate, so a message that has changed its role joins its neighbours.
struct History {
    messages: Vec<Value>,
    /// Whether the last message is such a one.
    joins: bool,
}

impl History {
    fn join(&mut self, role: &str, more: &str) {
        match self.messages.last_mut().filter(|last| last["role"] == role) {
            Some(last) => append(last, more),
            None => self.messages.push(json!({"role": role, "content": more})),
        }
        self.joins = role == "user";
    }
}

fn text(message: &Value) -> &str {
    message["content"].as_str().unwrap_or("")
}

fn append(message: &mut Value, more: &str) {
    match &mut message["content"] {
        Value::String(content) if !content.is_empty() => content.extend(["\n\n", more]),
        content => *content = more.into(),
    }
}

fn with_calls_adapted(mut message: Value, dialect: &Dialect) -> Vec<Value> {
    let Some(calls) = message["tool_calls"].as_array().cloned() else { return vec![message] };
    if !dialect.writes_calls {
        let objects: Vec<_> = calls.iter().map(|call| spell(&call["function"])).collect();
        let written = match dialect.calls {
            CallFormat::Granite => format!("<|tool_call|>[{}]", objects.join(", ")),
            _ => format!("<tool_call>\n{}\n</tool_call>", objects.join("\n</tool_call>\n<tool_call>\n")),
        };
        append(&mut message, &written);
        message["tool_calls"] = Value::Null;
    } else if dialect.calls == CallFormat::Llama3 {
        // Its template takes one call a turn.
        return calls.iter().map(|call| json!({"role": "assistant", "content": "", "tool_calls": [call]})).collect();
    }
    vec![message]
}

fn spell(function: &Value) -> String {
    format!(r#"{{"name": {}, "arguments": {}}}"#, function["name"], function["arguments"])
}

/// Mistral's templates refuse an id that is not nine letters or digits. Other servers' ids end in their random part.
fn shorten_ids(message: &mut Value) {
    let shorten = |id: Option<&mut Value>| {
        if let Some(Value::String(id)) = id {
            let kept: String = id.chars().filter(char::is_ascii_alphanumeric).collect();
            *id = format!("{:0>9}", &kept[kept.len().saturating_sub(9)..]);
        }
    };
    shorten(message.get_mut("tool_call_id"));
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    calls.into_iter().flatten().for_each(|call| shorten(call.get_mut("id")));
}

fn describe_tools(messages: &mut Vec<Value>, tools: &[Tool]) {
    let listed: String = tools.iter().map(|tool| format!("{}\n", tool.for_template()["function"])).collect();
    if !messages.first().is_some_and(|first| first["role"] == "system" || first["role"] == "developer") {
        messages.insert(0, json!({"role": "system", "content": ""}));
    }
    append(&mut messages[0], &format!("{GENERIC_OPENING}\n<tools>\n{listed}</tools>\n\n{GENERIC_CLOSING}"));
}
