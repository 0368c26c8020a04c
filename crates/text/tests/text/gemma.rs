//! The arguments of Gemma 4's calls, as they are read and as grammars bind them.

use lockstep_text::{CallFormat::Gemma, CallRules, Start};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    grammar::{assert_language, compile, required, takes},
    reply::outline,
    support::{seeded, tools},
};

/// An apostrophe stands for the special quote.
fn call(name: &str, arguments: &str) -> String {
    format!("<|tool_call>call:{name}{}<tool_call|>", arguments.replace('\'', "<|\"|>"))
}

#[test]
fn arguments_become_json() {
    for (arguments, expected) in [
        (r#"{a:'x\"<|,}',b:[1,{c:null},[]],d:-1e3}"#, r#"{"a": "x\\\"<|,}", "b": [1, {"c": null}, []], "d": -1e3}"#),
        (r#"{ 'a b' : None, "c\"": "}", d: two words ,}"#, r#"{"a b": null, "c\"": "}", "d": "two words"}"#),
        ("{a:[{b:True", r#"{"a": [{"b": true}]}"#),
    ] {
        assert_eq!(outline(Start::Answer, Some(Gemma), &call("x:y", arguments)), format!("@x:y|{expected}"));
    }
    assert_eq!(outline(Start::Answer, Some(Gemma), r#"<|tool_call>call:x{a:<|"|>b<|"#), r#"@x|{"a": "b<|"#);
}

#[track_caller]
fn assert_arguments(schema: Value, inside: &[&str], outside: &[&str]) {
    let matcher = required(Gemma, true, &[schema]).unwrap();
    inside.iter().for_each(|arguments| assert_language(&matcher, &[&call("f", arguments)], &[]));
    outside.iter().for_each(|arguments| assert_language(&matcher, &[], &[&call("f", arguments)]));
}

#[test]
fn keys_are_sorted_and_only_required_ones_must_come() {
    let flag = json!({"type": "boolean"});
    assert_arguments(
        json!({"properties": {"c": flag, "B": flag, "a": flag}, "required": ["B"]}),
        &["{B:true}", "{a:true,B:true}", "{a:true,B:true,c:false}"],
        &["{}", "{,B:true}", "{B:true,}", "{B:true,a:true}", "{B:true,d:true}"],
    );
    assert_arguments(json!({"properties": {"a": flag, "b:": flag}}), &["{}", "{a:true}", r#"{"b:":true}"#], &["{,}"]);
}

#[test]
fn values_are_native_where_that_can_be_enforced_and_otherwise_json() {
    let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}});
    for (schema, inside, outside) in [
        (json!({"type": ["string", "null"]}), &["'a\"\n'", "''", "null"][..], &["1", "'a''", "\"a\""][..]),
        (json!({"anyOf": [{"enum": ["C", "CC"]}, {"const": 1}]}), &["'C'", "'CC'", "1"], &["'F'", "'1'"]),
        (
            json!({"type": "array", "minItems": 2, "maxItems": 3}),
            &["[1,'a']", "[[],{a:1},null]"],
            &["[1]", "[1,1,1,1]"],
        ),
        (json!({"type": "array", "items": {"type": "integer"}, "maxItems": 1}), &["[]", "[1]"], &["[1,2]", "['a']"]),
        (json!({"type": "object", "additionalProperties": {"type": "string"}}), &["{}", "{x:'a',y:''}"], &["{x:1}"]),
        (json!({"type": "string", "pattern": "^x+$"}), &["\"xx\""], &["'xx'", "\"y\""]),
        (json!({"$ref": "#/$defs/node"}), &["{}", r#"{next:{"next":{}}}"#], &["{next:1}"]),
    ] {
        let schema = json!({"properties": {"a": schema}, "required": ["a"], "$defs": {"node": node}});
        let matcher = required(Gemma, true, &[schema]).unwrap();
        for (values, expected) in [(inside, true), (outside, false)] {
            for value in values {
                assert_eq!(takes(&matcher, &call("f", &format!("{{a:{value}}}"))), expected, "{value}");
            }
        }
    }
}

#[test]
fn references_that_multiply_are_refused() {
    let level = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), json!({"anyOf": vec![next; 9]}))
    };
    let mut definitions: Value = (0..6).map(level).collect();
    definitions["6"] = json!({"type": "string"});
    let schema = json!({"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": definitions});
    assert!(required(Gemma, true, &[schema]).unwrap_err().contains("4000 parts"));
}

/// As Gemma's template writes it.
fn spell(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(",");
    match value {
        Value::String(text) => format!("'{text}'"),
        Value::Array(items) => format!("[{}]", list(items.iter().map(spell).collect())),
        Value::Object(members) => {
            format!("{{{}}}", list(members.iter().map(|(key, value)| format!("{key}:{}", spell(value))).collect()))
        }
        other => other.to_string(),
    }
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::vec(("[a-c_1東]{1,3}", values), 0..4).prop_map(Value::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (-99..99).prop_map(|halves| Value::from(f64::from(halves) / 2.0)),
        r#"[a<|">{}\[\]:,\\ \n東]{0,6}"#.prop_map(|text| text.replace("<|\"", "").into()),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    })
}

#[test]
fn any_arguments_are_allowed_and_read_back() {
    let tools = tools();
    let rules = CallRules { format: Gemma, tools: &tools, required: false, parallel: false };
    let matcher = compile(Start::Answer, None, Some(rules)).unwrap();
    proptest!(seeded(), |(arguments in object(value()))| {
        let text = call("now", &spell(&arguments));
        prop_assert!(takes(&matcher, &text));
        let read = outline(Start::Answer, Some(Gemma), &text);
        prop_assert_eq!(read.strip_prefix("@now|").unwrap().parse::<Value>().unwrap(), arguments);
    });
}
