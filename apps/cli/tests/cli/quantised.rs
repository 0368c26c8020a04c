//! GGUF files, the flags for fewer bits, and the commands that measure what they cost.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finish, fixture, lockstep, on_cpu, reference, tiny};

const MIXED: &str = "gguf/mixed.gguf";

#[test]
fn a_gguf_model_is_found_by_its_file_its_folder_or_its_id() {
    let (home, commit) = (TempDir::new().unwrap(), "a".repeat(40));
    let repository = home.path().join("hub").join("models--tiny--gguf");
    let snapshot = repository.join("snapshots").join(&commit);
    [&snapshot, &repository.join("refs")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(repository.join("refs/main"), &commit).unwrap();
    fs::copy(fixture(MIXED), snapshot.join("tiny-Q4_K_M.gguf")).unwrap();

    let [file, folder, id] = [fixture(MIXED), snapshot, "tiny/gguf:q4_k_m".into()].map(|model| {
        on_cpu("run", model, "Hi --seed 1 --max-tokens 8 --ignore-eos")
            .env("HF_HOME", home.path())
            .finish()
            .succeeded()
            .stdout
    });
    assert!(file.len() > 4 && file == folder && file == id);
}

#[test]
fn what_cannot_be_loaded_is_refused_by_name() {
    let (folder, whole) = (TempDir::new().unwrap(), fs::read(fixture(MIXED)).unwrap());
    let refuse = |bytes: &[u8], expected| {
        fs::write(folder.path().join("m.gguf"), bytes).unwrap();
        assert!(on_cpu("run", folder.path().join("m.gguf"), "Hi").finish().refused(expected).stderr.contains("m.gguf"));
    };
    let with = |old: &str, new: &str| {
        let at = whole.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
        [&whole[..at], new.as_bytes(), &whole[at + old.len()..]].concat()
    };
    refuse(&whole[..whole.len() - 100], "tensor \"blk.1.ffn_up.weight\" runs past the end");
    refuse(&with("gpt-2", "gpt-9"), "pre-tokenizer \"gpt-9\"");
    refuse(&with("llama", "mamba"), "architecture \"mamba\"");
    refuse(&with("block_count", "brick_count"), "key \"llama.block_count\" is missing");
    refuse(&with("blk.1.attn_v", "blk.1.attn_x"), "tensor \"blk.1.attn_v.weight\" is missing");

    on_cpu("run", "absent.gguf", "Hi").finish().refused("there is no file absent.gguf");
    on_cpu("run", fixture("gguf"), "Hi").finish().refused("GGUF models; give the file of one");
    on_cpu("run", fixture(MIXED), "Hi --quantization q4_0").finish().refused("is quantised already");
    tiny("run", "Hi --quantization awq").finish().refused("use q8_0 or q4_0");
    tiny("run", "Hi --kv-cache-dtype fp8").finish().refused("use f16, q8 or q4");
    tiny("run", "Hi --kv-cache-dtype q8").finish().refused("multiple of 16 wide, and this model's are 12");
}

#[test]
fn perplexity_is_that_of_transformers_over_the_second_half_of_a_chunk() {
    let (case, folder) = (reference("long"), TempDir::new().unwrap());
    let file = folder.path().join("text");
    fs::write(&file, case["prompt"].as_str().unwrap()).unwrap();
    let run = |flags| tiny("perplexity", flags).arg(&file).finish();
    let report: Value = serde_json::from_str(&run("--chunk-tokens 200 --chunks 1 --json").succeeded().stdout).unwrap();
    let loss: f64 =
        case["prompt_logprobs"].as_array().unwrap()[101..200].iter().map(|x| -x.as_f64().unwrap() / 99.0).sum();
    assert!(
        (report["perplexity"].as_f64().unwrap().ln() - loss).abs() < 1e-3 && report["scored_tokens"] == 99,
        "{report}"
    );
    assert!(run("--chunk-tokens 200").succeeded().stdout.contains("in 3 chunks of 200"));
    run("--chunk-tokens 1000").refused("give a longer text");
    run("--chunk-tokens 5000").refused("from 4 to the context's 1024");
    lockstep("perplexity random:tiny absent.txt").finish().refused("cannot read absent.txt");
}

fn check_profile(device: &str) {
    let flags = format!(
        "bench random:tiny --device {device} -q q4_0 --kv-cache-dtype q8 --repeats 1 --no-ceilings --profile --json --only pp64"
    );
    let report: Value = serde_json::from_str(&lockstep(&flags).finish().succeeded().stdout).unwrap();
    let result = &report["workloads"]["pp64"];
    let ops = result["ops"].as_array().unwrap();
    assert!(ops.iter().any(|op| op["name"] == "linear Q4_0 128 to 256" && op["count"] == 2), "{result}");
    assert!(ops.iter().all(|op| op["seconds"].as_f64().unwrap() > 0.0) && ops.last().unwrap()["name"] == "sample");
    let per_token = result["flops_per_second"].as_f64().unwrap() / result["tokens_per_second"].as_f64().unwrap();
    assert_eq!(ops.iter().map(|op| op["flops"].as_f64().unwrap()).sum::<f64>(), (64.0 * per_token).round());
}

#[test]
fn a_profile_accounts_for_all_the_work_on_the_cpu() {
    check_profile("cpu");
}

#[test]
fn a_profile_accounts_for_all_the_work_on_wgpu() {
    check_profile("wgpu");
}

#[test]
fn a_profile_accounts_for_all_the_work_on_cuda() {
    check_profile("cuda");
}
