//! What grammars allow, on a vocabulary of bytes.

use std::sync::{Arc, LazyLock};

use lockstep_text::{CallFormat, CallRules, Format, Grammar, Grammars, Matcher, Part, Start, Tokenizer, Tool};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    reply::parse,
    support::{FORMATS, seeded, tags, tools},
};

const EOS: u32 = 256;

static GRAMMARS: LazyLock<Grammars> =
    LazyLock::new(|| Grammars::new(Arc::new(Tokenizer::of_bytes(257).unwrap()), 257, vec![EOS], Vec::new()));

pub fn compile(start: Start, format: Option<&Format>, calls: Option<CallRules<'_>>) -> Result<Matcher, String> {
    compile_whole(&Grammar {
        start,
        thinking: tags(calls.map(|rules| rules.format)),
        format,
        calls,
        marks_first_word: false,
    })
}

pub fn compile_whole(grammar: &Grammar<'_>) -> Result<Matcher, String> {
    GRAMMARS.compile(grammar).map_err(|error| error.to_string())
}

fn allowed(matcher: &mut Matcher) -> Vec<u32> {
    let mask = matcher.mask().unwrap();
    (0..=EOS).filter(|&token| mask[token as usize / 32] >> (token % 32) & 1 == 1).collect()
}

pub fn takes(matcher: &Matcher, text: &str) -> bool {
    let mut matcher = matcher.clone();
    text.bytes()
        .map(u32::from)
        .chain([EOS])
        .all(|token| allowed(&mut matcher).contains(&token) && matcher.accept(token).is_ok())
}

#[track_caller]
pub fn assert_language(matcher: &Matcher, inside: &[&str], outside: &[&str]) {
    inside.iter().for_each(|text| assert!(takes(matcher, text), "{text:?} was refused"));
    outside.iter().for_each(|text| assert!(!takes(matcher, text), "{text:?} was taken"));
}

#[test]
fn each_format_takes_its_language_and_no_more() {
    let schema = json!({"properties": {"z": {"type": "integer"}, "a": {"const": true}}, "required": ["z", "a"], "type": "object"});
    let padded = format!("{{\n{}\"z\":1,\"a\":true}}", " ".repeat(25));
    let sums =
        "# Sums\nroot ::= term (\"+\" term)*\nterm ::= digits\n  | \"(\" root \")\" # nested\ndigits ::= [0-9]{1,2}";
    let cases: [(_, &[&str], &[&str]); 7] = [
        (
            Format::Json(schema),
            &[r#"{"z":1,"a":true}"#, "{\n  \"z\": 1,\n  \"a\": true\n}"],
            &[r#"{"a":true,"z":1}"#, r#"{  "z":1,"a":true}"#, &padded, ""],
        ),
        (Format::Regex(r"\d+/東?".into()), &["12/", "1/東"], &["/", "1/ ", "1", "٢/"]),
        (
            Format::Choice(["a", "abc", "\"/ | x\n"].map(String::from).into()),
            &["a", "abc", "\"/ | x\n"],
            &["ab", "x\n"],
        ),
        (Format::Grammar("start: \"(\" start? \")\"".into()), &["()", "(())"], &["(()", ""]),
        (Format::Grammar(sums.into()), &["1", "(10+(2))+3"], &["123", "(1", "1+"]),
        (
            Format::Grammar(r#"root ::= "\"\x41" [^\]/a-c-]+ . | "#.into()),
            &["\"A\\東\n", ""],
            &["\"Ab.", "\"A].", "\"A-."],
        ),
        (Format::Regex(String::new()), &[""], &["a"]),
    ];
    for (format, inside, outside) in cases {
        assert_language(&compile(Start::Answer, Some(&format), None).unwrap(), inside, outside);
    }
}

#[test]
fn the_mark_of_a_first_word_comes_before_the_format() {
    let format = Format::Choice(vec!["a".into(), " b".into()]);
    let grammar = Grammar {
        start: Start::Answer,
        thinking: tags(None),
        format: Some(&format),
        calls: None,
        marks_first_word: true,
    };
    assert_language(&compile_whole(&grammar).unwrap(), &[" a", "  b"], &["a", " b", "  a"]);
}

#[test]
fn a_format_binds_once_thinking_has_ended() {
    let yes = Format::Choice(vec!["yes".into()]);
    let matcher = |start| compile(start, Some(&yes), None).unwrap();
    assert_language(
        &matcher(Start::Thinking),
        &["no <\n</think>\n\nyes", "</think>\n\nyes"],
        &["yes", "a</think>no", "a</think>"],
    );
    assert_language(&matcher(Start::Either), &["yes", "\n<think>no</think>\n\nyes"], &["<think>yes", " yes"]);
    assert_language(&matcher(Start::Answer), &["yes"], &["<think></think>yes"]);
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let chain = (0..1900).map(|rule| format!("A{rule}: A{}\n", rule + 1)).collect::<String>();
    for (format, cause) in [
        (Format::Json(json!({"type": "array", "uniqueItems": true})), "uniqueItems"),
        (Format::Json(json!({"type": "array", "uniqueItems": true, "x-guidance": {"lenient": true}})), "uniqueItems"),
        (Format::Json(json!({"type": "integer", "minimum": 2, "maximum": 1})), "minimum"),
        (Format::Json(json!([])), "object"),
        (Format::Regex("(?=a)".into()), "look-around"),
        (Format::Choice(Vec::new()), "nothing"),
        (Format::Grammar("a: b\n".repeat(2001)), "2000"),
        (Format::Json(json!({"patternProperties": (0..33).map(|n| (n.to_string(), true)).collect::<Value>()})), "32"),
        (Format::Grammar("root ::= word".into()), "no rule word"),
        (Format::Grammar(format!("start: A0\n{chain}")), "A1900"),
    ] {
        let error = compile(Start::Answer, Some(&format), None).unwrap_err();
        assert!(error.contains(cause) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn generated_schemas_are_not_refused_for_what_asks_nothing() {
    let case = |tag| json!({"properties": {"k": {"const": tag}}, "additionalProperties": false, "type": "object"});
    let items = json!([
        {"oneOf": [case("cat"), case("dog")], "discriminator": {"propertyName": "k"}},
        {"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX},
        {"type": "string", "format": "path"},
    ]);
    let schema = Format::Json(json!({"type": "array", "prefixItems": items, "uniqueItems": false}));
    assert_language(
        &compile(Start::Answer, Some(&schema), None).unwrap(),
        &[r#"[{"k":"dog"},-7,"/"]"#],
        &[r#"[{"k":"cow"}]"#],
    );
}

pub fn required(format: CallFormat, strict: bool, schemas: &[Value]) -> Result<Matcher, String> {
    let tool = |(name, schema): (&str, &Value)| Tool {
        name: name.into(),
        description: None,
        parameters: schema.clone(),
        strict,
    };
    let tools: Vec<_> = ["f", "g"].into_iter().zip(schemas).map(tool).collect();
    compile(Start::Answer, None, Some(CallRules { format, tools: &tools, required: true, parallel: false }))
}

#[test]
fn a_schema_that_cannot_be_enforced_fails_a_strict_tool_and_loosens_only_its_own() {
    let schemas = [json!({"type": "string", "pattern": "(?=a)"}), json!({"const": 1})]
        .map(|a| json!({"properties": {"a": a}, "required": ["a"]}));
    assert!(required(CallFormat::Mistral, true, &schemas).is_err());
    let [inside, outside] = [[r#"f[ARGS]{"a":"b"}"#, r#"g[ARGS]{"a":1}"#], ["f[ARGS]{}", r#"g[ARGS]{"a":2}"#]]
        .map(|calls| calls.map(|call| format!("[TOOL_CALLS]{call}")));
    assert_language(
        &required(CallFormat::Mistral, false, &schemas).unwrap(),
        &inside.each_ref().map(String::as_str),
        &outside.each_ref().map(String::as_str),
    );
}

#[test]
fn xml_strings_are_bound_through_references_or_else_refused() {
    let arguments = json!({"properties": {"a": {"anyOf": [{"$ref": "#/$defs/unit"}, {"const": "K"}, {"type": "null"}]}}, "required": ["a"]});
    let matcher = required(
        CallFormat::QwenXml,
        true,
        &[json!({"$ref": "#/$defs/all", "$defs": {"all": arguments, "unit": {"enum": ["C"]}}})],
    )
    .unwrap();
    let call =
        |value| format!("<tool_call>\n<function=f>\n<parameter=a>\n{value}\n</parameter>\n</function>\n</tool_call>");
    assert_language(&matcher, &[&call("C"), &call("K"), &call("null")], &[&call("F"), &call("\"C\"")]);
    let patterned = [json!({"properties": {"a": {"type": "string", "pattern": "x"}}})];
    assert!(required(CallFormat::QwenXml, true, &patterned).unwrap_err().contains("pattern"));
}

#[test]
fn an_optional_call_may_follow_text_and_ends_a_reply_that_allows_one() {
    let tools = tools();
    let rules = |format| Some(CallRules { format, tools: &tools, required: false, parallel: false });
    let call = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"days\": 1, \"city\": \"a\"}}\n</tool_call>";
    let [led, twice, thought] =
        [format!("Wait {call}"), format!("{call}\n{call}"), format!("<think>{call}</think>{call}")];
    let matcher = compile(Start::Either, None, rules(CallFormat::Hermes)).unwrap();
    assert_language(
        &matcher,
        &["", "Hi <tool", call, &led, &thought],
        &[&twice, "<tool_call>Hi", &call.replace("weather", "x")],
    );
    let either = compile(Start::Answer, Some(&Format::Regex("a".into())), rules(CallFormat::Hermes)).unwrap();
    assert_language(&either, &["a", call], &["b", &led]);
    let call = r#"{"name": "now", "parameters": {}}"#;
    let matcher = compile(Start::Answer, None, rules(CallFormat::Llama3)).unwrap();
    assert_language(&matcher, &["Hi {", call, &format!("<|python_tag|>{call}")], &[&format!("{call}; {call}")]);
    let call = "<tool_call>\n<function=weather>\n<parameter=days>\n1\n</parameter>\n<parameter=city>\na\n</parameter>\n</function>\n</tool_call>";
    assert_language(
        &compile(Start::Answer, None, rules(CallFormat::QwenXml)).unwrap(),
        &[call],
        &[&format!("{call}\n{call}")],
    );
}

/// Any way through the grammar. Where it allows any text, this soon writes a closing tag.
fn wander(mut matcher: Matcher, format: CallFormat, random: &mut fastrand::Rng) -> String {
    let (mut text, mut planned) = (Vec::new(), Vec::new());
    loop {
        let options = allowed(&mut matcher);
        if planned.is_empty() && options.contains(&1) && random.bool() {
            let close = tags(Some(format)).close.as_bytes();
            let tag = if text.windows(close.len()).any(|bytes| bytes == close) { b"</parameter>" } else { close };
            planned.extend(tag.iter().rev().map(|&byte| u32::from(byte)));
        }
        let token = planned.pop().unwrap_or_else(|| random.choice(options).unwrap());
        text.extend(u8::try_from(token));
        if matcher.accept(token).unwrap() {
            return String::from_utf8(text).unwrap();
        }
    }
}

#[test]
fn whatever_a_required_call_may_be_parses_as_calls_that_fit_their_schemas() {
    let (tools, mut random) = (tools(), fastrand::Rng::with_seed(1));
    for (format, parallel) in FORMATS.into_iter().flat_map(|format| [(format, false), (format, true)]) {
        let matcher =
            compile(Start::Thinking, None, Some(CallRules { format, tools: &tools, required: true, parallel }))
                .unwrap();
        let mut most = 0;
        for _ in 0..30 {
            let text = wander(matcher.clone(), format, &mut random);
            let mut parts = parse(Start::Thinking, Some(format), [&*text]);
            parts.retain(|part| !matches!(part, Part::Reasoning(_)));
            assert!(!parts.is_empty(), "{text}");
            for call in parts.chunks(2) {
                let [Part::Call(name), Part::Arguments(arguments)] = call else { panic!("{text}") };
                let arguments: Value = arguments.parse().unwrap();
                let is_weather = arguments["city"].is_string()
                    && arguments["days"].as_u64().is_some_and(|days| (1..=9).contains(&days));
                assert!(if name == "now" { arguments == json!({}) } else { name == "weather" && is_weather }, "{text}");
            }
            most = most.max(parts.len() / 2);
        }
        assert_eq!(most > 1, parallel && ![CallFormat::Llama3, CallFormat::Harmony].contains(&format), "{format:?}");
    }
}

const GBNF: &[&str] = &[
    "root", "a", " ", "\n", "::=", "\na ::= ", "\"x\"", "\"", "[", "]", "[^a-]", "\\", "\\u", "/", "(", ")", "|", "*",
    "+", "?", "{1,2}", "{", ".", "#", "東",
];

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 2000, ..seeded() })]

    #[test]
    fn no_gbnf_breaks_the_compiler(fragments in prop::collection::vec(prop::sample::select(GBNF), 0..8)) {
        let compiled = compile(Start::Answer, Some(&Format::Grammar(format!("root ::= {}", fragments.concat()))), None);
        prop_assert!(!compiled.is_err_and(|error| error.contains("broke") || error.contains("panic")));
    }

    #[test]
    fn a_gbnf_literal_or_class_means_its_characters(text in "[ -~\n東]{1,6}") {
        let escaped: String = text.chars().map(|c| if c.is_alphanumeric() { c.into() } else { format!("\\{c}") }).collect();
        let grammar = Format::Grammar(format!("root ::= \"{escaped}\" [{escaped}]+"));
        let matcher = compile(Start::Answer, Some(&grammar), None).unwrap();
        assert_language(&matcher, &[&text.repeat(2)], &[&text, &format!("{text}京")]);
    }
}
