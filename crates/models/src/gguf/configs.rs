//! The `config.json` that a file stands for. Where the converter writes no key, the value is the one that llama.cpp
//! assumes, unless the published models are known to have another.

use lockstep_gguf::Gguf;
use serde_json::{Map, Value, json};

use super::keys::Keys;
use crate::{
    Error,
    config::{Config, entries},
};

const EPSILON: &str = "attention.layer_norm_rms_epsilon";
const KV_HEADS: &str = "attention.head_count_kv";
const MLP_WIDTH: &str = "feed_forward_length";
const ROTARY_WIDTH: &str = "rope.dimension_count";
const WINDOW: &str = "attention.sliding_window";
const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";

/// The keys of a config that an architecture adds to those that all have.
type Part = Result<Value, Error>;

/// How llama.cpp's converter writes one architecture.
pub struct Format {
    name: &'static str,
    model_type: &'static str,
    parts: &'static [fn(&Keys<'_>) -> Part],
    pub quirk: Quirk,
}

/// How its tensors differ from most.
#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    None,
    /// Its RoPE pairs neighbouring dimensions. transformers pairs those half a head apart, so the rows of its queries
    /// and keys are in another order.
    PairsNeighbours,
    /// The norm after attention is named for that, and not for the MLP that it comes before.
    NamesPostAttention,
}

const fn written(
    name: &'static str,
    model_type: &'static str,
    quirk: Quirk,
    parts: &'static [fn(&Keys<'_>) -> Part],
) -> Format {
    Format { name, model_type, parts, quirk }
}

const FORMATS: &[Format] = &[
    written("llama", "llama", Quirk::PairsNeighbours, &[attention, mlp]),
    written("mistral3", "llama", Quirk::PairsNeighbours, &[attention, mlp]),
    written("smollm3", "smollm3", Quirk::PairsNeighbours, &[attention, mlp, smollm3]),
    written("qwen2", "qwen2", Quirk::None, &[attention, mlp]),
    written("qwen3", "qwen3", Quirk::None, &[attention, mlp]),
    written("qwen3moe", "qwen3_moe", Quirk::None, &[attention, experts]),
    written("qwen35", "qwen3_5", Quirk::NamesPostAttention, &[heads, mlp, qwen3_5]),
    written("qwen35moe", "qwen3_5_moe", Quirk::NamesPostAttention, &[heads, experts, qwen3_5]),
    written("granite", "granite", Quirk::PairsNeighbours, &[attention, mlp, granite]),
    written("granitemoe", "granitemoe", Quirk::PairsNeighbours, &[attention, experts, granite]),
    written("gemma3", "gemma3", Quirk::NamesPostAttention, &[attention, mlp, windows, gemma, gemma3]),
    written("gemma4", "gemma4", Quirk::NamesPostAttention, &[windows, gemma, gemma4]),
    written("deepseek2", "deepseek_v3", Quirk::None, &[experts, deepseek]),
    written("gpt-oss", "gpt_oss", Quirk::NamesPostAttention, &[attention, experts, windows, gpt_oss]),
];

pub fn format(file: &Gguf) -> Result<(&'static Format, Keys<'_>), Error> {
    let name: String = file.require("general.architecture")?;
    let format = FORMATS.iter().find(|known| known.name == name).ok_or_else(|| {
        let names: Vec<_> = FORMATS.iter().map(|known| known.name).collect();
        file.unsupported(format!("architecture {name:?}"), names.join(", "))
    })?;
    Ok((format, Keys { file, architecture: format.name }))
}

pub fn config(file: &Gguf) -> Result<Config, Error> {
    let (format, keys) = format(file)?;
    keys.allow_only("attention.causal", true)?;
    keys.allow_only("attention.temperature_scale", 0.0)?;
    if file.get::<u64>("prism.hadamard.version")?.is_some() {
        return Err(file.unsupported("a Hadamard rotation of the weights".into(), "weights with none").into());
    }
    let table = file.tensors.get("token_embd.weight");
    let table = table.ok_or_else(|| file.damaged("tensor \"token_embd.weight\" is missing".into()))?;
    let mut config = Map::from_iter(entries(json!({
        "model_type": format.model_type,
        "vocab_size": table.shape[0],
        "hidden_size": keys.size("embedding_length")?,
        "num_hidden_layers": keys.layers()?,
        "num_attention_heads": keys.size("attention.head_count")?,
        "max_position_embeddings": keys.size("context_length")?,
        "rms_norm_eps": keys.positive(EPSILON)?.ok_or_else(|| keys.missing(EPSILON))?,
        "attention_bias": keys.has_tensor("blk.0.attn_q.bias") || keys.has_tensor("blk.0.attn_qkv.bias"),
        "attention_output_bias": keys.has_tensor("blk.0.attn_output.bias"),
        "tie_word_embeddings": !keys.has_tensor("output.weight"),
    })));
    for part in format.parts {
        config.extend(entries(part(&keys)?));
    }
    Ok(Config::new(file.path(), config))
}

fn heads(keys: &Keys<'_>) -> Part {
    let (queries, width) = (keys.size("attention.head_count")?, keys.head_width()?);
    keys.allow_only("attention.value_length", width as u64)?;
    Ok(json!({
        "num_key_value_heads": keys.size_or(KV_HEADS, Some(queries), queries)?,
        "head_dim": width,
        "rope_parameters": keys.rope(width)?,
    }))
}

/// Heads that rotate whole.
fn attention(keys: &Keys<'_>) -> Part {
    keys.allow_only(ROTARY_WIDTH, keys.head_width()? as u64)?;
    heads(keys)
}

fn mlp(keys: &Keys<'_>) -> Part {
    keys.allow_only("expert_count", 0)?;
    Ok(json!({"intermediate_size": keys.size(MLP_WIDTH)?, "mlp_bias": keys.has_tensor("blk.0.ffn_up.bias")}))
}

fn experts(keys: &Keys<'_>) -> Part {
    Ok(json!({
        "num_experts": keys.size("expert_count")?,
        "num_experts_per_tok": keys.size("expert_used_count")?,
        "norm_topk_prob": true,
        "intermediate_size": keys.count(MLP_WIDTH)?,
        "moe_intermediate_size": keys.count("expert_feed_forward_length")?,
        "shared_expert_intermediate_size": keys.count("expert_shared_feed_forward_length")?,
    }))
}

/// The pattern is a flag for each layer, or the distance between the layers that see everything.
fn windows(keys: &Keys<'_>) -> Part {
    // Only Gemma 3 has models with no window.
    let window = if keys.architecture == "gemma3" { keys.count(WINDOW)? } else { Some(keys.size(WINDOW)? as u64) };
    let layers = keys.layers()?;
    let period = if window.is_none() { Some(1) } else { keys.count(WINDOW_PATTERN).ok().flatten() };
    let kind = |layer: u64, period| if layer.is_multiple_of(period) { "full_attention" } else { "sliding_attention" };
    let types = match period {
        Some(period) => Some((1..=layers as u64).map(|layer| kind(layer, period)).collect()),
        None => keys.layer_types(WINDOW_PATTERN, "sliding_attention")?,
    };
    Ok(json!({"sliding_window": window, "layer_types": types}))
}

fn smollm3(keys: &Keys<'_>) -> Part {
    let rotating = keys.by_layer::<bool>("attention.rope_pattern")?;
    Ok(json!({"no_rope_layers": rotating.map(|flags| Vec::from_iter(flags.into_iter().map(u8::from)))}))
}

fn qwen3_5(keys: &Keys<'_>) -> Part {
    let (width, values) = (keys.head_width()?, keys.size("ssm.time_step_rank")?);
    Ok(json!({
        "partial_rotary_factor": keys.size_or(ROTARY_WIDTH, Some(width), width)? as f64 / width as f64,
        "layer_types": keys.layer_types("attention.recurrent_layers", "linear_attention")?,
        "full_attention_interval": keys.count("full_attention_interval")?.unwrap_or(4),
        "linear_num_key_heads": keys.size("ssm.group_count")?,
        "linear_num_value_heads": values,
        "linear_key_head_dim": keys.size("ssm.state_size")?,
        "linear_value_head_dim": keys.size("ssm.inner_size")? / values,
        "linear_conv_kernel_dim": keys.size("ssm.conv_kernel")?,
    }))
}

fn granite(keys: &Keys<'_>) -> Part {
    // The converter borrows this key to say whether there are rotary positions at all.
    keys.allow_only("rope.scaling.finetuned", true)?;
    Ok(json!({
        "embedding_multiplier": keys.positive("embedding_scale")?,
        "residual_multiplier": keys.positive("residual_scale")?,
        "attention_multiplier": keys.positive("attention.scale")?.unwrap_or((keys.head_width()? as f64).sqrt().recip()),
        "logits_scaling": keys.positive("logit_scale")?,
    }))
}

/// The usual rotary keys are for the layers that see everything.
fn gemma(keys: &Keys<'_>) -> Part {
    let near = json!({"rope_theta": keys.positive("rope.freq_base_swa")?.unwrap_or(1e4)});
    Ok(json!({
        "rope_parameters": {"full_attention": keys.rope(keys.head_width()?)?, "sliding_attention": near},
        "final_logit_softcapping": keys.positive("final_logit_softcapping")?,
    }))
}

/// No key has the scale of the scores. Only the 27B model's is not the usual one, and it is known by its depth.
fn gemma3(keys: &Keys<'_>) -> Part {
    let even_share = keys.size("embedding_length")? / keys.size("attention.head_count")?;
    Ok(json!({"query_pre_attn_scalar": if keys.layers()? == 62 { even_share } else { keys.head_width()? }}))
}

fn gemma4(keys: &Keys<'_>) -> Part {
    let needed = |key| keys.by_layer::<u64>(key)?.ok_or_else(|| keys.missing(key));
    let (kv_heads, mlp_widths) = (needed(KV_HEADS)?, needed(MLP_WIDTH)?);
    let slides = keys.by_layer::<bool>(WINDOW_PATTERN)?.ok_or_else(|| keys.missing(WINDOW_PATTERN))?;
    let widths = [keys.head_width()?, keys.size("attention.key_length_swa")?];
    keys.allow_only(ROTARY_WIDTH, widths[0] as u64)?;
    keys.allow_only("rope.dimension_count_swa", widths[1] as u64)?;
    let layer = |index: usize| {
        let (heads, width, mlp) = (kv_heads[index], widths[usize::from(slides[index])], mlp_widths[index]);
        (index.to_string(), json!({"num_key_value_heads": heads, "head_dim": width, "intermediate_size": mlp}))
    };
    let has_values =
        |layer| ["v", "qkv"].iter().any(|part| keys.has_tensor(&format!("blk.{layer}.attn_{part}.weight")));
    Ok(json!({
        "per_layer_config": Map::from_iter((0..slides.len()).map(layer)),
        "attention_k_eq_v": slides.iter().position(|slides| !slides).is_some_and(|first| !has_values(first)),
        "num_kv_shared_layers": keys.count("attention.shared_kv_layers")?,
        "hidden_size_per_layer_input": keys.count("embedding_length_per_layer_input")?,
        "enable_moe_block": keys.count("expert_count")?.is_some(),
        "num_experts": keys.count("expert_count")?,
        "top_k_experts": keys.count("expert_used_count")?,
        "moe_intermediate_size": keys.count("expert_feed_forward_length")?,
    }))
}

fn deepseek(keys: &Keys<'_>) -> Part {
    // In newer files the plain keys describe the cache, and these the heads.
    let of_head = |part| {
        let newer = format!("attention.{part}_length_mla");
        keys.size(if keys.count(&newer)?.is_some() { &newer } else { newer.trim_end_matches("_mla") })
    };
    let key_width = of_head("key")?;
    let rotary_width = keys.size_or(ROTARY_WIDTH, None, key_width - 1)?;
    let mut rope = keys.rope(rotary_width)?;
    let weight = keys.positive("rope.scaling.yarn_log_multiplier")?.map(|tenth| tenth as f32 * 10.0);
    (rope["mscale"], rope["mscale_all_dim"]) = (json!(weight), json!(weight));
    // Older files leave out the groups of V3 and R1, which are known by their size.
    let [groups, kept] = if (keys.layers()?, keys.size("expert_count")?) == (61, 256) { [8, 4] } else { [1, 1] };
    Ok(json!({
        "rope_parameters": rope,
        "q_lora_rank": keys.count("attention.q_lora_rank")?,
        "kv_lora_rank": keys.size("attention.kv_lora_rank")?,
        "qk_rope_head_dim": rotary_width,
        "qk_nope_head_dim": key_width - rotary_width,
        "v_head_dim": of_head("value")?,
        "first_k_dense_replace": keys.count("leading_dense_block_count")?,
        "n_shared_experts": keys.count("expert_shared_count")?,
        "n_group": keys.count("expert_group_count")?.unwrap_or(groups),
        "topk_group": keys.count("expert_group_used_count")?.unwrap_or(kept),
        "scoring_func": match keys.count("expert_gating_func")? {
            None | Some(1) => json!("softmax"),
            Some(2) => json!("sigmoid"),
            Some(other) => json!(other),
        },
        "norm_topk_prob": keys.get::<bool>("expert_weights_norm")?,
        "routed_scaling_factor": keys.positive("expert_weights_scale")?.unwrap_or(1.0),
        "num_nextn_predict_layers": 0,
    }))
}

/// Older files do not say that YaRN's ramp begins and ends between pairs, as it does in both published models.
fn gpt_oss(keys: &Keys<'_>) -> Part {
    let mut rope = keys.rope(keys.head_width()?)?;
    rope["truncate"] = json!(rope["truncate"] == true);
    Ok(json!({"rope_parameters": rope, "intermediate_size": keys.size("expert_feed_forward_length")?}))
}
