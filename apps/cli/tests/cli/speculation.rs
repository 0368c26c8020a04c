//! The flags of speculation and of adapters.

use tempfile::TempDir;

use crate::support::{Finish, fixture, lockstep, tiny};

const REPLY: &str = "Hello --max-tokens 20 --seed 3";

fn adapter(name: &str) -> String {
    format!("--lora-modules=mine={}", fixture(&format!("adapters/{name}")).display())
}

#[test]
fn guesses_change_no_text() {
    let run = |words: &str| tiny("run", &format!("{REPLY} {words}")).finish().succeeded().stdout;
    let plain = run("");
    assert_eq!(run("--speculative ngram"), plain);
    assert_eq!(run("--draft-skip-layers 0-1 --num-speculative-tokens 3"), plain);
    assert_eq!(tiny("run", REPLY).arg("--draft-model").arg(fixture("llama-linear")).finish().succeeded().stdout, plain);
    tiny("run", "Hello --speculative mtp").finish().refused("no head");
    tiny("run", "Hello --speculative ngram --num-speculative-tokens 33").finish().refused("from 1 to 32");
}

#[test]
fn a_receipt_names_its_adapter_and_fails_with_another() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("receipt.json");
    let mut run = tiny("run", &format!("{REPLY} --speculative self --num-speculative-tokens 2 --receipt"));
    let adapted = run.arg(&file).arg(adapter("llama_all")).finish().succeeded().stdout;
    assert_ne!(adapted, tiny("run", REPLY).finish().succeeded().stdout);
    lockstep("verify --device cpu").arg(&file).finish().succeeded();
    let other =
        lockstep("verify --device cpu").arg(&file).arg("--adapter").arg(fixture("adapters/llama_some")).finish();
    assert!(other.code != Some(0) && other.stderr.contains("the adapter differs"), "{other:?}");
    tiny("run", "Hello").arg(adapter("qwen2")).finish().refused("is for another model");
}
