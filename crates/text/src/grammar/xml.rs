//! The rules for the parameters of a call in Qwen's XML form. A string there is bare, so it is either one of a list or
//! free; any other value is JSON.

use serde_json::Value;

use super::{
    failure,
    lark::{Lark, literal},
    schema::{Excerpts, referred},
};
use crate::{Error, Tool};

const END: &str = "\n</parameter>\n";
/// References and unions are followed this deep, and a union has at most so many cases.
const MOST_HOPS: usize = 3;
const MOST_CASES: usize = 16;

/// In any order, and with any values.
pub(super) fn any_parameters(lark: &mut Lark) -> String {
    format!(r#"("<parameter=" /[^<>\n]+>/ {} "\n")*"#, lark.until("</parameter>"))
}

/// In the schema's order.
pub(super) fn parameters(lark: &mut Lark, tool: &Tool) -> Result<String, Error> {
    let (root, mut body, mut excerpts) = (&tool.parameters, String::new(), Excerpts::of(tool));
    let object = referred(root, root).unwrap_or(root);
    if let Some(keyword) = ["$ref", "allOf", "anyOf", "oneOf"].into_iter().find(|&key| !object[key].is_null()) {
        return Err(failure(format!("this model's calls cannot be held to the {keyword} at the top of {}", tool.name)));
    }
    for (key, schema) in object["properties"].as_object().into_iter().flatten() {
        let (mut cases, mut options) = (Vec::new(), Vec::new());
        collect_cases(schema, root, MOST_HOPS, &mut cases);
        for case in cases {
            options.push(value(lark, tool, case, &mut excerpts)?);
        }
        let required = object["required"].as_array().is_some_and(|keys| keys.iter().any(|known| known == key));
        let head = literal(&format!("<parameter={key}>\n"));
        body += &format!("({head} ({})){} ", options.join(" | "), if required { "" } else { "?" });
    }
    Ok(body)
}

fn value(lark: &mut Lark, tool: &Tool, schema: &Value, excerpts: &mut Excerpts<'_>) -> Result<String, Error> {
    let listed: Vec<_> = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).collect();
    if listed.iter().any(|value| value.is_string()) {
        let spell = |value: &Value| literal(&(value.as_str().map_or_else(|| value.to_string(), String::from) + END));
        return Ok(listed.into_iter().map(spell).collect::<Vec<_>>().join(" | "));
    }
    let types: Vec<_> = schema["type"].as_array().into_iter().flatten().chain(schema.get("type")).collect();
    let is_open = ["type", "$ref", "allOf", "anyOf", "oneOf"].iter().all(|&key| schema[key].is_null());
    if listed.is_empty() && (is_open || types.iter().any(|name| *name == "string")) {
        let unbound = ["pattern", "format", "minLength", "maxLength"].into_iter().find(|&key| !schema[key].is_null());
        return match unbound.filter(|_| tool.strict) {
            Some(keyword) => {
                Err(failure(format!("this model's calls cannot be held to the {keyword} of a string in {}", tool.name)))
            }
            None => Ok(format!(r#"{} "\n""#, lark.until("</parameter>"))),
        };
    }
    Ok(format!("{} {}", lark.json(&excerpts.alone(schema)?, !tool.strict)?, literal(END)))
}

/// The schemas that a value may fit any one of.
fn collect_cases<'a>(schema: &'a Value, root: &'a Value, hops: usize, cases: &mut Vec<&'a Value>) {
    let list = |key: &str, most| schema[key].as_array().filter(|list| (1..=most).contains(&list.len()));
    let union = list("anyOf", MOST_CASES).or(list("oneOf", MOST_CASES)).or(list("allOf", 1));
    let inner: Vec<_> = union.into_iter().flatten().chain(referred(schema, root)).collect();
    if inner.is_empty() || hops == 0 || schema.get("type").is_some() || cases.len() > MOST_CASES {
        return cases.push(schema);
    }
    inner.into_iter().for_each(|case| collect_cases(case, root, hops - 1, cases));
}
