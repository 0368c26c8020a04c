//! Each mistake gets one line that says what is wrong, and a non-zero exit.

use std::{fs, io};

use serde_json::json;

use crate::support::{Finish, altered, configured, fixture, lockstep, on_cpu, tiny};

#[test]
fn a_missing_model() {
    on_cpu("run", "/no/such/folder", "Hi").finish().refused("not a folder, a file or a Hugging Face id");
    on_cpu("run", fixture("llama.json"), "Hi").finish().refused("is not a GGUF file");
    on_cpu("run", "nobody/nothing", "Hi").finish().refused("HF_HUB_OFFLINE");
    lockstep("pull nobody/nothing").finish().refused("HF_HUB_OFFLINE");
    lockstep("pull a/b/c").finish().refused("not a model id");
    on_cpu("run", "random:huge", "Hi").finish().refused("random:llama-3.1-8b, random:llama-3.2-1b, random:tiny");
    lockstep("pull random:tiny").finish().refused("needs no download");
}

#[test]
fn a_checkpoint_that_lacks_a_file_or_is_cut_short() {
    for file in ["config.json", "model.safetensors", "tokenizer.json"] {
        let lacking = altered(|folder| fs::remove_file(folder.join(file)).unwrap());
        on_cpu("run", &lacking, "Hi").finish().refused(file);
        let whole = fs::read(fixture("llama").join(file)).unwrap();
        for kept in [0, whole.len() / 2] {
            let short = altered(|folder| fs::write(folder.join(file), &whole[..kept]).unwrap());
            on_cpu("run", &short, "Hi").finish().refused(file);
        }
    }
}

#[test]
fn a_config_that_is_mismatched_or_unknown() {
    let cases = [
        (json!({"intermediate_size": 104}), "do not match"),
        (json!({"num_hidden_layers": 3}), "do not match"),
        (json!({"architectures": ["NovelForCausalLM"], "model_type": "novel"}), "not supported"),
        (json!({"architectures": ["A\u{1b}[2J\nB"], "model_type": "a\u{1b}[2J\nb"}), "not supported"),
    ];
    for (fields, expected) in cases {
        let ended = on_cpu("run", configured("config.json", fields).path(), "Hi").finish().refused(expected);
        assert!(!ended.stderr.contains('\x1b'), "{ended:?}");
    }
}

#[test]
fn a_model_too_big_for_memory() {
    // With its cache, the model comes to terabytes.
    tiny("run", "Hi --kv-cache-tokens 30000000000").finish().refused("--kv-cache-tokens");
}

#[test]
fn a_bad_prompt_is_refused_before_the_model_is_looked_for() {
    let missing = || on_cpu("run", "/no/such/folder", "");
    missing().arg("").finish().refused("the prompt is empty");
    missing().fed(b" \n").refused("the prompt is empty");
    missing().fed(b"caf\xe9").refused("not UTF-8");
    missing().fed(&vec![b'y'; 65 << 20]).refused("over 64 MiB");
    #[cfg(unix)]
    missing().arg(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff")).finish().refused("UTF-8");
}

#[test]
fn a_prompt_longer_than_the_context() {
    tiny("run", "--raw").fed(&[b'#'; 2000]).refused("2001 tokens, but the maximum context length is 1024");
}

#[test]
fn an_absent_device() {
    for (device, expected) in
        [("wgpu:99", "no device wgpu:99"), ("cuda:99", "no device cuda:99"), ("abacus", "not a device")]
    {
        let mut ended = lockstep("run").arg(fixture("llama")).args(["Hi", "--device", device]).finish();
        // Drivers write to standard error too, before and after.
        ended.stderr = ended.stderr.lines().rfind(|line| line.starts_with("error: ")).unwrap().into();
        ended.refused(expected);
    }
}

#[test]
fn a_flag_that_is_unknown_or_out_of_range() {
    let cases = [
        ("--sed 1", "'--seed'"),
        ("--temperature -1", "--temperature is -1, and must be from 0 to 100"),
        ("--top-p nan", "--top-p is NaN, and must be from 0 to 1"),
        ("--max-model-len 2000", "at most 1024"),
        ("--max-num-seqs 0", "at least 1"),
        ("--logit-bias 5", "such as 42=-5"),
        ("--logit-bias 301=1", "--logit-bias has token id 301, but the model's ids end at 300"),
        ("--min-tokens 9 --max-tokens 3", "--min-tokens is 9, which is more than --max-tokens, 3"),
        ("--stop=", "--stop takes at most"),
        ("--seed 1.5", "a whole number of 64 bits"),
        ("--gpu-memory-utilization 0", "--gpu-memory-utilization is 0"),
        ("out there", "put the prompt in quotes: \"Hi out there\""),
        ("--raw --system Rhyme", "cannot be used with"),
    ];
    for (flags, expected) in cases {
        tiny("run", &format!("Hi {flags}")).finish().refused(expected);
    }
    tiny("bench", "--repeats 0").finish().refused("--repeats");
    tiny("bench", "--only pp1").finish().refused("pp512");
}

#[test]
fn closed_output_streams() {
    let closed = || io::pipe().unwrap().1;
    tiny("run", "Hi --logit-bias 77=100").stdout(closed()).finish().refused("cannot write to standard output");
    tiny("run", "Hi --max-tokens 4").stderr(closed()).finish().succeeded();
}
