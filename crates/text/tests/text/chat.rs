//! Finding a template's dialect, and rewriting what it cannot render.

use std::{fs, path::Path};

use lockstep_text::{CallFormat, Chat, ChatTemplate, Start};
use serde_json::{Map, Value, json};

use crate::support::{folder, tools};

fn of(source: &str) -> Chat {
    Chat::new(
        ChatTemplate::from_dir(
            folder(&json!({"chat_template.jinja": source, "tokenizer_config.json": {"eos_token": "|"}})).path(),
        )
        .unwrap()
        .unwrap(),
    )
}

fn chat(file: &str) -> Chat {
    of(&fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(file)).unwrap())
}

fn history() -> Vec<Value> {
    let call = |id: &str, name: &str, arguments| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let calls = [call("call_1", "weather", json!({"days": 2, "city": "Oslo"})), call("call_2", "now", json!({}))];
    vec![
        json!({"role": "user", "content": "Hi"}),
        json!({"role": "assistant", "content": "", "tool_calls": calls}),
        json!({"role": "tool", "tool_call_id": "call_1", "content": "rain"}),
        json!({"role": "tool", "tool_call_id": "call_2", "content": "noon"}),
    ]
}

#[test]
fn each_format_is_found_and_renders_a_history_of_two_calls() {
    for (file, format, expected) in [
        ("hermes", CallFormat::Hermes, r#"{"name": "weather", "arguments": {"days": 2, "city": "Oslo"}}"#),
        ("qwen_xml", CallFormat::QwenXml, "<parameter=days>\n2\n</parameter>\n<parameter=city>\nOslo"),
        ("llama3", CallFormat::Llama3, r#""Oslo"}}|assistant: {"name": "now", "parameters": {}}|tool: rain"#),
        ("mistral_list", CallFormat::MistralList, r#"[TOOL_CALLS][{"name": "weather""#),
        ("mistral", CallFormat::Mistral, "[TOOL_CALLS]now[ARGS]{}"),
        ("granite", CallFormat::Granite, r#"assistant: <|tool_call|>[{"name": "weather", "arguments": {"days":2,"#),
    ] {
        let chat = chat(&format!("templates/{file}.jinja"));
        assert_eq!((chat.dialect().calls, chat.dialect().lists_tools), (format, true));
        let prompt = chat.render(history(), &tools(), Map::new(), false).unwrap();
        assert!(prompt.contains(expected) && prompt.contains("maxLength") && !prompt.contains("<tools>"), "{prompt}");
    }
}

#[test]
fn a_template_without_tools_or_with_an_unknown_format_gets_the_generic_prompt() {
    let unknown = "{{ tools }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls %}\
                   <tool_call>{{ c.function.name }}({{ c.function.arguments }})</tool_call>{% endfor %}|{% endfor %}";
    for chat in [chat("llama/chat_template.jinja"), of(unknown)] {
        assert_eq!((chat.dialect().calls, chat.dialect().lists_tools), (CallFormat::Hermes, false));
        let prompt = chat.render(history(), &tools(), Map::new(), false).unwrap();
        let results = "|user: <tool_response>\nrain\n</tool_response>\n\n<tool_response>\nnoon\n</tool_response>|";
        let call = "</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>|";
        assert!(["system: You can call", results, call].iter().all(|part| prompt.contains(part)), "{prompt}");
    }
}

#[test]
fn a_late_system_message_becomes_the_users_only_where_it_must() {
    let turns = [("system", "A"), ("developer", "B"), ("user", "C"), ("system", "D"), ("user", "E"), ("user", "F")];
    let render = |file| {
        chat(file)
            .render(
                turns.map(|(role, content)| json!({"role": role, "content": content})).into(),
                &[],
                Map::new(),
                false,
            )
            .unwrap()
    };
    assert_eq!(render("templates/hermes.jinja"), "system: A|system: B|user: C|system: D|user: E|user: F|assistant:");
    assert_eq!(render("templates/qwen_xml.jinja"), "system: A\n\nB|user: C\n\nD\n\nE|user: F|assistant:<think>\n");
}

#[test]
fn with_no_system_role_the_generic_prompt_opens_the_users_turn() {
    let chat = of("{% for m in messages if m.role != 'system' %}{{ m.role }}: {{ m.content }}|{% endfor %}");
    let prompt = chat.render(history()[..1].into(), &tools(), Map::new(), false).unwrap();
    assert!(prompt.starts_with("user: You can call") && prompt.ends_with("answer.\n\nHi|"), "{prompt}");
}

#[test]
fn a_continued_message_is_left_open() {
    let chat = chat("templates/qwen_xml.jinja");
    let prompt = chat.render(vec![json!({"role": "assistant", "content": "One, "})], &[], Map::new(), true).unwrap();
    assert_eq!(prompt, "assistant: One, ");
    let starts =
        [Some("One, "), Some("<think>Hm"), Some("<think>Hm</think>"), None].map(|begun| chat.start("<think>\n", begun));
    assert_eq!(starts, [Start::Answer, Start::Thinking, Start::Answer, Start::Thinking]);
}
