//! Each family's fixture, respelled as published checkpoints spell it, given options that are not supported, or damaged.

use std::{fs, path::PathBuf};

use lockstep_core::{Dtype, KvFormat, Op, Program};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_refused;
use crate::{Error, Model, Precision, Rounding, config::entries};

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../tests/fixtures/families", name].iter().collect()
}

fn fixtures(keep: fn(&PathBuf) -> bool) -> Vec<PathBuf> {
    let all: Vec<_> = fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path()).filter(keep).collect();
    assert!(all.len() > 12);
    all
}

/// A copy of a fixture that a test can change.
struct Variant {
    folder: TempDir,
    config: Value,
}

impl Variant {
    fn of(name: &str) -> Self {
        let (source, folder) = (fixture(name), TempDir::new().unwrap());
        fs::copy(source.join("model.safetensors"), folder.path().join("model.safetensors")).unwrap();
        Variant { folder, config: serde_json::from_slice(&fs::read(source.join("config.json")).unwrap()).unwrap() }
    }

    /// The keys of its text model.
    fn keys(&mut self) -> &mut serde_json::Map<String, Value> {
        let pointer = if self.config["text_config"].is_object() { "/text_config" } else { "" };
        self.config.pointer_mut(pointer).unwrap().as_object_mut().unwrap()
    }

    fn changed(mut self, removed: &[&str], added: Value) -> Self {
        removed.iter().for_each(|key| assert!(self.keys().remove(*key).is_some(), "{key}"));
        self.keys().extend(entries(added));
        self
    }

    /// Renames every tensor, and stores the first again under each `extra` name.
    fn renamed(self, rename: impl Fn(&str) -> String, extra: &[&str]) -> Self {
        let path = self.folder.path().join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let stored = SafeTensors::deserialize(&bytes).unwrap().tensors();
        let extra = extra.iter().map(|&name| (name.to_string(), stored[0].1.clone()));
        let all = stored.iter().map(|(name, view)| (rename(name), view.clone())).chain(extra);
        safetensors::serialize_to_file(all, None, &path).unwrap();
        self
    }

    fn open(&self) -> Result<Model, Error> {
        fs::write(self.folder.path().join("config.json"), self.config.to_string()).unwrap();
        Model::open(self.folder.path())
    }
}

fn lowered(model: Result<Model, Error>) -> Program {
    model.unwrap().graph.lower(&[]).unwrap()
}

#[track_caller]
fn assert_same_as(name: &str, copy: Variant) {
    let [expected, found] = [lowered(Model::open(&fixture(name))), lowered(copy.open())];
    assert_eq!(found.nodes(), expected.nodes(), "{name}");
    assert_eq!((found.rotaries(), found.layers()), (expected.rotaries(), expected.layers()), "{name}");
}

#[test]
fn the_keys_of_older_configs_give_the_same_program() {
    let yarn = |more: Value| {
        let usual = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 256});
        Value::from_iter(entries(usual).chain(entries(more)))
    };
    let rope_and_types = &["rope_parameters", "layer_types"][..];
    let cases = [
        ("qwen2", rope_and_types, json!({"rope_theta": 700, "rope_scaling": yarn(json!({})), "sliding_window": 8})),
        ("qwen3_moe", &["rope_parameters"], json!({"rope_theta": 700, "rope_scaling": null})),
        ("smollm3", &["no_rope_layers", "layer_types"], json!({})),
        (
            "gemma3",
            rope_and_types,
            json!({"rope_theta": 2000, "rope_local_base_freq": 300, "rope_scaling": {"rope_type": "linear", "factor": 8}}),
        ),
        ("gemma4", &["per_layer_config"], json!({"global_head_dim": 32, "num_global_key_value_heads": null})),
        ("gemma4_moe", &["per_layer_config"], json!({"global_head_dim": 32, "num_global_key_value_heads": 1})),
        ("qwen3_5_moe", &["layer_types"], json!({"full_attention_interval": 2, "attn_output_gate": true})),
        (
            "deepseek_v3",
            &["rope_parameters", "rope_interleave"],
            json!({"rope_theta": 700, "rope_scaling": yarn(json!({"mscale": 1.0, "mscale_all_dim": 1.0}))}),
        ),
        ("gpt_oss", rope_and_types, json!({"rope_theta": 700, "rope_scaling": yarn(json!({"truncate": false}))})),
    ];
    for (name, removed, added) in cases {
        assert_same_as(name, Variant::of(name).changed(removed, added));
    }
}

#[test]
fn a_text_model_is_found_under_either_prefix_and_what_is_stored_beside_it_is_passed_over() {
    let newer =
        |name: &str| name.replace("language_model.model.", "model.language_model.").replace("language_model.lm", "lm");
    assert_same_as("mistral", Variant::of("mistral").renamed(newer, &["model.vision_tower.spare.weight"]));
    let beside = [
        ("qwen3_5_moe", "mtp.layers.0.input_layernorm.weight"),
        ("deepseek_v3", "model.layers.2.eh_proj.weight"),
        ("gemma4", "model.language_model.layers.3.self_attn.k_proj.weight"),
    ];
    for (name, extra) in beside {
        assert_same_as(name, Variant::of(name).renamed(str::to_string, &[extra]));
    }
    let too_deep = Variant::of("deepseek_v3").renamed(str::to_string, &["model.layers.3.eh_proj.weight"]);
    assert_refused(too_deep.open(), "no place for tensor");
}

#[test]
fn an_unsupported_option_is_refused_by_name() {
    let cases = [
        (
            "mistral",
            json!({"model_type": "ministral3"}),
            "\"ministral3\" is not supported; Lockstep supports llama, mi",
        ),
        ("qwen3", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor` of 0.5"),
        ("qwen3", json!({"quantization_config": {"quant_method": "mxfp4"}}), "quantisation \"mxfp4\""),
        ("qwen3_moe", json!({"num_experts_per_tok": 8}), "8 experts cannot be chosen out of 7"),
        ("gemma3", json!({"attn_logit_softcapping": 50}), "50 for `attn_logit_softcapping`"),
        ("gemma3", json!({"use_bidirectional_attention": true}), "`use_bidirectional_attention`"),
        (
            "gemma4",
            json!({"per_layer_config": {"1": {"sliding_window": 3}}}),
            "\"sliding_window\" in `per_layer_config`",
        ),
        ("gemma4", json!({"num_kv_shared_layers": 3}), "no keys to share"),
        ("qwen3_5", json!({"layer_types": ["mamba", "mamba", "mamba"]}), "layer type \"mamba\""),
        ("qwen3_5", json!({"layer_types": ["full_attention"]}), "1 entries for 3 layers"),
        ("deepseek_v3", json!({"scoring_func": "softmax"}), "\"softmax\" for `scoring_func`"),
        ("deepseek_v3", json!({"num_experts_per_tok": 7}), "`topk_group` and `n_group` leave only 6"),
        ("deepseek_v3", json!({"num_hidden_layers": 1}), "no place for tensor \"model.layers.1."),
        ("qwen2", json!({"dual_chunk_attention_config": {"chunk_size": 16}}), "`dual_chunk_attention_config`"),
        ("granite", json!({"logits_scaling": 1e300}), "`logits_scaling` is 1e300"),
        ("gpt_oss", json!({"swiglu_limit": 10}), "10 for `swiglu_limit`"),
    ];
    for (name, change, expected) in cases {
        assert_refused(Variant::of(name).changed(&[], change).open(), expected);
    }
}

#[test]
fn rounding_reaches_the_experts_and_not_their_routers() {
    let precision = Precision { weights: Some(Rounding::FourBits), cache: KvFormat::F16 };
    for name in ["gpt_oss", "gpt_oss.gguf", "deepseek_v3_fp8"] {
        let program = lowered(Model::open_at(&fixture(name), precision));
        let (nodes, mut routers) = (program.nodes(), 0);
        for (index, node) in nodes.iter().enumerate() {
            match node.op {
                Op::IndexedLinear { experts, .. } => {
                    assert!(matches!(program[experts.matrix].dtype(), Dtype::Quant(_)))
                }
                Op::Route { logits, .. } => {
                    let source = nodes[..index].iter().rfind(|node| node.output == logits).unwrap();
                    let Op::Linear { matrix, .. } = source.op else { panic!("{name}: {source:?}") };
                    assert!(!matches!(program[matrix].dtype(), Dtype::Quant(_)), "{name}");
                    routers += 1;
                }
                _ => {}
            }
        }
        assert!(routers > 0);
    }
}

fn opens(model: Result<Model, Error>) -> bool {
    model
        .inspect_err(|error| assert!(!error.to_string().contains('\n')))
        .is_ok_and(|model| model.graph.lower(&[]).is_ok())
}

#[test]
fn no_value_of_any_key_makes_a_reader_panic() {
    for folder in fixtures(|path| path.is_dir()) {
        let (mut copy, mut refusals) = (Variant::of(folder.to_str().unwrap()), 0);
        for (key, original) in copy.keys().clone() {
            for value in json!([null, 0, 1, 3, 1 << 24, 1e30, [], original != true]).as_array().unwrap() {
                copy.keys()[&key] = value.clone();
                refusals += usize::from(!opens(copy.open()));
            }
            copy.keys()[&key] = original;
        }
        assert!(refusals > 50 && opens(copy.open()), "{folder:?}");
    }
}

#[test]
fn no_value_of_any_gguf_key_makes_a_reader_panic() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for path in fixtures(|path| path.extension().is_some_and(|end| end == "gguf")) {
        let (whole, mut refusals) = (fs::read(&path).unwrap(), 0);
        let architecture: String = lockstep_gguf::Gguf::open(&path).unwrap().require("general.architecture").unwrap();
        let prefix = format!("\0{architecture}.");
        for name in (0..4000).filter(|&at| whole[at..].starts_with(prefix.as_bytes())).map(|at| at + 1) {
            // A name has its length before it, and then a type and a value after it.
            let value = name + usize::from(whole[name - 8]) + 4;
            for number in [0, 1, 3, 1 << 24, u32::MAX] {
                fs::write(&file, [&whole[..value], &number.to_le_bytes(), &whole[value + 4..]].concat()).unwrap();
                refusals += usize::from(!opens(Model::open(file.path())));
            }
        }
        assert!(refusals > 20, "{path:?}");
    }
}
