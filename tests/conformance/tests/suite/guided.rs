//! Formats, tools and thinking through the library. The tiny model knows none of them, so all that holds here is the
//! engine's doing.

use std::fs;

use lockstep::{Device, Engine, ErrorKind, FinishReason, Message, OutputFormat, Request, Tool, ToolChoice};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{complete, fixture, requests::copy_of_llama, tiny, together};

/// Special tokens, in the three ids that the tiny tokenizer leaves free.
const OPEN: u32 = 298;
const MARKERS: [&str; 3] = ["<think>", "</think>", "[TOOL_CALLS]"];
const EOS: u32 = 1;

/// The tiny checkpoint with another template.
fn speaking(template: &str, markers: &[&str]) -> (Engine, TempDir) {
    let folder = copy_of_llama();
    fs::copy(fixture(&format!("templates/{template}.jinja")), folder.path().join("chat_template.jinja")).unwrap();
    let path = folder.path().join("tokenizer.json");
    let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for (id, marker) in (OPEN..).zip(markers) {
        let added = tokenizer["added_tokens"].as_array_mut().unwrap();
        let token = added.push_mut(added[0].clone());
        (token["id"], token["content"]) = (id.into(), (*marker).into());
    }
    fs::write(path, tokenizer.to_string()).unwrap();
    (Engine::builder(folder.path()).device(Device::Cpu).threads(1).load().unwrap(), folder)
}

fn schema() -> Value {
    let properties =
        json!({"size": {"type": "integer", "minimum": 1, "maximum": 500}, "kind": {"enum": ["oak", "ash"]}});
    json!({"type": "object", "properties": properties, "required": ["size", "kind"], "additionalProperties": false})
}

#[track_caller]
fn assert_fits(text: &str) {
    let value: Value = text.parse().unwrap_or_else(|_| panic!("{text:?}"));
    assert!(value.as_object().unwrap().keys().eq(["size", "kind"]), "{text}");
    assert!((1..=500).contains(&value["size"].as_u64().unwrap()) && (value["kind"] == "oak" || value["kind"] == "ash"));
}

fn ask(seed: u64) -> Request {
    Request::chat([Message::user("Plant a tree")]).seed(seed).max_tokens(600)
}

fn with_tool(request: Request) -> Request {
    request.tools([Tool::new("plant").with_parameters(schema()), Tool::new("rest")])
}

/// Guided and free replies share steps in a pool that cannot hold them all, and each is what it would be alone.
fn check_masks(device: Device, count: u64) {
    let request = |seed: u64| match seed % 4 {
        0 => ask(seed).max_tokens(30),
        1 => ask(seed).format(OutputFormat::json_schema(schema())).temperature(0.0),
        _ => ask(seed).format(OutputFormat::json_schema(schema())).logit_bias([(EOS, 100.0)]),
    };
    let alone = tiny("llama", device).overlap(false).enable_prefix_caching(false).load().unwrap();
    let crowded = tiny("llama", device).kv_cache_tokens(96).load().unwrap();
    for (seed, reply) in (0..).zip(together(&crowded, (0..count).map(request))) {
        assert_eq!(reply.tokens, complete(&alone, request(seed)).tokens);
        if seed % 4 > 0 {
            assert_eq!(reply.finish.reason, FinishReason::Stop);
            assert_fits(&reply.text);
        }
    }
    assert!(crowded.stats().preemptions > 0);
}

#[test]
fn a_schema_holds_under_load_on_the_cpu() {
    check_masks(Device::Cpu, 32);
}

#[test]
fn a_schema_holds_under_load_on_wgpu() {
    check_masks("wgpu".parse().unwrap(), 4);
}

#[test]
fn a_schema_holds_under_load_on_cuda() {
    check_masks("cuda".parse().unwrap(), 4);
}

#[test]
fn a_complete_format_ends_a_reply_and_min_tokens_extends_one_that_can_go_on() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let eager = || ask(1).logit_bias([(EOS, 100.0)]).min_tokens(9);
    let short = complete(&engine, eager().ignore_eos(true).format(OutputFormat::choice(["no"])));
    assert_eq!((short.text.as_str(), short.finish.reason), ("no", FinishReason::Stop));
    assert_eq!(complete(&engine, eager().format(OutputFormat::regex("[0-9]+"))).text.len(), 9);
    assert_eq!(complete(&engine, eager().format(OutputFormat::regex(""))).text, "");
}

#[test]
fn each_choice_of_each_prompt_has_its_own_place_in_the_grammar() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let shaped = |request: Request, seed| request.format(OutputFormat::json_schema(schema())).seed(seed);
    let replies = engine.submit_choices(shaped(Request::text_batch(["a", "b"]), 7), 2).unwrap();
    let expected = [("a", 7), ("a", 8), ("b", 7), ("b", 8)]
        .map(|(prompt, seed)| complete(&engine, shaped(Request::text(prompt), seed)).text);
    assert!(replies.into_iter().map(|reply| reply.complete().unwrap().text).eq(expected));
}

#[test]
fn a_required_call_is_made_in_every_format_and_can_be_answered() {
    let native = ["hermes", "qwen_xml", "llama3", "mistral_list", "mistral", "granite", "smollm3"];
    for template in native.into_iter().chain(["deepseek", "deepseek_fenced", "../llama/chat_template"]) {
        let (engine, _folder) = speaking(template, &MARKERS);
        let request = with_tool(ask(3)).thinking_budget(4).logit_bias([(EOS, 100.0), (OPEN + 2, 100.0)]).stop(["size"]);
        let reply = complete(&engine, request.clone().tool_choice(ToolChoice::Named("plant".into())));
        let [call] = &reply.tool_calls[..] else { panic!("{template}: {reply:?}") };
        assert_eq!((&*call.name, &*reply.text, reply.finish.reason), ("plant", "", FinishReason::ToolCalls));
        assert_fits(&call.arguments);

        let turns = [
            Message::user("Go"),
            Message::assistant("").with_tool_calls([call.clone()]),
            Message::tool(&call.id, "Done"),
        ];
        let prompt = engine.detokenize(&engine.prompt_tokens(with_tool(Request::chat(turns))).unwrap());
        assert!(prompt.contains("Done") && prompt.matches("plant").count() == 2, "{prompt}");
        let unseen = engine.prompt_tokens(request.tool_choice(ToolChoice::None)).unwrap();
        assert_eq!(unseen, engine.prompt_tokens(ask(3)).unwrap());
    }
}

#[test]
fn channels_are_budgeted_and_lead_to_an_answer_or_a_call() {
    for (template, markers) in
        [("harmony", ["<|channel|>", "<|message|>", "<|end|>"]), ("gemma4", ["<|channel>", "<|\"|>", "<channel|>"])]
    {
        let (engine, _folder) = speaking(template, &markers);
        let mut thoughts = 0;
        for (seed, thinks) in (0..8).flat_map(|seed| [(seed, true), (seed, false)]) {
            let bias = [(OPEN, 100.0), (OPEN + 1, 20.0), (OPEN + 2, -100.0)];
            let request = ask(seed).thinking(thinks).thinking_budget(4).logit_bias(bias);
            let answer = complete(&engine, request.clone().format(OutputFormat::json_schema(schema())));
            assert_fits(&answer.text);
            let called = complete(&engine, with_tool(request).tool_choice(ToolChoice::Named("plant".into())));
            let [call] = &called.tool_calls[..] else { panic!("{template}: {called:?}") };
            let arguments: Value = call.arguments.parse().unwrap();
            assert!(
                arguments["size"].is_u64() && arguments["kind"].is_string() && called.text.is_empty(),
                "{called:?}"
            );
            assert!(thinks || (answer.reasoning.is_empty() && called.reasoning.is_empty()), "{template}: {answer:?}");
            thoughts += usize::from(!answer.reasoning.is_empty());
        }
        assert!(thoughts > 0, "{template}");
    }
}

#[test]
fn a_budget_closes_thinking_that_the_prompt_opened() {
    for (markers, tag_tokens) in [(&MARKERS[..], 1..=1), (&[], 2..=8)] {
        let (engine, _folder) = speaking("qwen_xml", markers);
        for (seed, budget) in [(1, 0), (2, 5), (3, 20)] {
            let request = ask(seed).thinking_budget(budget).logit_bias([(EOS, 100.0), (OPEN + 1, -100.0)]);
            let plain = complete(&engine, request.clone().min_tokens(40));
            assert!(tag_tokens.contains(&(plain.finish.reasoning_tokens - budget)), "{plain:?}");
            assert_eq!((plain.finish.completion_tokens, plain.reasoning.is_empty()), (41, budget == 0));
            assert!(!plain.text.is_empty() && !plain.text.contains("think>"), "{plain:?}");
            let shaped = complete(&engine, request.format(OutputFormat::json_schema(schema())));
            assert_eq!(shaped.reasoning.is_empty(), budget == 0);
            assert_fits(&shaped.text);
        }
        let off = complete(&engine, ask(1).thinking(false).format(OutputFormat::json_schema(schema())));
        assert_eq!(off.finish.reasoning_tokens, 0);
        assert_fits(&off.text);
    }
}

#[test]
fn a_budget_closes_thinking_that_the_model_opened_unasked() {
    let (engine, _folder) = speaking("hermes", &MARKERS);
    let opening = || ask(1).logit_bias([(OPEN, 100.0), (OPEN + 1, -100.0)]).ignore_eos(true).max_tokens(12);
    let reply = complete(&engine, opening().thinking_budget(3));
    assert_eq!((reply.reasoning, reply.finish.reasoning_tokens), ("<think>".repeat(3), 5));
    let off = complete(&engine, opening().template_variable("enable_thinking", false));
    assert_eq!((off.reasoning.as_str(), off.tokens[1].id), ("", OPEN + 1));

    let shaped = || opening().max_tokens(200).format(OutputFormat::json_schema(schema()));
    for (request, thoughts) in [(shaped().thinking_budget(2), 4), (shaped().thinking(false), 0)] {
        let reply = complete(&engine, request);
        assert_eq!(reply.finish.reasoning_tokens, thoughts);
        assert_fits(&reply.text);
    }
}

#[test]
fn a_call_that_was_cut_off_can_be_sent_back() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let cut = Message::assistant("").with_tool_calls([lockstep::ToolCall::new("a", "plant", "{\"si")]);
    assert!(
        engine.detokenize(&engine.prompt_tokens(Request::chat([cut])).unwrap()).contains(r#"{"invalid_json":"{\"si"}"#)
    );
}

/// These masks take so long that their replies are paused again and again.
#[test]
fn slow_masks_change_no_token() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let slow = |seed| ask(seed).format(OutputFormat::regex("[a-z]*[a-y][a-z]{1000}")).max_tokens(40);
    let replies = engine.submit_choices(slow(1), 16).unwrap();
    let replies: Vec<_> = replies.into_iter().map(|reply| reply.complete().unwrap()).collect();
    assert!(
        replies
            .iter()
            .all(|reply| reply.tokens.len() == 40 && reply.text.bytes().all(|byte| byte.is_ascii_lowercase()))
    );
    assert_eq!(replies[15].tokens, complete(&engine, slow(16)).tokens);
}

#[test]
fn mistakes_name_their_field() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    for (request, field) in [
        (ask(0).tool_choice(ToolChoice::Required), "tool_choice"),
        (with_tool(ask(0)).tool_choice(ToolChoice::Named("dig".into())), "tool_choice"),
        (ask(0).tools([Tool::new("a b")]), "tools"),
        (ask(0).tools([Tool::new("a"), Tool::new("a")]), "tools"),
        (ask(0).tools([Tool::new("a").with_parameters(json!({"type": "string"}))]), "tools"),
        (ask(0).format(OutputFormat::regex("(")), "format"),
        (ask(0).template_variable("messages", 1), "template_variable"),
        (with_tool(Request::text("Hi")), "prompt"),
        (Request::text_batch(["a", "b"]), "prompt"),
    ] {
        let error = engine.submit(request).unwrap_err();
        assert_eq!((error.kind(), error.field()), (ErrorKind::InvalidRequest, Some(field)), "{error}");
    }
}

#[test]
fn guesses_do_not_change_how_a_thinking_budget_closes() {
    // With no special token for it, the closing tag is several tokens.
    let (plain, folder) = speaking("hermes", &MARKERS[..1]);
    let builder = Engine::builder(folder.path()).device(Device::Cpu).threads(1);
    let guessing = builder.draft_model(folder.path()).num_speculative_tokens(4).load().unwrap();
    for budget in 0..8 {
        let request = ask(budget as u64).logit_bias([(OPEN, 100.0)]).thinking_budget(budget).max_tokens(24);
        let expected = complete(&plain, request.clone());
        assert!(expected.finish.reasoning_tokens > budget + 1, "{expected:?}");
        assert_eq!(complete(&guessing, request).tokens, expected.tokens);
    }
    assert!(guessing.stats().accepted_draft_tokens > 0);
}
