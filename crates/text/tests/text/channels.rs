//! Harmony's messages, as they are read and as grammars bind them.

use lockstep_text::{CallFormat::Harmony, CallRules, Format, Grammar, ReplyParser, Start, ThinkingTags};
use proptest::prelude::*;

use crate::{
    grammar::{assert_language, compile, compile_whole},
    reply::{outline, outline_by},
    support::{seeded, tools},
};

const NEXT: &str = "<|end|><|start|>assistant";
const THOUGHT: &str = "<|channel|>analysis<|message|>";
const REMARK: &str = "<|channel|>commentary<|message|>";
const FINAL: &str = "<|channel|>final<|message|>";
const CALLS: [&str; 3] = [
    "<|channel|>commentary to=functions.now <|constrain|>json<|message|>",
    "<|channel|>commentary to=functions.now<|message|>",
    " to=functions.now<|channel|>commentary json<|message|>",
];

#[test]
fn a_header_says_what_its_message_is() {
    for (text, expected) in [
        (format!("{THOUGHT}a < b{NEXT}{FINAL} Yes"), "~a < b~| Yes"),
        (format!("{THOUGHT}a{NEXT}{THOUGHT}b{NEXT}{REMARK}c{NEXT}{FINAL}d"), "~a\nb~|c\nd"),
        (format!("{REMARK}Wait{NEXT}{}{{\"a\": \"<|end|>\"}}", CALLS[0]), "Wait|@now|{\"a\": \"<|end|>\"}"),
        (format!("{}{NEXT}{}", CALLS[1], CALLS[2]), "@now|{}|@now|{}"),
        ("<|channel|>analysis to=python code<|message|>print(1)".into(), "@python|print(1)"),
        ("<|channel|>final <|constrain|>json<|message|>{}".into(), "{}"),
        (format!("{THOUGHT}a{NEXT}<|channel|>fin"), "~a~"),
        (format!("{THOUGHT}a <|en"), "~a <|en~"),
        (" to be plain".into(), " to be plain"),
    ] {
        assert_eq!(outline(Start::Either, Some(Harmony), &text), expected);
    }
}

#[test]
fn without_tools_nothing_is_a_call_and_with_a_format_the_answer_runs_to_the_end() {
    let parser = || ReplyParser::new(Start::Either, ThinkingTags::HARMONY, None);
    assert_eq!(outline_by(parser(), "<|channel|>analysis to=python<|message|>1"), "~1~");
    assert_eq!(outline_by(parser().with_format(true), &format!("{FINAL} \"<|end|>\" ")), " \"<|end|>\" ");
}

#[test]
fn only_the_body_of_an_analysis_is_thinking() {
    let mut parser = ReplyParser::new(Start::Either, ThinkingTags::HARMONY, Some((Harmony, tools())));
    for (text, expected) in [(THOUGHT, true), (NEXT, false), ("<|channel|>analysis to=x<|message|>", false)] {
        parser.push(text);
        assert_eq!(parser.is_thinking(), expected);
    }
}

#[test]
fn a_format_binds_the_final_message() {
    let yes = Format::Choice(vec!["yes".into()]);
    let matcher = |start| {
        compile_whole(&Grammar {
            start,
            thinking: ThinkingTags::HARMONY,
            format: Some(&yes),
            calls: None,
            marks_first_word: false,
        })
    };
    assert_language(
        &matcher(Start::Either).unwrap(),
        &[&format!("{FINAL}yes"), &format!("{THOUGHT}no{NEXT}{FINAL}yes")],
        &[
            "yes",
            &format!("{THOUGHT}yes"),
            &format!("{REMARK}yes"),
            &format!("{THOUGHT}{NEXT}{THOUGHT}{NEXT}{FINAL}yes"),
        ],
    );
    assert_language(&matcher(Start::Answer).unwrap(), &["yes"], &[&format!("{FINAL}yes")]);
}

#[test]
fn a_bound_call_is_the_last_message_and_text_cannot_lead_to_an_unbound_one() {
    let tools = tools();
    let matcher = |start, required| {
        compile(start, None, Some(CallRules { format: Harmony, tools: &tools, required, parallel: true })).unwrap()
    };
    let (optional, required) = (matcher(Start::Either, false), matcher(Start::Either, true));
    let text = format!("{FINAL}Hi <|en");
    for call in CALLS.map(|header| format!("{header}{{}}")) {
        let [thought, remark] = [THOUGHT, REMARK].map(|header| format!("{header}Hm{NEXT}{call}"));
        let unknown = call.replace("now", "x");
        let after = [format!("{FINAL}Hi{NEXT}{unknown}"), format!("{call}{NEXT}{call}")];
        assert_language(&optional, &[FINAL, &text, &call, &thought, &remark], &[&unknown, &after[0], &after[1]]);
        assert_language(&required, &[&call, &thought], &[&text, &remark]);
        let continued = [format!("{NEXT}{call}"), format!("Hi{NEXT}{call}"), format!("Hi{NEXT}{unknown}")];
        assert_language(&matcher(Start::Answer, false), &["Hi", &continued[0], &continued[1]], &[&continued[2]]);
        assert_language(&matcher(Start::Answer, true), &[&continued[0]], &[&continued[1]]);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn messages_come_back_as_they_were_written(
        thought in "[a-z東<|>= \n]{0,8}[a-z]",
        remark in "[a-z東<|>= \n]{0,8}[a-z]",
        value in "[ -~\n東]{0,8}",
        header in prop::sample::select(&CALLS[..]),
    ) {
        let arguments = serde_json::json!({"a": value});
        let text = format!("{THOUGHT}{thought}{NEXT}{REMARK}{remark}{NEXT}{header}{arguments}");
        prop_assert_eq!(outline(Start::Either, Some(Harmony), &text), format!("~{thought}~|{remark}|@now|{arguments}"));
    }
}
