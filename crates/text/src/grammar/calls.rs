//! The rules for tool calls in each format, spaced as the format's own templates space them.

use serde_json::{Value, json};

use super::{
    CallRules, gemma, harmony,
    lark::{Lark, literal},
    xml,
};
use crate::{CallFormat, Error, Tool, chat::tags};

/// The body of the rule for an answer that may or must be calls. `format` is what else it may be.
pub(super) fn answer(lark: &mut Lark, rules: &CallRules<'_>, format: Option<String>) -> Result<String, Error> {
    let one = any_one(lark, rules)?;
    let opener = literal(rules.format.openers()[0]);
    let more = |separator: &str| if rules.parallel { format!("({separator} {one})*") } else { String::new() };
    let calls = match rules.format {
        CallFormat::Hermes | CallFormat::QwenXml => format!("{one} {}", more(&format!(r#""\n" {opener}"#))),
        CallFormat::Mistral | CallFormat::Gemma => format!("{one} {}", more(&opener)),
        CallFormat::DeepSeekFenced => format!("{one} {} {}", more(r#""\n""#), literal(tags::deepseek::END_OF_CALLS)),
        CallFormat::DeepSeek => format!("{one} {} {}", more(""), literal(tags::deepseek::END_OF_CALLS)),
        CallFormat::MistralList | CallFormat::Granite => format!(r#"" "? "[" {one} {} "]""#, more(r#"", ""#)),
        CallFormat::Llama3 | CallFormat::Harmony => one,
    };
    let calls = lark.rule("", &calls);
    let (bare, text) = match rules.format {
        CallFormat::Llama3 => (format!("{calls} | "), r"/\s*[^\s{](?s:.*)/"),
        _ => (String::new(), "/(?s:.+)/"),
    };
    Ok(match format {
        _ if rules.required => format!("{bare}{opener} {calls}"),
        Some(format) => format!("{bare}{opener} {calls} | {format}"),
        None => {
            let openers: Vec<_> = rules.format.openers().iter().map(|opener| literal(opener)).collect();
            let lead = lark.rule("[lazy]", &format!("{text}? ({})", openers.join(" | ")));
            format!("{bare}{lead} {calls} | {text}?")
        }
    })
}

/// The name of a rule for one call to any of the tools, after its opener.
pub(super) fn any_one(lark: &mut Lark, rules: &CallRules<'_>) -> Result<String, Error> {
    // A schema fixes the order of arguments, which may not be the model's. So it binds only where that was asked for.
    let each = rules.tools.iter().map(|tool| call(lark, rules.format, tool, !rules.required && !tool.strict));
    let body = each.collect::<Result<Vec<_>, _>>()?.join(" | ");
    Ok(lark.rule("", &body))
}

/// One call to `tool`, after its opener.
fn call(lark: &mut Lark, format: CallFormat, tool: &Tool, any_arguments: bool) -> Result<String, Error> {
    let schema = if any_arguments { json!({"type": "object"}) } else { closed(&tool.parameters) };
    let mut object = |key: &str| {
        let head = literal(&format!(r#"{{"name": {}, "{key}": "#, literal(&tool.name)));
        lark.json(&schema, !tool.strict).map(|arguments| format!(r#"{head} {arguments} "}}""#))
    };
    Ok(match format {
        CallFormat::Hermes => format!(r#""\n" {} "\n</tool_call>""#, object("arguments")?),
        CallFormat::MistralList | CallFormat::Granite => object("arguments")?,
        CallFormat::Llama3 => object("parameters")?,
        CallFormat::Mistral => {
            format!("{} {}", literal(&format!("{}[ARGS]", tool.name)), lark.json(&schema, !tool.strict)?)
        }
        CallFormat::DeepSeekFenced | CallFormat::DeepSeek => {
            let (before, after) = format.around_deepseek_arguments(&tool.name);
            format!("{} {} {}", literal(&before), lark.json(&schema, !tool.strict)?, literal(&after))
        }
        CallFormat::Gemma => {
            let (head, arguments) = (literal(&format!("call:{}", tool.name)), gemma::arguments(lark, tool, &schema)?);
            format!("{head} ({arguments}) {}", literal(tags::gemma::END_OF_CALL))
        }
        CallFormat::Harmony => format!("{} {}", harmony::call_header(&tool.name), lark.json(&schema, !tool.strict)?),
        CallFormat::QwenXml => {
            let head = literal(&format!("\n<function={}>\n", tool.name));
            format!(
                r#"{head} {} "</function>\n</tool_call>""#,
                if any_arguments { xml::any_parameters(lark) } else { xml::parameters(lark, tool)? }
            )
        }
    })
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
