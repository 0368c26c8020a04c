//! Rewrites what a template cannot render as what it can. A conversation that it can render is left as it is.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use super::{
    CallFormat, Dialect, Tool,
    dialect::Arguments,
    tags::{deepseek, harmony},
};

pub(super) fn adapt(mut messages: Vec<Value>, tools: &[Tool], dialect: &Dialect) -> Vec<Value> {
    if dialect.tools_variable.is_none() && !tools.is_empty() {
        describe_tools(&mut messages, tools, dialect);
    }
    if dialect.calls == CallFormat::Harmony {
        messages = with_each_result_after_its_call(messages);
    }
    let mut history = History { messages: Vec::new(), joins: false };
    for mut message in messages {
        let must_lead = (message["role"] == "system" && !dialect.takes_late_system)
            || (message["role"] == "developer" && !dialect.takes_late_developer);
        if dialect.calls.is_mistral() {
            shorten_ids(&mut message);
        }
        if must_lead {
            let leads = dialect.takes_system && history.messages.iter().all(|earlier| earlier["role"] == "system");
            history.join(if leads { "system" } else { "user" }, text(&message));
        } else if message["role"] == "tool" && !dialect.knows_calls {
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
    let Some(mut calls) = message["tool_calls"].as_array().cloned() else { return vec![message] };
    let Some(form) = dialect.arguments else {
        let functions = calls.iter().map(|call| &call["function"]);
        let calls = functions.map(|call| (call["name"].as_str().unwrap_or(""), call["arguments"].to_string()));
        let written = spell(dialect.calls, calls);
        append(&mut message, &written);
        message["tool_calls"] = Value::Null;
        return vec![message];
    };
    if form == Arguments::Text {
        let objects = calls.iter_mut().filter_map(|call| call.pointer_mut("/function/arguments"));
        objects.filter(|object| !object.is_string()).for_each(|object| *object = object.to_string().into());
        message["tool_calls"] = calls.clone().into();
    }
    match (dialect.calls, message["reasoning"].as_str()) {
        // Its template takes one call a turn.
        (CallFormat::Llama3, _) => calls.into_iter().map(|call| calling(vec![call])).collect(),
        _ if text(&message).is_empty() => vec![message],
        // Its template would put the text after the results, and end the model's turn there.
        (CallFormat::Gemma, _) => {
            message["tool_calls"] = Value::Null;
            vec![message, calling(calls)]
        }
        // Its template writes either as a thought, and refuses both.
        (CallFormat::Harmony, Some(thought)) => {
            (message["content"], message["reasoning"]) =
                (format!("{thought}\n\n{}", text(&message)).into(), Value::Null);
            vec![message]
        }
        _ => vec![message],
    }
}

fn calling(calls: Vec<Value>) -> Value {
    json!({"role": "assistant", "content": "", "tool_calls": calls})
}

/// Harmony's template writes one call a message, and names a result after the latest call.
fn with_each_result_after_its_call(messages: Vec<Value>) -> Vec<Value> {
    let (mut ordered, mut rest) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = rest.next() {
        let Some(calls) = message["tool_calls"].as_array().filter(|calls| calls.len() > 1).cloned() else {
            ordered.push(message);
            continue;
        };
        let mut unanswered = HashMap::<_, VecDeque<_>>::new();
        for (index, call) in calls.iter().enumerate() {
            unanswered.entry(call["id"].as_str().unwrap_or("")).or_default().push_back(index);
        }
        let mut turns: Vec<_> = calls.iter().map(|call| vec![calling(vec![call.clone()])]).collect();
        message["tool_calls"] = calls[..1].into();
        turns[0] = vec![message];
        while let Some(result) = rest.next_if(|next| next["role"] == "tool") {
            let index = unanswered.get_mut(result["tool_call_id"].as_str().unwrap_or("")).and_then(VecDeque::pop_front);
            turns[index.unwrap_or(calls.len() - 1)].push(result);
        }
        ordered.extend(turns.into_iter().flatten());
    }
    ordered
}

/// Calls as the model would write them, from each one's name and the JSON of its arguments.
fn spell<'a>(format: CallFormat, calls: impl Iterator<Item = (&'a str, String)>) -> String {
    let one = |(name, arguments): (&str, String)| match format {
        CallFormat::DeepSeekFenced | CallFormat::DeepSeek => {
            let (before, after) = format.around_deepseek_arguments(name);
            format!("{before}{arguments}{after}")
        }
        CallFormat::Harmony => format!("commentary to=functions.{name}{}{arguments}", harmony::MESSAGE),
        _ => format!(r#"{{"name": {}, "arguments": {arguments}}}"#, Value::from(name)),
    };
    let (open, between, close) = match format {
        CallFormat::Granite => ("<|tool_call|>[", ", ", "]"),
        CallFormat::DeepSeekFenced => (deepseek::CALLS, "\n", deepseek::END_OF_CALLS),
        CallFormat::DeepSeek => (deepseek::CALLS, "", deepseek::END_OF_CALLS),
        CallFormat::Harmony => (harmony::CHANNEL, harmony::CHANNEL, ""),
        _ => ("<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"),
    };
    format!("{open}{}{close}", calls.map(one).collect::<Vec<_>>().join(between))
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

fn describe_tools(messages: &mut Vec<Value>, tools: &[Tool], dialect: &Dialect) {
    let listed: String = tools.iter().map(|tool| format!("{}\n", tool.for_template()["function"])).collect();
    if !messages.first().is_some_and(|first| first["role"] == "system" || first["role"] == "developer") {
        messages.insert(0, json!({"role": "system", "content": ""}));
    }
    let example = spell(dialect.calls, [("NAME", r#"{"KEY": "VALUE"}"#.into())].into_iter());
    let results = if dialect.knows_calls { "" } else { "Its result will come in <tool_response> tags. " };
    let description = format!(
        "You can call these functions:\n<tools>\n{listed}</tools>\n\n\
         To call one, write its name and arguments as JSON, like this:\n{example}\n\
         {results}If you need no function, just answer."
    );
    append(&mut messages[0], &description);
}
