//! Adapters agree with PEFT, and share steps with each other and with the model without changing a bit.

use std::fs;

use lockstep::{Device, Engine, EngineBuilder, ErrorKind, Request, Speculative, Token};
use lockstep_conformance::Bound;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    CUDA, WGPU,
    answers::{cases, check},
    fixture, tiny,
};

/// Each model, and an adapter that PEFT wrote for it.
const ADAPTERS: [(&str, &str); 6] = [
    ("llama", "llama_some"),
    ("families/qwen3_5", "qwen3_5"),
    ("families/deepseek_v3", "deepseek_v3"),
    ("llama", "llama_all"),
    ("families/gemma4", "gemma4"),
    ("families/qwen2", "qwen2"),
];

fn adapted(engine: &Engine, adapter: &str) -> Engine {
    engine.with_adapter(fixture(&format!("adapters/{adapter}"))).unwrap()
}

#[test]
fn each_agrees_with_peft_on_the_cpu() {
    let in_gguf = ["qwen2", "gemma4", "deepseek_v3"].map(|name| (format!("families/{name}.gguf"), name));
    for (model, adapter) in ADAPTERS.into_iter().chain(in_gguf.iter().map(|(model, name)| (&**model, *name))) {
        let engine = adapted(&tiny(model, Device::Cpu).max_loras(1).load().unwrap(), adapter);
        check(&engine, &cases(&format!("adapters/{adapter}")), Bound { mean_error: 0.01 });
    }
}

/// A short case, since these devices may be only software.
fn check_answers(device: Device, bound: Bound) {
    for (model, adapter) in &ADAPTERS[..3] {
        let mut cases = cases(&format!("adapters/{adapter}"));
        cases.truncate(1);
        cases[0].shorten(4);
        check(&adapted(&tiny(model, device).max_loras(1).load().unwrap(), adapter), &cases, bound);
    }
}

#[test]
fn each_agrees_with_peft_on_wgpu() {
    check_answers(WGPU, Bound { mean_error: 0.01 });
}

#[test]
fn each_agrees_with_peft_on_cuda() {
    check_answers(CUDA, Bound { mean_error: 0.03 });
}

/// The same prompt twice each through two adapters and through none, all at once.
fn replies(builder: EngineBuilder) -> Vec<Vec<Token>> {
    let base = builder.exact(true).load().unwrap();
    let engines = [adapted(&base, "llama_all"), base.clone(), adapted(&base, "llama_some")];
    let request = || Request::tokens(20..55).seed(1).max_tokens(8).ignore_eos(true).logits(true);
    let started: Vec<_> = engines.iter().cycle().take(6).map(|engine| engine.submit(request()).unwrap()).collect();
    started.into_iter().map(|reply| reply.complete().unwrap().tokens).collect()
}

fn check_batches(device: Device, slots: &[usize]) {
    let alone = replies(tiny("llama", Device::Cpu).max_loras(1).max_num_seqs(1).enable_prefix_caching(false));
    assert!(alone[0] != alone[1] && alone[0] != alone[2] && alone[1] != alone[2]);
    for &slots in slots {
        let builder = tiny("llama", device).max_loras(slots).max_lora_rank(8 * slots);
        assert!(replies(builder.draft_skip_layers([1]).num_speculative_tokens(2)) == alone, "in {slots} slots");
    }
}

#[test]
fn batch_mates_slots_and_drafts_change_no_bit_on_the_cpu() {
    check_batches(Device::Cpu, &[1, 2, 5]);
}

#[test]
fn batch_mates_slots_and_drafts_leave_the_cpus_bits_on_wgpu() {
    check_batches(WGPU, &[1, 2]);
}

#[test]
fn batch_mates_slots_and_drafts_leave_the_cpus_bits_on_cuda() {
    check_batches(CUDA, &[1, 2]);
}

#[test]
fn room_for_adapters_changes_no_bit_of_the_model() {
    let ask = |builder: EngineBuilder| {
        let request = Request::tokens(20..55).seed(1).max_tokens(8).logits(true);
        builder.load().unwrap().submit(request).unwrap().complete().unwrap()
    };
    let llama = || tiny("llama", Device::Cpu);
    assert!(ask(llama()) == ask(llama().max_loras(2).speculative(Speculative::Ngram)));
}

/// A copy of an adapter with these keys of its config changed.
fn altered(changes: Value) -> TempDir {
    let (folder, source) = (TempDir::new().unwrap(), fixture("adapters/llama_all"));
    let mut config: Value = serde_json::from_slice(&fs::read(source.join("adapter_config.json")).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(folder.path().join("adapter_config.json"), config.to_string()).unwrap();
    fs::copy(source.join("adapter_model.safetensors"), folder.path().join("adapter_model.safetensors")).unwrap();
    folder
}

#[test]
fn the_prefix_cache_knows_an_adapter_by_its_numbers() {
    let base = tiny("llama", Device::Cpu).max_loras(1).load().unwrap();
    let (copy, stronger) = (altered(json!({})), altered(json!({"lora_alpha": 17})));
    let [copy, stronger] = [&copy, &stronger].map(|folder| base.with_adapter(folder.path()).unwrap());
    let cached = [adapted(&base, "llama_all"), base, stronger, copy].map(|engine| {
        engine.submit(Request::tokens(20..55).max_tokens(1)).unwrap().complete().unwrap().finish.cached_tokens
    });
    assert_eq!(cached, [0, 0, 0, 32]);
}

#[test]
fn an_adapter_of_the_wrong_kind_or_shape_is_refused_by_name() {
    let engine = tiny("llama", Device::Cpu).max_loras(1).load().unwrap();
    let refusal = |engine: &Engine, folder: &std::path::Path, expected: &str| {
        let error = engine.with_adapter(folder).unwrap_err();
        assert!(error.kind() == ErrorKind::Model && error.to_string().contains(expected), "{error:?}");
    };
    for (changes, expected) in [
        (json!({"peft_type": "IA3"}), "type \"IA3\""),
        (json!({"r": 2}), "`r` is 2"),
        (json!({"lora_alpha": 1e300}), "`lora_alpha`"),
        (json!({"task_type": "SEQ_CLS"}), "`task_type`"),
        (json!({"use_dora": true}), "`use_dora`"),
        (json!({"modules_to_save": ["lm_head"]}), "`modules_to_save`"),
        (json!({"init_lora_weights": "pissa_niter_4"}), "\"pissa_niter_4\""),
        (json!({"alpha_pattern": {"(q|k)_proj": 3}}), "`alpha_pattern`"),
    ] {
        refusal(&engine, altered(changes).path(), expected);
    }
    refusal(&engine, &fixture("adapters/qwen2"), "is for another model");
    refusal(&engine, &fixture("llama"), "adapter_config.json");
    let narrow = tiny("llama", Device::Cpu).max_loras(1).max_lora_rank(4).load().unwrap();
    refusal(&narrow, &fixture("adapters/llama_all"), "has rank 8, and --max-lora-rank is 4");
}

#[test]
fn a_damaged_adapter_is_loaded_or_refused_and_never_panics() {
    let (engine, folder) = (tiny("llama", Device::Cpu).max_loras(1).load().unwrap(), altered(json!({})));
    let (mut random, mut refusals) = (fastrand::Rng::with_seed(3), 0);
    for file in ["adapter_config.json", "adapter_model.safetensors"].map(|name| folder.path().join(name)) {
        let whole = fs::read(&file).unwrap();
        for _ in 0..200 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len().min(3000))] = *random.choice(b"0189-e.\"[").unwrap();
            fs::write(&file, bytes).unwrap();
            refusals += usize::from(engine.with_adapter(folder.path()).is_err());
        }
        fs::write(&file, whole).unwrap();
    }
    assert!((100..400).contains(&refusals), "{refusals}");
}
