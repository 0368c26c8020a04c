//! Finding a template's dialect, and rewriting what it cannot render.

use std::{fs, path::Path};

use lockstep_text::{CallFormat, Chat, ChatTemplate, IMAGE_MARK, ReplyParser, Start, ThinkingTags, VIDEO_MARK};
use serde_json::{Map, Value, json};

use crate::{
    reply::outline_by,
    support::{folder, tools},
};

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
        ("smollm3", CallFormat::Hermes, "<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>|user: rain"),
        ("gemma4", CallFormat::Gemma, r#"<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>"#),
        (
            "harmony",
            CallFormat::Harmony,
            "<|start|>functions.weather<|message|>rain<|end|><|start|>assistant to=functions.now",
        ),
    ] {
        let chat = chat(&format!("templates/{file}.jinja"));
        assert_eq!(chat.dialect().calls, format);
        let prompt = chat.render(history(), &tools(), Map::new(), false).unwrap();
        assert!(prompt.contains(expected) && prompt.contains("maxLength") && !prompt.contains("<tools>"), "{prompt}");
    }
}

#[test]
fn a_template_without_tools_or_with_an_unknown_format_gets_the_generic_prompt() {
    let unknown = "{{ tools }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls %}\
                   <tool_call>{{ c.function.name }}({{ c.function.arguments }})</tool_call>{% endfor %}|{% endfor %}";
    for chat in [chat("llama/chat_template.jinja"), of(unknown)] {
        assert_eq!((chat.dialect().calls, chat.dialect().tool_format()), (CallFormat::Hermes, "generic"));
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

#[test]
fn deepseek_is_told_of_its_tools_in_its_own_syntax() {
    let unwritten = "{# <｜tool▁sep｜> #}{% for m in messages %}{{ m.role }}: {{ m.content }}|{% endfor %}";
    for (chat, format, example, call) in [
        (chat("templates/deepseek.jinja"), CallFormat::DeepSeek, "NAME<｜tool▁sep｜>{", "now<｜tool▁sep｜>{}"),
        (chat("templates/deepseek_fenced.jinja"), CallFormat::DeepSeekFenced, "NAME\n```json", "now\n```json\n{}\n```"),
        (of(unwritten), CallFormat::DeepSeekFenced, "NAME\n```json", "now\n```json\n{}\n```"),
    ] {
        assert_eq!((chat.dialect().calls, chat.dialect().tool_format()), (format, "deepseek"));
        let prompt = chat.render(history(), &tools(), Map::new(), false).unwrap();
        let parts = ["system: You can call", example, call, "|tool: rain|tool: noon|"];
        assert!(parts.iter().all(|part| prompt.contains(part)) && !prompt.contains("<tool_"), "{prompt}");
    }
}

#[test]
fn text_and_thoughts_that_come_with_calls_stay_before_them() {
    let mut turns = history();
    (turns[1]["content"], turns[1]["reasoning"]) = ("Wait".into(), "Hm".into());
    turns.swap(2, 3);
    let render = |file| chat(file).render(turns.clone(), &tools(), Map::new(), false).unwrap();
    let gemma = render("templates/gemma4.jinja");
    assert!(gemma.contains("Hm<channel|>Wait<|tool_call>") && gemma.ends_with("<tool_response|>"), "{gemma}");
    let harmony = render("templates/harmony.jinja");
    let parts = ["Hm\n\nWait<|end|>", "functions.weather<|message|>rain", "functions.now<|message|>noon"];
    assert!(parts.iter().all(|part| harmony.matches(part).count() == 1), "{harmony}");
}

#[test]
fn harmony_loses_no_instructions_and_is_switched_off_by_its_effort() {
    let chat = chat("templates/harmony.jinja");
    let turns = [("system", "A"), ("developer", "B"), ("user", "C"), ("developer", "D")];
    let turns = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let off = Map::from_iter([("enable_thinking".into(), false.into()), ("reasoning_effort".into(), "none".into())]);
    let prompt = chat.render(turns.into(), &[], off, false).unwrap();
    assert_eq!(prompt, "effort: low\nA\n\nB<|start|>user<|message|>C\n\nD<|end|><|start|>assistant");
    assert_eq!(chat.start(&prompt, None), Start::Either);
    let begun = chat.render(vec![json!({"role": "assistant", "content": ""})], &[], Map::new(), true).unwrap();
    assert_eq!(chat.start(&begun, Some("")), Start::Answer);
}

#[test]
fn the_generic_format_keeps_roles_alternating() {
    let chat = of("{% for m in messages if m.role != 'system' %}\
                   {% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Out of turn') }}{% endif %}\
                   {{ m.content }}|{% endfor %}");
    let turns = [history(), vec![json!({"role": "user", "content": "Thanks"})]].concat();
    let prompt = chat.render(turns, &tools(), Map::new(), false).unwrap();
    assert!(prompt.ends_with("noon\n</tool_response>\n\nThanks|") && prompt.matches('|').count() == 3, "{prompt}");
}

#[test]
fn thinking_tags_are_those_of_the_template() {
    assert_eq!(chat("templates/gemma4.jinja").dialect().thinking, ThinkingTags::GEMMA);
    assert_eq!(chat("templates/harmony.jinja").dialect().thinking, ThinkingTags::HARMONY);
    assert_eq!(of("<|end|>").dialect().thinking, ThinkingTags::default());
    for (source, reply, expected) in [
        ("<think> <response>", "<think>a</think>\n<response>b < c\n</response>", "~a~|b < c"),
        ("<think> <response>", "<think>a</think><resp", "~a~|<resp"),
        ("<think> <response>", "<response>b</response>", "<response>b</response>"),
        ("<think>", "<think>a</think><response>b", "~a~|<response>b"),
        ("Here is my response:", "Here is my thought process:\na\n\nHere is my response:\nb", "~a~|b"),
    ] {
        assert_eq!(outline_by(ReplyParser::new(Start::Either, of(source).dialect().thinking, None), reply), expected);
    }
}

#[test]
fn marks_become_parts_and_a_template_that_reads_only_lists_gets_them_always() {
    let list = "{{ m.content[0].type[0] }}{% for part in m.content %}[{{ part.type }}{{ part.text }}]{% endfor %}";
    let either = format!("{{% if m.content is string %}}{{{{ m.content }}}}{{% else %}}{list}{{% endif %}}");
    let shown = format!("{IMAGE_MARK}{IMAGE_MARK} a{VIDEO_MARK}");
    let messages = [("system", "Be"), ("user", &shown), ("assistant", ""), ("user", "b"), ("assistant", "c")];
    let messages = messages.map(|(role, content)| json!({"role": role, "content": content}));
    for (content, expected) in [
        (&either[..], "system:Be|user:i[image][image][text a][video]|assistant:|user:b|assistant:c"),
        (
            list,
            "system:t[textBe]|user:i[image][image][text a][video]|assistant:t[text]|user:t[textb]|assistant:t[textc",
        ),
    ] {
        let chat = of(&format!("{{% for m in messages %}}{{{{ m.role }}}}:{content}|{{% endfor %}}"));
        assert_eq!(chat.render(messages.to_vec(), &[], Map::new(), true).unwrap(), expected);
    }
}
