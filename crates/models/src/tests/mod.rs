//! Damaged and unusual checkpoints. Whether good ones give the right answers is tested against transformers, in
//! tests/conformance.

mod families;

use std::{collections::BTreeMap, fs};

use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Error, Model};

/// A one-layer Llama whose parts a test can change before writing it.
struct Folder {
    config: Value,
    /// Each tensor's shape, and the byte that fills it.
    tensors: BTreeMap<String, (Vec<usize>, u8)>,
}

impl Folder {
    fn new() -> Self {
        let config = json!({
            "model_type": "llama", "vocab_size": 10, "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1,
            "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": true, "eos_token_id": 2,
            "rope_scaling": {"type": "yarn", "factor": 2.0}, "max_position_embeddings": 64,
        });
        let layer: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[8]),
            ("post_attention_layernorm", &[8]),
            ("self_attn.q_proj", &[8, 8]),
            ("self_attn.k_proj", &[4, 8]),
            ("self_attn.v_proj", &[4, 8]),
            ("self_attn.o_proj", &[8, 8]),
            ("mlp.gate_proj", &[6, 8]),
            ("mlp.up_proj", &[6, 8]),
            ("mlp.down_proj", &[8, 6]),
        ];
        let layer = layer.map(|(name, shape)| (format!("model.layers.0.{name}.weight"), (shape.to_vec(), 0)));
        Folder { config, tensors: layer.into() }.tensor("model.embed_tokens", &[10, 8], 1).tensor("model.norm", &[8], 0)
    }

    fn key(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self
    }

    fn tensor(mut self, module: &str, shape: &[usize], fill: u8) -> Self {
        self.tensors.insert(format!("{module}.weight"), (shape.to_vec(), fill));
        self
    }

    fn without(mut self, module: &str) -> Self {
        self.tensors.remove(&format!("{module}.weight")).unwrap();
        self
    }

    fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let bytes: Vec<_> =
            self.tensors.values().map(|(shape, fill)| vec![*fill; 2 * shape.iter().product::<usize>()]).collect();
        let views = self.tensors.iter().zip(&bytes);
        let views = views
            .map(|((name, (shape, _)), bytes)| (name, TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap()));
        safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
        fs::write(folder.path().join("config.json"), self.config.to_string()).unwrap();
        folder
    }

    fn open(&self) -> Result<Model, Error> {
        Model::open(self.write().path())
    }
}

#[track_caller]
fn assert_refused(opened: Result<Model, Error>, expected: &str) {
    let message = opened.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}

#[test]
fn a_bad_config_is_refused_by_name() {
    let cases = [
        ("model_type", json!("mamba"), "architecture \"mamba\" is not supported; Lockstep supports llama"),
        ("rope_scaling", json!({"rope_type": "longrope"}), "RoPE type \"longrope\" is not supported"),
        ("rope_scaling", json!({"rope_type": "linear"}), "`factor` is missing"),
        ("hidden_act", json!("gelu"), "activation \"gelu\""),
        ("quantization_config", json!({"quant_method": "awq"}), "quantisation \"awq\""),
        ("hidden_size", json!("8"), "`hidden_size` is not valid"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        ("hidden_size", json!(16), "\"model.embed_tokens.weight\" has shape [10, 8], not [10, 16]"),
        ("num_hidden_layers", json!(2), "\"model.layers.1.input_layernorm.weight\" is missing"),
        ("tie_word_embeddings", json!(false), "\"lm_head.weight\" is missing"),
    ];
    for (key, value, expected) in cases {
        assert_refused(Folder::new().key(key, value).open(), expected);
    }
    assert_refused(Folder::new().tensor("model.layers.1.input_layernorm", &[8], 0).open(), "no place for tensor");
}

#[test]
fn a_tied_head_is_kept_once_however_it_is_stored() {
    let size = |folder: Folder| folder.open().unwrap().graph.lower(&[]).unwrap().weight_bytes();
    let once = size(Folder::new());
    assert_eq!(size(Folder::new().tensor("lm_head", &[10, 8], 1)), once);
    assert_eq!(size(Folder::new().tensor("lm_head", &[10, 8], 1).without("model.embed_tokens")), once);
    assert_eq!(size(Folder::new().tensor("lm_head", &[10, 8], 2)), once + 160);
}

#[test]
fn stop_tokens_come_from_both_configs_and_an_explicit_zero_counts() {
    let folder = Folder::new().write();
    let settings = json!({"eos_token_id": [5, 7], "temperature": 0, "top_p": 0.9});
    fs::write(folder.path().join("generation_config.json"), format!("\u{feff}{settings}")).unwrap();
    let generation = Model::open(folder.path()).unwrap().generation;
    assert_eq!(
        (generation.eos_tokens, generation.temperature, generation.top_p),
        (vec![5, 7, 2], Some(0.0), Some(0.9))
    );
}

#[test]
fn missing_weights_and_shards_are_named() {
    let folder = Folder::new().write();
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    assert_refused(Model::open(folder.path()), "model.safetensors is missing");
    for (shard, expected) in [("b.safetensors", "b.safetensors is missing"), ("../b", "not a file beside the index")] {
        fs::write(folder.path().join("model.safetensors.index.json"), json!({"weight_map": {"a": shard}}).to_string())
            .unwrap();
        assert_refused(Model::open(folder.path()), expected);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_and_no_damage_panics() {
    let folder = Folder::new().write();
    let mut random = fastrand::Rng::with_seed(2);
    let path = folder.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    for _ in 0..100 {
        fs::write(&path, &whole[..random.usize(..whole.len())]).unwrap();
        assert_refused(Model::open(folder.path()), "cut short");
    }
    fs::write(&path, whole).unwrap();

    for path in [path, folder.path().join("config.json")] {
        let whole = fs::read(&path).unwrap();
        let refusals = (0..500).filter(|_| {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = *random.choice(b"0123456789-.e\"[{").unwrap();
            fs::write(&path, damaged).unwrap();
            Model::open(folder.path()).is_err()
        });
        assert!(refusals.count() > 150);
        fs::write(&path, whole).unwrap();
    }
}
