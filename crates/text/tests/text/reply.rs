//! Sorting a reply into thinking, text and calls.

use lockstep_text::{CallFormat, CallFormat::*, Part, ReplyParser, Start};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{FORMATS, seeded, tags, tools};

/// The parts, with neighbours of one kind joined.
pub fn parse<'a>(start: Start, format: Option<CallFormat>, chunks: impl IntoIterator<Item = &'a str>) -> Vec<Part> {
    read(ReplyParser::new(start, tags(format), format.map(|format| (format, tools()))), chunks)
}

fn read<'a>(mut parser: ReplyParser, chunks: impl IntoIterator<Item = &'a str>) -> Vec<Part> {
    let (mut joined, mut parts) = (Vec::new(), Vec::new());
    chunks.into_iter().for_each(|chunk| parts.extend(parser.push(chunk)));
    for part in parts.into_iter().chain(parser.finish()) {
        match (joined.last_mut(), part) {
            (Some(Part::Reasoning(text)), Part::Reasoning(more))
            | (Some(Part::Text(text)), Part::Text(more))
            | (Some(Part::Arguments(text)), Part::Arguments(more)) => *text += &more,
            (_, part) => joined.push(part),
        }
    }
    joined
}

pub fn outline(start: Start, format: Option<CallFormat>, text: &str) -> String {
    outline_by(ReplyParser::new(start, tags(format), format.map(|format| (format, tools()))), text)
}

/// `~thought~`, `text` and `@name` followed by its arguments, between bars.
pub fn outline_by(parser: ReplyParser, text: &str) -> String {
    let parts = read(parser.clone(), [text]);
    assert_eq!(parts, read(parser, text.split_inclusive(|_| true)), "{text}");
    let word = |part| match part {
        Part::Reasoning(text) => format!("~{text}~"),
        Part::Call(name) => format!("@{name}"),
        Part::Text(text) | Part::Arguments(text) => text,
    };
    parts.into_iter().map(word).collect::<Vec<_>>().join("|")
}

#[test]
fn thinking_is_a_leading_block() {
    for (start, text, expected) in [
        (Start::Either, "\n<think>\na < b\n\nc\n</think>\n\n Yes", "~a < b\n\nc~| Yes"),
        (Start::Either, "<think>\n\n</think>\n\nYes", "Yes"),
        (Start::Either, " <thinker> a <think>b</think>", " <thinker> a <think>b</think>"),
        (Start::Either, " <thi", " <thi"),
        (Start::Thinking, "a</think>b</think>", "~a~|b</think>"),
        (Start::Thinking, "<tool_call>{\"name\": \"now\"} </thi", "~<tool_call>{\"name\": \"now\"} </thi~"),
        (Start::Answer, "<think>a</think>", "<think>a</think>"),
    ] {
        assert_eq!(outline(start, Some(Hermes), text), expected);
    }
}

#[test]
fn each_format_gives_its_calls() {
    let xml = "<tool_call>\n<function=weather>\n<parameter=city>\n7\n</parameter>\n</function>\n</tool_call>\n\
               <tool_call>\n<function=now>\n</function>\n</tool_call>";
    let list = r#"[{"name": "weather", "arguments": {"city": "7"}}, {"name": "now"}]"#;
    let hermes = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"7\"}}\n</tool_call>\n\
                  <tool_call>\n{\"name\": \"now\", \"arguments\": null}\n</tool_call>\n";
    for (format, calls) in [
        (Hermes, hermes),
        (QwenXml, xml),
        (
            Llama3,
            r#"<|python_tag|>{"type": "function", "name": "weather", "parameters": {"city": "7"}}; {"name": "now"}"#,
        ),
        (MistralList, &format!("[TOOL_CALLS] {list}")),
        (Mistral, r#"[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{"city": "7"}[TOOL_CALLS]now[ARGS]{}"#),
        (Granite, &format!("<|tool_call|>{list}")),
        (Granite, &format!("<tool_call>{list}")),
        (
            DeepSeekFenced,
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{\"city\": \"7\"}\n```\
             <｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json\n{}\n```\
             <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
        (
            DeepSeek,
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{\"city\": \"7\"}<｜tool▁call▁end｜>\
             <｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
        (Gemma, r#"<|tool_call>call:weather{city:<|"|>7<|"|>}<tool_call|><|tool_call>call:now{}<tool_call|>"#),
    ] {
        let expected = r#"@weather|{"city": "7"}|@now|{}"#;
        assert_eq!(outline(Start::Either, Some(format), calls), expected);
        let (open, close) = (tags(Some(format)).open, tags(Some(format)).close);
        let around = outline(Start::Either, Some(format), &format!("{open}\nHm{close}Wait.\n\n{calls}\nDone."));
        assert_eq!(around, format!("~Hm~|Wait.|{expected}|Done."));
    }
}

#[test]
fn sloppy_calls_are_read_as_far_as_they_go() {
    for (format, text, expected) in [
        (Hermes, r#"<tool_call>{"arguments": {"a": "}\"<"}, "name": "x"}"#, r#"@x|{"a": "}\"<"}"#),
        (Hermes, r#"<tool_call>{"name": "x", "arguments": "{\"a\": 1}"}</tool_call>"#, r#"@x|{"a": 1}"#),
        (Hermes, r#"<tool_call>{"name": "x", "arguments": {"a": 1}</tool_call>Hi"#, r#"@x|{"a": 1}|Hi"#),
        (Hermes, r#"<tool_call>{"name": "x", "arguments": {"a": [1"#, r#"@x|{"a": [1"#),
        (Llama3, r#" {"name": "now", "parameters": {}}"#, "@now|{}"),
        (QwenXml, "<tool_call><function=now></tool_call>Hi", "@now|{}|Hi"),
        (QwenXml, "<tool_call><function=weather><parameter=city>\na\n</par", r#"@weather|{"city": "a\n</par"#),
    ] {
        assert_eq!(outline(Start::Answer, Some(format), text), expected);
    }
}

#[test]
fn what_never_names_a_tool_stays_text() {
    for (format, text) in [
        (Hermes, "Use <tool_call> tags. <tool_"),
        (Hermes, r#"a <tool_call>{"name": 5}</tool_call> b"#),
        (Hermes, r#"<tool_call>{"na"#),
        (QwenXml, "<tool_call>\n<function= now>"),
        (Llama3, r#"{"name": "Ada", "parameters": {}}"#),
        (Llama3, r#"[1, 2] {"name": "now"}"#),
        (Llama3, r#"[{"name": "now"}]"#),
        (Llama3, "<function=now>{}</function>"),
        (Hermes, "<tool_call><function=now></function>"),
        (Mistral, "[TOOL_CALLS]I would rather not {a}"),
        (DeepSeek, "<｜tool▁calls▁begin｜>I would rather not {a}"),
        (DeepSeekFenced, "```json\n{}\n```<｜tool▁call▁end｜>"),
        (Gemma, "<|tool_call>now{}<tool_call|>"),
        (Gemma, "<|tool_call>call:{}"),
    ] {
        assert_eq!(outline(Start::Either, Some(format), text), text);
    }
}

#[test]
fn an_answer_with_a_format_has_calls_only_at_its_start() {
    let call = r#"<tool_call>{"name": "now"}"#;
    let read = |text: &str| {
        ReplyParser::new(Start::Either, Default::default(), Some((Hermes, tools()))).with_format(true).push(text)
    };
    assert_eq!(read(&format!("<think></think>\n\n\na {call}")), [Part::Text(format!("\na {call}"))]);
    assert_eq!(read(call)[0], Part::Call("now".into()));
}

#[test]
fn xml_arguments_take_their_types_from_the_schema() {
    let read = |key: &str, value: &str| {
        let text = format!("<tool_call><function=weather><parameter={key}>\n{value}\n</parameter></function>");
        let [_, Part::Arguments(arguments)] = &parse(Start::Answer, Some(QwenXml), [&*text])[..] else {
            panic!("{text}")
        };
        arguments.parse::<Value>().unwrap()[key].take()
    };
    for (key, value, expected) in [
        ("city", "\n \"007\" <b>\n", json!("\n \"007\" <b>\n")),
        ("days", "3", json!(3)),
        ("days", "three", json!("three")),
        ("unit", "1", json!("1")),
        ("zip", "90210", json!("90210")),
        ("zip", "None", json!(null)),
        ("wet", "True", json!(true)),
        ("hours", "[6, 18]", json!([6, 18])),
        ("unlisted", "{\"a\": 1}", json!({"a": 1})),
    ] {
        assert_eq!(read(key, value), expected);
    }
}

const FRAGMENTS: &[&str] = &[
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<|tool_call|>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>now\n```json",
    "<｜tool▁call▁begin｜>now<｜tool▁sep｜>",
    "<｜tool▁call▁end｜>",
    "```",
    "<|channel>thought",
    "<channel|>",
    "<|tool_call>",
    "<|tool_call>call:now{",
    "<tool_call|>",
    "<|\"|>",
    "<|channel|>analysis",
    "<|channel|>final",
    "<|start|>assistant",
    " to=functions.now",
    "<|message|>",
    "<|end|>",
    "<function=weather>",
    "</function>",
    "<parameter=city>",
    "<parameter=days>",
    "</parameter>",
    r#"{"name": "now""#,
    r#", "arguments": "#,
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    ",",
    ":",
    "<",
    ">",
    " ",
    "\n",
    "now",
    "1",
    "東",
    "\u{3000}",
];

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 10_000, ..seeded() })]

    #[test]
    fn any_split_parses_alike_and_text_without_calls_is_kept(
        fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..16),
        format in prop::sample::select(&FORMATS[..]),
        start in prop::sample::select(&[Start::Answer, Start::Either, Start::Thinking][..]),
        every in 1..6usize,
    ) {
        let (text, mut count) = (fragments.concat(), 0);
        let parts = parse(start, Some(format), [&*text]);
        let chunks = text.split_inclusive(|_| { count += 1; count % every == 0 });
        prop_assert_eq!(&parts, &parse(start, Some(format), chunks));
        for (index, _) in parts.iter().enumerate().filter(|(_, part)| matches!(part, Part::Arguments(_))) {
            prop_assert!(matches!(parts[index - 1], Part::Call(_)), "{:?}", parts);
        }
        let has_headers = format == Harmony && text.contains("<|end|>");
        if start == Start::Answer && !has_headers && !parts.iter().any(|part| matches!(part, Part::Call(_))) {
            prop_assert_eq!(parts, Vec::from_iter((!text.is_empty()).then_some(Part::Text(text))));
        }
    }
}
