//! `--exact`, receipts and `lockstep verify`.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ended, Finish, altered, configured, fixture, lockstep, on_cpu, tiny};

/// Written by the first version of the format, and never edited.
const VERSION_1: &str = "receipt-1.json";

fn verify(receipt: &Path, words: &str) -> Command {
    let mut command = lockstep("verify");
    command.arg(receipt).args(words.split_whitespace());
    command
}

fn verify_changed(change: impl FnOnce(&mut Value)) -> Ended {
    let (folder, mut receipt) = (TempDir::new().unwrap(), read(&fixture(VERSION_1)));
    receipt["model"] = json!(fixture("llama"));
    change(&mut receipt);
    fs::write(folder.path().join("receipt"), receipt.to_string()).unwrap();
    verify(&folder.path().join("receipt"), "--device cpu --threads 1").finish()
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_receipt_of_version_1_verifies_on_the_cpu_and_on_cuda() {
    for device in ["--device cpu", "--device cuda --max-num-batched-tokens 7"] {
        let ended = verify(&fixture(VERSION_1), device).arg("--model").arg(fixture("llama")).finish().succeeded();
        assert!(ended.stdout.starts_with("Verified: all 24 tokens"), "{ended:?}");
    }
}

#[test]
fn a_receipt_made_on_wgpu_verifies_on_the_cpu() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("receipt.json");
    let mut run = lockstep("run --device wgpu --max-tokens 9 --receipt");
    let printed = run.arg(&file).arg(fixture("llama")).arg("Hello").finish().succeeded().stdout;
    assert_eq!(read(&file)["text"].as_str().unwrap().trim_end(), printed.trim_end());
    verify(&file, "--device cpu").finish().succeeded();
}

#[test]
fn every_way_to_shape_a_reply_is_in_its_receipt() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("receipt.json");
    for words in [
        "--raw --temperature 0 --stop e --min-tokens 3",
        "--system Brief --regex [a-f]{5} --presence-penalty 1",
        r#"--json-schema {"type":"boolean"} --no-thinking"#,
        "--thinking-budget 2 --logit-bias 7=3 --ignore-eos --kv-cache-dtype q4",
    ] {
        let mut run = on_cpu("run", fixture("gguf/mixed.gguf"), &format!("Hello --max-tokens 30 {words} --receipt"));
        run.arg(&file).finish().succeeded();
        verify(&file, "--device cpu").finish().succeeded();
    }
    on_cpu("run", "random:tiny", "Hello --max-tokens 3 -q q4 --receipt").arg(&file).finish().succeeded();
    verify(&file, "--device cpu").finish().succeeded();
}

#[test]
fn a_receipt_keeps_the_time_that_the_template_read() {
    let template = "{{ strftime_now('%d %b %Y, %H:%M:%S') }} {{ messages[0].content }}";
    let model = altered(|folder| fs::write(folder.join("chat_template.jinja"), template).unwrap());
    let file = model.path().join("receipt.json");
    on_cpu("run", &model, "Hello --max-tokens 3 --now 2001-02-03T04:05:06 --receipt").arg(&file).finish().succeeded();
    verify(&file, "--device cpu").finish().succeeded();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("2001-02", "2001-03")).unwrap();
    verify(&file, "--device cpu").finish().refused("of the prompt differs");
}

#[test]
fn the_first_difference_is_named() {
    for (pointer, value, expected) in [
        ("/tokens/5", json!(17), "token 6 of the reply differs: the receipt has 17"),
        ("/tokens/23", json!(4_000_000), "token 24 of the reply differs"),
        ("/logit_hashes/9", json!("0"), "token 10 of the reply differs: it is"),
        ("/request/options/seed", json!(2), "of the reply differs"),
        ("/request/options/max_tokens", json!(20), "token 21 of the reply differs"),
        ("/request/prompt", json!("Something else"), "of the prompt differs"),
        ("/text", json!("I never said that"), "text is not theirs"),
        ("/fingerprint", json!("exact2_0"), "the arithmetic differs"),
    ] {
        let ended = verify_changed(|receipt| *receipt.pointer_mut(pointer).unwrap() = value).refused(expected);
        assert_eq!(ended.code, Some(3));
    }
    let longer = verify_changed(|receipt| receipt["request"]["options"]["max_tokens"] = json!(25));
    assert_eq!(longer.refused("the reply is cut short").code, Some(4));
    let other = configured("config.json", json!({"rms_norm_eps": 0.01}));
    verify_changed(|receipt| receipt["model"] = json!(other.path())).refused("the weights differ");
}

#[test]
fn what_is_no_receipt_is_refused() {
    for (pointer, value, expected) in [
        ("/version", json!(2), "of version 2, and this Lockstep reads up to 1"),
        ("/tokens", json!([]), "it has no tokens"),
        ("/tokens", json!([1]), "it has 1 tokens and 24 hashes"),
        ("/tokens/0", json!(-1), "is not a receipt"),
        ("/request/options/seed", json!(null), "it has no seed"),
        ("/request/options", json!({"seed": 1, "beams": 4}), "unknown field `beams`"),
        ("/request/sampling/top_p", json!(7), "must be from 0 to 1"),
        ("/request/options/raw", json!(true), "both raw and system"),
        ("/model", json!("./models/tiny"), "--model says where"),
        ("/kv_cache_dtype", json!("q3"), "not a type for the KV cache"),
    ] {
        let ended = verify_changed(|receipt| *receipt.pointer_mut(pointer).unwrap() = value).refused(expected);
        assert_eq!(ended.code, Some(1));
    }
    verify(&fixture("llama/model.safetensors"), "").finish().refused("is not a receipt");
    verify(&fixture("absent.json"), "").finish().refused("cannot read the receipt");
    let model = altered(|_| ());
    for (name, expected) in [
        ("absent/receipt.json", "cannot write"),
        ("new/", "cannot write"),
        ("", "is no receipt"),
        ("config.json", "is no receipt"),
    ] {
        tiny("run", "Hello --receipt").arg(model.path().join(name)).finish().refused(expected);
    }
}

#[test]
fn a_device_that_fails_the_self_test_is_refused_and_auto_moves_on() {
    let run = |device: &str, fusing: &str| {
        let mut command = lockstep(&format!("run --exact --seed 1 --max-tokens 4 --device {device}"));
        command.arg(fixture("llama")).arg("Hello").env("CUDA_SIM_FUSE", fusing).finish()
    };
    let refusal = "cuda:0 cannot be exact: its norm gives other bits";
    run("cuda", "2").refused(refusal);
    let (sound, moved) = (run("auto", "1").succeeded(), run("auto", "2").succeeded());
    assert!(sound.stderr.starts_with("Running on cuda:0"), "{sound:?}");
    assert!(moved.stderr.starts_with("Running on cpu") && moved.stderr.contains(refusal), "{moved:?}");
    assert_eq!(sound.stdout, moved.stdout);
}

#[test]
fn conform_shows_one_hash_for_every_device() {
    let table = lockstep("conform --exact --devices cpu,cpu:reference,cuda --only plans --tokens 20")
        .finish()
        .succeeded()
        .stdout;
    let lines: Vec<_> = table.lines().filter(|line| line.contains("have the CPU's bits; the hash")).collect();
    assert!(lines.len() == 3 && lines.iter().all(|line| *line == lines[0]), "{table}");
}
