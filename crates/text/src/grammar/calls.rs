//! The rules for tool calls in each format, spaced as the format's own templates space them.

use serde_json::{Value, json};

use super::{
    CallRules,
    lark::{Lark, literal},
};
use crate::{CallFormat, Tool, reply::may_be_string};

/// The body of the rule for an answer that may or must be calls. `format` is what else it may be.
pub(super) fn answer(lark: &mut Lark, rules: &CallRules<'_>, format: Option<String>, any_arguments: bool) -> String {
    let one = rules.tools.iter().map(|tool| call(lark, rules.format, tool, any_arguments && !tool.strict));
    let one = one.collect::<Vec<_>>().join(" | ");
    let one = lark.rule("", &one);
    let opener = literal(rules.format.openers()[0]);
    let more = |separator: &str| if rules.parallel { format!("({separator} {one})*") } else { String::new() };
    let calls = match rules.format {
        CallFormat::Hermes | CallFormat::QwenXml => format!("{one} {}", more(&format!(r#""\n" {opener}"#))),
        CallFormat::Mistral => format!("{one} {}", more(&opener)),
        CallFormat::MistralList | CallFormat::Granite => format!(r#"" "? "[" {one} {} "]""#, more(r#"", ""#)),
        CallFormat::Llama3 => one,
    };
    let calls = lark.rule("", &calls);
    let (bare, text) = match rules.format {
        CallFormat::Llama3 => (format!("{calls} | "), r"/\s*[^\s{](?s:.*)/"),
        _ => (String::new(), "/(?s:.+)/"),
    };
    match format {
        _ if rules.required => format!("{bare}{opener} {calls}"),
        Some(format) => format!("{bare}{opener} {calls} | {format}"),
        None => {
            let openers: Vec<_> = rules.format.openers().iter().map(|opener| literal(opener)).collect();
            let lead = lark.rule("[lazy]", &format!("{text}? ({})", openers.join(" | ")));
            format!("{bare}{lead} {calls} | {text}?")
        }
    }
}

/// One call to `tool`, after its opener.
fn call(lark: &mut Lark, format: CallFormat, tool: &Tool, any_arguments: bool) -> String {
    let schema = if any_arguments { json!({"type": "object"}) } else { closed(&tool.parameters) };
    let mut object = |key: &str| {
        let head = literal(&format!(r#"{{"name": {}, "{key}": "#, literal(&tool.name)));
        format!(r#"{head} {} "}}""#, lark.json(&schema, !tool.strict))
    };
    match format {
        CallFormat::Hermes => format!(r#""\n" {} "\n</tool_call>""#, object("arguments")),
        CallFormat::MistralList | CallFormat::Granite => object("arguments"),
        CallFormat::Llama3 => object("parameters"),
        CallFormat::Mistral => {
            format!("{} {}", literal(&format!("{}[ARGS]", tool.name)), lark.json(&schema, !tool.strict))
        }
        CallFormat::QwenXml => {
            let head = literal(&format!("\n<function={}>\n", tool.name));
            format!(r#"{head} {} "</function>\n</tool_call>""#, parameters(lark, tool, any_arguments))
        }
    }
}

/// Arguments are an object, and have no properties but those listed unless the schema says so.
fn closed(parameters: &Value) -> Value {
    let mut schema = parameters.clone();
    if let Some(keywords) = schema.as_object_mut() {
        keywords.entry("type").or_insert("object".into());
        let composed = ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| keywords.contains_key(*key));
        if keywords.contains_key("properties") && !composed {
            keywords.entry("additionalProperties").or_insert(false.into());
        }
    }
    schema
}

/// XML parameters in the schema's order. A string is bare, so only a list of its values can bind it.
fn parameters(lark: &mut Lark, tool: &Tool, any_values: bool) -> String {
    const END: &str = "\n</parameter>\n";
    if any_values {
        return format!(r#"("<parameter=" /[^<>\n]+>/ {} "\n")*"#, lark.until("</parameter>"));
    }
    let mut body = String::new();
    for (key, schema) in tool.parameters["properties"].as_object().into_iter().flatten() {
        let listed = schema["enum"].as_array().filter(|values| !values.is_empty());
        let listed = listed.and_then(|values| {
            values.iter().map(|value| Some(literal(&format!("{}{END}", value.as_str()?)))).collect::<Option<Vec<_>>>()
        });
        let value = match listed {
            Some(values) => format!("({})", values.join(" | ")),
            None if may_be_string(schema, &tool.parameters) => format!(r#"{} "\n""#, lark.until("</parameter>")),
            None => format!("{} {}", lark.json(&member(&tool.parameters, schema), !tool.strict), literal(END)),
        };
        let required = tool.parameters["required"].as_array().is_some_and(|keys| keys.iter().any(|known| known == key));
        body += &format!("({} {value}){} ", literal(&format!("<parameter={key}>\n")), if required { "" } else { "?" });
    }
    body
}

/// A property's schema, with the definitions that it may refer to.
fn member(root: &Value, schema: &Value) -> Value {
    let mut whole = json!({"allOf": [schema]});
    if schema.to_string().contains(r#""$ref""#) {
        ["$defs", "definitions"]
            .into_iter()
            .filter(|key| root[key].is_object())
            .for_each(|key| whole[key] = root[key].clone());
    }
    whole
}
