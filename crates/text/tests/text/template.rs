//! Finding and rendering chat templates.

use lockstep_text::{ChatTemplate, Error};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{fixture, folder, seeded, tokenizer};

fn render_in(files: &Value, messages: &Value, variables: &Value) -> Result<String, Error> {
    let template = ChatTemplate::from_dir(folder(files).path())?.unwrap();
    template.render(messages.as_array().unwrap(), variables.as_object().unwrap())
}

fn render(template: &str, messages: Value, variables: Value) -> Result<String, Error> {
    render_in(&json!({ "chat_template.jinja": template }), &messages, &variables)
}

#[test]
fn renders_as_transformers_does() {
    let fixture: Value = fixture("templates");
    let mut files = fixture["files"].clone();
    let mut wrong = Vec::new();
    for case in fixture["cases"].as_array().unwrap() {
        files["chat_template.jinja"] = case["template"].clone();
        let rendered = render_in(&files, &fixture["messages"], &fixture["variables"]);
        if rendered.as_deref().ok() != case["rendered"].as_str() {
            wrong.push(format!("{}\n     got {rendered:?}\nexpected {}", case["name"], case["rendered"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn files_are_preferred_in_order() {
    let mut files = json!({ "tokenizer_config.json": { "chat_template": null } });
    assert!(ChatTemplate::from_dir(folder(&files).path()).unwrap().is_none());
    for (name, content, expected) in [
        ("tokenizer_config.json", json!({ "chat_template": "config" }), "config"),
        ("chat_template.json", json!({ "chat_template": "json" }), "json"),
        ("chat_template.jinja", json!("jinja"), "jinja"),
    ] {
        files[name] = content;
        assert_eq!(render_in(&files, &json!([]), &json!({})).unwrap(), expected);
    }
}

#[test]
fn tools_select_the_template_named_for_them() {
    let list = json!([{ "name": "tool_use", "template": "tools" }, { "name": "default", "template": "plain" }]);
    for files in [
        json!({ "tokenizer_config.json": { "chat_template": list } }),
        json!({ "chat_template.jinja": "plain", "additional_chat_templates/tool_use.jinja": "tools" }),
    ] {
        assert_eq!(render_in(&files, &json!([]), &json!({ "tools": null })).unwrap(), "plain");
        assert_eq!(render_in(&files, &json!([]), &json!({ "tools": [{}] })).unwrap(), "tools");
    }
}

#[test]
fn a_bad_template_is_an_error_even_beside_a_good_one() {
    for (name, content) in [
        ("chat_template.jinja", json!("{% if %}")),
        ("chat_template.jinja", json!("{% generation %}")),
        ("chat_template.jinja", json!("")),
        ("chat_template.json", json!("{")),
        ("chat_template.json", json!({})),
        ("tokenizer_config.json", json!({ "chat_template": 3 })),
        ("tokenizer_config.json", json!({ "chat_template": [{ "name": "rag", "template": "x" }] })),
    ] {
        let mut files = json!({ "tokenizer_config.json": { "chat_template": "good" } });
        files[name] = content;
        let message = ChatTemplate::from_dir(folder(&files).path()).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn a_template_that_writes_bos_gets_only_that_one() {
    let files = json!({
        "chat_template.jinja": "{{ bos_token }}{{ messages[0].content }}",
        "special_tokens_map.json": { "bos_token": { "content": "<s>" } },
    });
    let prompt = render_in(&files, &json!([{ "role": "user", "content": "The" }]), &json!({})).unwrap();
    assert_eq!(prompt, "<s>The");
    let tokenizer = tokenizer("legacy");
    assert_eq!(tokenizer.encode(&prompt, true).unwrap(), tokenizer.encode(&prompt, false).unwrap());
}

#[test]
fn variables_override_defaults_but_not_the_messages() {
    let variables = json!({ "add_generation_prompt": false, "messages": [1] });
    assert_eq!(render("{{ add_generation_prompt }} {{ messages }}", json!([]), variables).unwrap(), "False []");
}

#[test]
fn developer_is_system_unless_the_template_knows_the_role() {
    let role = |template| render(template, json!([{ "role": "developer" }]), json!({})).unwrap();
    assert_eq!(role("Help the developer. {{ messages[0].role }}"), "Help the developer. system");
    assert_eq!(role("{{ messages[0].role == 'developer' }}"), "True");
}

#[test]
fn a_raised_exception_keeps_its_words() {
    let template = "{% macro check() %}{{ raise_exception('No system role') }}{% endmacro %}{{ check() }}";
    let error = render(template, json!([]), json!({})).unwrap_err();
    assert!(matches!(error, Error::TemplateRefused { reason } if reason == "No system role"));
}

#[test]
fn strftime_now_gives_the_local_date() {
    let today = || chrono::Local::now().format("%d %b %Y").to_string();
    let before = today();
    let rendered = render("{{ strftime_now('%d %b %Y') }}", json!([]), json!({})).unwrap();
    assert!(rendered == before || rendered == today());

    let at = |now| render("{{ strftime_now('%d %b %Y, %H') }}", json!([]), json!({"lockstep_now": now}));
    assert_eq!(at("1999-12-31T23:59:00").unwrap(), "31 Dec 1999, 23");
    assert!(at("noon").unwrap_err().to_string().contains("lockstep_now must be"));
}

#[test]
fn runaway_templates_fail() {
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% set ns = namespace(s='x') %}{% for i in range(99) %}{% set ns.s = ns.s + ns.s %}{% endfor %}",
        "{% set ns = namespace(x=[]) %}{% for i in range(200) %}{% set ns.x = [ns.x] %}{% endfor %}{{ ns.x | tojson }}",
        "{{ [1] | tojson(indent=10 ** 12) }}",
        "{{ strftime_now('%') }}",
    ] {
        assert!(matches!(render(template, json!([]), json!({})), Err(Error::TemplateFailed { .. })), "{template}");
    }
}

#[test]
fn long_chats_and_deep_schemas_fit_the_limits() {
    let template = "{% set ns = namespace(s='') %}{% for m in messages %}{% set ns.s = ns.s + m.content %}{% endfor %}\
                    {{ ns.s | length }}";
    let messages = vec![json!({ "role": "user", "content": "x".repeat(500) }); 1000];
    assert_eq!(render(template, messages.into(), json!({})).unwrap(), "500000");

    let template = "{% macro walk(x) %}{% for k in x %}{{ k }}{{ walk(x[k]) }}{% endfor %}{% endmacro %}{{ walk(x) }}";
    let schema = (0..30).fold(json!({}), |inner, _| json!({ "a": inner }));
    assert_eq!(render(template, json!([]), json!({ "x": schema })).unwrap(), "a".repeat(30));
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

const SYNTAX: &str = r#"(\{|\}|\{\{|\}\}|\{%|%\}|%|\{#|#\}|'|"|\\|é| |-|raw|endraw|generation|\{% raw %\}){0,10}"#;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tojson_parses_back(x in any_json(), ascii: bool, indent in prop::option::of(0..3)) {
        let variables = json!({ "x": x, "ascii": ascii, "indent": indent });
        let text = render("{{ x | tojson(ascii, indent) }}", json!([]), variables).unwrap();
        prop_assert!(!ascii || text.is_ascii());
        prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap().to_string(), x.to_string());
    }

    #[test]
    fn broken_syntax_never_panics(source in SYNTAX) {
        let result = render(&format!("x{source}"), json!([]), json!({}));
        prop_assert!(result.map_or(true, |text| text.starts_with('x')));
    }

    #[test]
    fn quoted_tags_are_left_alone(noise in SYNTAX) {
        let text = format!("{noise}{{% generation %}}");
        let template = format!("{{% generation %}}{{{{ {} }}}}{{% endgeneration %}}", json!(text));
        prop_assert_eq!(render(&template, json!([]), json!({})).unwrap(), text);
    }
}
