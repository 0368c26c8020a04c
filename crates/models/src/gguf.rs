//! A GGUF file in transformers' terms, so that an architecture is written once for both formats.

use std::sync::Arc;

use lockstep_core::{Dtype, Heads, Tensor};
use lockstep_gguf::Gguf;
use serde_json::{Map, Value, json};

use crate::{
    Error, Generation, Precision,
    checkpoint::{Checkpoint, Entry, Kind, Origin},
    config::{Config, LARGEST_SIZE},
};

/// Each architecture's name here, its `model_type`, and whether its RoPE pairs neighbouring dimensions. transformers
/// pairs those half a head apart, so such a file has the rows of its queries and keys in another order.
const ARCHITECTURES: [(&str, &str, bool); 1] = [("llama", "llama", true)];

/// Modules, by their names in transformers and here.
const MODULES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

const EPSILON: &str = "attention.layer_norm_rms_epsilon";
/// What each rotary frequency is divided by, which is how Llama 3's scaling is stored.
const ROPE_DIVISORS: &str = "rope_freqs.weight";
/// A file has one end-of-sequence id where a checkpoint has several. These end a turn in the usual templates.
const TURN_ENDS: [&str; 7] =
    ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"];

/// The keys under an architecture's name.
struct Keys<'a> {
    file: &'a Gguf,
    name: &'static str,
    model_type: &'static str,
    pairs_neighbours: bool,
}

impl<'a> Keys<'a> {
    fn of(file: &'a Gguf) -> Result<Self, Error> {
        let name: String = file.require("general.architecture")?;
        match ARCHITECTURES.into_iter().find(|known| known.0 == name) {
            Some((name, model_type, pairs_neighbours)) => Ok(Keys { file, name, model_type, pairs_neighbours }),
            None => Err(file
                .unsupported(format!("architecture {name:?}"), ARCHITECTURES.map(|known| known.0).join(", "))
                .into()),
        }
    }

    fn get<T: lockstep_gguf::Value>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.file.get(&format!("{}.{key}", self.name))?)
    }

    fn fault(&self, key: &str, fault: String) -> Error {
        self.file.damaged(format!("key \"{}.{key}\" {fault}", self.name)).into()
    }

    /// A count or a width of at most `most`.
    fn size(&self, key: &str, default: Option<usize>, most: usize) -> Result<usize, Error> {
        match self.get::<u64>(key)?.or(default.map(|size| size as u64)) {
            Some(size) if (1..=most as u64).contains(&size) => Ok(size as usize),
            Some(size) => Err(self.fault(key, format!("is {size}, and must be from 1 to {most}"))),
            None => Err(self.fault(key, "is missing".into())),
        }
    }

    /// Writers put a zero for a number that does not apply.
    fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        match self.get::<f64>(key)? {
            Some(number) if number < 0.0 || number.is_infinite() => Err(self.fault(key, format!("is {number}"))),
            number => Ok(number.filter(|&number| number > 0.0)),
        }
    }

    fn head_width(&self) -> Result<usize, Error> {
        let size = |key| self.size(key, None, LARGEST_SIZE);
        self.size(
            "attention.key_length",
            Some(size("embedding_length")? / size("attention.head_count")?),
            Heads::MAX_WIDTH,
        )
    }

    fn rope(&self) -> Result<Value, Error> {
        if let Some(other) = self.positive("rope.scaling.attn_factor")?.filter(|&factor| factor != 1.0) {
            let what = format!("{other} for key \"{}.rope.scaling.attn_factor\"", self.name);
            return Err(self.file.unsupported(what, "only 1 there").into());
        }
        let factor = self.positive("rope.scaling.factor")?.or(self.positive("rope.scale_linear")?);
        let kind = self.get::<String>("rope.scaling.type")?.or(factor.map(|_| "linear".into()));
        let divisors = match self.file.tensors.get(ROPE_DIVISORS) {
            Some(tensor) if tensor.dtype == Dtype::F32 && tensor.shape == [self.head_width()? / 2] => {
                let divisors = Tensor::new(Dtype::F32, [tensor.shape[0], 1], Arc::new(tensor.data.clone())).to_f32();
                if let Some(bad) = divisors.iter().find(|x| !x.is_normal() || **x < 0.0) {
                    return Err(self.file.damaged(format!("tensor {ROPE_DIVISORS:?} has {bad}")).into());
                }
                Some(divisors)
            }
            Some(_) => {
                return Err(self.file.damaged(format!("tensor {ROPE_DIVISORS:?} is not an F32 for each pair")).into());
            }
            None => None,
        };
        Ok(json!({
            "rope_type": kind.filter(|kind| kind != "none"),
            "rope_theta": self.positive("rope.freq_base")?,
            "factor": factor.unwrap_or(1.0),
            "original_max_position_embeddings": self.positive("rope.scaling.original_context_length")?,
            "attention_factor": self.positive("rope.scaling.yarn_attn_factor")?,
            "beta_fast": self.positive("rope.scaling.yarn_beta_fast")?,
            "beta_slow": self.positive("rope.scaling.yarn_beta_slow")?,
            "frequency_divisors": divisors,
        }))
    }
}

/// The `config.json` that the file stands for.
pub fn config(file: &Gguf) -> Result<Config, Error> {
    let keys = Keys::of(file)?;
    let (size, head_width) = (|key| keys.size(key, None, LARGEST_SIZE), keys.head_width()?);
    for (key, only) in
        [("expert_count", 0), ("rope.dimension_count", head_width), ("attention.value_length", head_width)]
    {
        if let Some(other) = keys.get::<u64>(key)?.filter(|&given| given != only as u64) {
            return Err(file
                .unsupported(format!("{other} for key \"{}.{key}\"", keys.name), format!("only {only} there"))
                .into());
        }
    }
    let (has, queries) = (|name| file.tensors.contains_key(name), size("attention.head_count")?);
    let table = file.tensors.get("token_embd.weight");
    let table = table.ok_or_else(|| file.damaged("tensor \"token_embd.weight\" is missing".into()))?;
    let config = [
        ("model_type", json!(keys.model_type)),
        ("vocab_size", json!(table.shape[0])),
        ("hidden_size", json!(size("embedding_length")?)),
        ("intermediate_size", json!(size("feed_forward_length")?)),
        ("num_hidden_layers", json!(size("block_count")?)),
        ("num_attention_heads", json!(queries)),
        ("num_key_value_heads", json!(keys.size("attention.head_count_kv", Some(queries), queries)?)),
        ("head_dim", json!(head_width)),
        ("max_position_embeddings", json!(size("context_length")?)),
        ("rms_norm_eps", json!(keys.positive(EPSILON)?.ok_or_else(|| keys.fault(EPSILON, "is missing".into()))?)),
        ("rope_parameters", keys.rope()?),
        ("attention_bias", json!(has("blk.0.attn_q.bias"))),
        ("attention_output_bias", json!(has("blk.0.attn_output.bias"))),
        ("mlp_bias", json!(has("blk.0.ffn_up.bias"))),
        ("tie_word_embeddings", json!(!has("output.weight"))),
    ];
    Ok(Config::new(file.path(), Map::from_iter(config.map(|(key, value)| (key.into(), value)))))
}

pub fn generation(file: &Gguf) -> Result<Generation, Error> {
    let tokens: Vec<String> = file.get("tokenizer.ggml.tokens")?.unwrap_or_default();
    let named = (0..).zip(&tokens).filter(|(_, token)| TURN_ENDS.contains(&token.as_str()));
    let mut eos_tokens: Vec<u32> = named.map(|(id, _)| id).collect();
    for role in ["eos", "eot", "eom"] {
        eos_tokens
            .extend(file.get::<u64>(&format!("tokenizer.ggml.{role}_token_id"))?.and_then(|id| u32::try_from(id).ok()));
    }
    // Converters copy these as they find them, so one that is no number counts as absent.
    let number = |key| file.get::<f64>(&format!("general.sampling.{key}")).ok().flatten().map(|number| number as f32);
    Ok(Generation {
        eos_tokens,
        temperature: number("temp"),
        top_k: number("top_k").map(|k| k as u32),
        top_p: number("top_p"),
        min_p: number("min_p"),
        repetition_penalty: number("penalty_repeat"),
    })
}

pub fn checkpoint(mut file: Gguf, precision: Precision) -> Result<Checkpoint, Error> {
    let keys = Keys::of(&file)?;
    let naming = Naming { reordered_width: keys.pairs_neighbours.then_some(keys.head_width()?) };
    let tensors = std::mem::take(&mut file.tensors).into_iter().filter(|(name, _)| name != ROPE_DIVISORS);
    let entries = tensors.map(|(name, tensor)| {
        (name, Entry { kind: Kind::Usable(tensor.dtype), shape: tensor.shape, data: tensor.data })
    });
    Ok(Checkpoint::new(file.path(), Origin::Gguf(naming), entries.collect(), precision))
}

/// How a file's tensors differ from transformers'.
pub struct Naming {
    /// Of the heads, if their rows are in another order.
    reordered_width: Option<usize>,
}

impl Naming {
    /// The file's name for what transformers calls `name`.
    pub fn name(&self, name: &str) -> String {
        let renamed = |name: String, (theirs, ours): &(&str, &str)| name.replacen(theirs, ours, 1);
        MODULES.iter().fold(name.replacen("model.layers.", "blk.", 1), renamed)
    }

    /// The tensor that the file calls `name`, with its rows in transformers' order.
    pub fn in_order(&self, name: &str, tensor: Tensor) -> Tensor {
        match self
            .reordered_width
            .filter(|width| width % 2 == 0 && (name.contains(".attn_q.") || name.contains(".attn_k.")))
        {
            Some(width) => {
                tensor.reordered(move |row| row / width * width + row % (width / 2) * 2 + row % width / (width / 2))
            }
            None => tensor,
        }
    }
}
