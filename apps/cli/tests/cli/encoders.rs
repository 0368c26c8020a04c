//! Images, translation, embeddings and beams.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finish, fixture, lockstep, on_cpu, tiny};

fn run(model: &str, prompt: &str, words: &str) -> Command {
    let mut command = on_cpu("run", fixture(&format!("encoders/{model}")), words);
    command.current_dir(fixture("images")).args(["--", prompt]);
    command
}

fn first_case(model: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(fixture(&format!("encoders/{model}.json"))).unwrap()).unwrap()["cases"][0]
        .take()
}

/// The reply, once its receipt has been verified from another folder.
fn verified(model: &str, prompt: &str, words: &str) -> String {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("receipt.json");
    let reply = run(model, prompt, &format!("{words} --receipt {}", file.display())).finish().succeeded().stdout;
    lockstep("verify --device cpu").arg(&file).finish().succeeded();
    reply
}

#[test]
fn images_reach_the_model_and_the_receipt() {
    let frames = "--image frame-0.png --image frame-1.png";
    let shown = ["", "--image wide.png", "--image wide.png --max-image-tokens 2", frames, &format!("{frames} --fps 1")];
    let mut replies = shown.map(|words| verified("qwen3_5", "What?", &format!("--seed 1 --max-tokens 20 {words}")));
    verified("qwen3_5", "What?", "--seed 1 --max-tokens 2 --max-images 0");
    replies.sort();
    assert!(replies.is_sorted_by(|a, b| a < b), "{replies:?}");
}

#[test]
fn a_bad_image_is_refused_by_name() {
    run("qwen3_5", "What?", "--image absent.png").finish().refused("absent.png");
    run("qwen3_5", "What?", "--image wide.qwen3_5.u8").finish().refused("wide.qwen3_5.u8");
    tiny("run", "What? --image").arg(fixture("images/wide.png")).finish().refused("reads no images");
}

#[test]
fn a_translation_is_transformers() {
    let case = first_case("nllb");
    let field = |key: &str| case[key].as_str().unwrap();
    let words = format!("--src-lang {} --tgt-lang {} --max-tokens 24", field("src_lang"), field("tgt_lang"));
    assert_eq!(verified("nllb", field("prompt"), &words).trim_end(), field("text"));
    run("nllb", "Hello", "--tgt-lang xx").finish().refused("xx");
    let refusal = run("nllb", "Hello", "--tgt-lang xx").finish().stderr;
    assert!(refusal.contains("_Latn") && !refusal.contains("-Latn"), "{refusal}");
}

#[test]
fn an_embedding_is_printed_as_json() {
    let case = first_case("bert");
    let printed = run("bert", case["text"].as_str().unwrap(), "").finish().succeeded().stdout;
    let found: Vec<f64> = serde_json::from_str(&printed).unwrap();
    let expected: Vec<f64> = serde_json::from_value(case["embedding"].clone()).unwrap();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3));
}

#[test]
fn beams_find_another_reply_than_greedy_decoding() {
    let reply = |words: &str| tiny("run", &format!("Hello --ignore-eos --max-tokens 12 {words}")).finish();
    let greedy = reply("--temperature 0").succeeded().stdout;
    assert_ne!(reply("--num-beams 4 --length-penalty 0.5 --early-stopping never").succeeded().stdout, greedy);
    reply("--num-beams 33").refused("32");
    reply("--num-beams 2 --speculative ngram").refused("specul");
}
