//! What a GGUF file calls each of transformers' tensors, and how it orders their rows.

use lockstep_core::Tensor;

use super::{
    configs::{Format, Quirk},
    keys::Keys,
};
use crate::{Error, views};

/// Modules, by their names in transformers and here. Their tensors end in `.weight` or `.bias` in both.
const MODULES: &[(&str, &str)] = &[
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    // Routers and shared experts.
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.router", "ffn_gate_inp"),
    ("router.proj", "ffn_gate_inp"),
    ("block_sparse_moe.router", "ffn_gate_inp"),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ("mlp.shared_experts.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_experts.up_proj", "ffn_up_shexp"),
    ("mlp.shared_experts.down_proj", "ffn_down_shexp"),
    // Latent attention.
    ("self_attn.q_a_proj", "attn_q_a"),
    ("self_attn.q_a_layernorm", "attn_q_a_norm"),
    ("self_attn.q_b_proj", "attn_q_b"),
    ("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"),
    ("self_attn.kv_a_layernorm", "attn_kv_a_norm"),
    ("self_attn.kv_b_proj", "attn_kv_b"),
    ("self_attn.k_b_proj", "attn_k_b"),
    ("self_attn.v_b_proj", "attn_v_b"),
    // The delta net.
    ("linear_attn.in_proj_qkv", "attn_qkv"),
    ("linear_attn.in_proj_z", "attn_gate"),
    ("linear_attn.in_proj_b", "ssm_beta"),
    ("linear_attn.in_proj_a", "ssm_alpha"),
    ("linear_attn.conv1d", "ssm_conv1d"),
    ("linear_attn.norm", "ssm_norm"),
    ("linear_attn.out_proj", "ssm_out"),
    // The head for multi-token prediction.
    ("eh_proj", "nextn.eh_proj"),
    ("enorm", "nextn.enorm"),
    ("hnorm", "nextn.hnorm"),
    ("shared_head.norm", "nextn.shared_head_norm"),
    // Gemma.
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
    ("model.embed_tokens_per_layer", "per_layer_token_embd"),
    ("model.per_layer_model_projection", "per_layer_model_proj"),
    ("model.per_layer_projection_norm", "per_layer_proj_norm"),
    ("per_layer_input_gate", "inp_gate"),
    ("per_layer_projection", "proj"),
    ("post_per_layer_input_norm", "post_norm"),
];

/// Tensors that are not a module's weight or bias.
const TENSORS: &[(&str, &str)] = &[
    ("self_attn.sinks", "attn_sinks.weight"),
    ("mlp.gate.e_score_correction_bias", "exp_probs_b.bias"),
    ("linear_attn.A_log", "ssm_a"),
    ("linear_attn.dt_bias", "ssm_dt.bias"),
    ("layer_scalar", "layer_output_scale.weight"),
    ("router.scale", "ffn_gate_inp.scale"),
    ("router.per_expert_scale", "ffn_down_exps.scale"),
];

/// Modules that the converter may have stacked with others, and the name of the stack.
const STACKS: &[(&str, &str)] = &[
    ("self_attn.q_proj", "attn_qkv"),
    ("self_attn.k_proj", "attn_qkv"),
    ("self_attn.v_proj", "attn_qkv"),
    ("linear_attn.in_proj_qkv", "attn_qkv_gate"),
    ("linear_attn.in_proj_z", "attn_qkv_gate"),
    ("linear_attn.in_proj_b", "ssm_beta_alpha"),
    ("linear_attn.in_proj_a", "ssm_beta_alpha"),
];

/// How a file's tensors differ from transformers'.
pub struct Naming {
    /// Modules that it names otherwise than [`MODULES`] does.
    own: &'static [(&'static str, &'static str)],
    /// Of the heads, if their rows are in another order.
    reordered_width: Option<usize>,
}

impl Naming {
    pub(super) fn of(format: &Format, keys: &Keys<'_>) -> Result<Self, Error> {
        let post_attention = &[("post_attention_layernorm", "post_attention_norm")];
        Ok(Naming {
            own: if format.quirk == Quirk::NamesPostAttention { post_attention } else { &[] },
            reordered_width: (format.quirk == Quirk::PairsNeighbours).then(|| keys.head_width()).transpose()?,
        })
    }

    /// The file's name for what transformers calls `name`.
    pub fn name(&self, name: &str) -> String {
        let (block, inner) = in_block(name);
        let found = find(TENSORS, inner).map(String::from).or_else(|| of_experts(inner));
        block
            + &found
                .or_else(|| of_module(self.own, inner))
                .or_else(|| of_module(MODULES, inner))
                .unwrap_or(inner.into())
    }

    /// The name of a stack that may hold it instead.
    pub fn stack(&self, name: &str) -> Option<String> {
        let (block, inner) = in_block(name);
        Some(block + &of_module(STACKS, inner)?)
    }

    /// What transformers calls `name`, with its rows in transformers' order.
    pub fn in_order(&self, name: &str, tensor: Tensor) -> Tensor {
        let rotates = name.contains(".q_proj.") || name.contains(".k_proj.");
        match self.reordered_width.filter(|width| width % 2 == 0 && rotates) {
            Some(width) => views::evens_first(tensor, width),
            None => tensor,
        }
    }
}

/// The file's prefix for the layer that `name` is in, if any, and the rest of `name`.
fn in_block(name: &str) -> (String, &str) {
    match name.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
        Some((layer, inner)) => (format!("blk.{layer}."), inner),
        None => (String::new(), name),
    }
}

fn find(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}

fn of_module(table: &[(&str, &'static str)], name: &str) -> Option<String> {
    let (module, end) = name.rsplit_once('.')?;
    Some(format!("{}.{end}", find(table, module)?))
}

/// One projection of all the experts, such as `mlp.experts.up_proj`, or its biases.
fn of_experts(name: &str) -> Option<String> {
    match name.split_once("experts.")?.1.split_once("_proj")? {
        (part, "") => Some(format!("ffn_{part}_exps.weight")),
        (part, "_bias") => Some(format!("ffn_{part}_exps.bias")),
        _ => None,
    }
}
