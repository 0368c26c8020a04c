//! Gemma 4's text model. It has Gemma 3's layers, with wider heads in the global ones and a norm on values too. The small
//! models feed each layer an embedding of its own, and their last layers reuse earlier keys and values. In the large
//! ones a global layer's keys are also its values, and experts may run beside the MLP.

use std::collections::BTreeMap;

use lockstep_core::{Activation, CacheLayer, Heads, Value};
use serde_json::{Map, json};

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Attention, Builder, Built, Decoder, Mixture, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope,
};

const LAYER_KEYS: [&str; 3] = ["head_dim", "num_key_value_heads", "intermediate_size"];

struct Gemma4 {
    decoder: Decoder,
    layers: Vec<(Attention, Mlp)>,
    mixture: Option<Mixture>,
    /// How many layers have keys and values of their own.
    storing: usize,
    keys_are_values: bool,
    /// The width of each layer's own embedding, or 0.
    input_width: usize,
    logit_cap: Option<f32>,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "vocab_size": 262_144, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "global_head_dim": 512, "sliding_window": 512, "max_position_embeddings": 131_072,
        "hidden_size_per_layer_input": 256, "tie_word_embeddings": true,
        "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},
    }));
    // Only the tokens of an image see ahead under "vision".
    config.allow_only("use_bidirectional_attention", &[json!("vision")])?;
    let decoder = Decoder::read(config, Activation::Gelu)?;
    let storing = decoder.layers - config.within("num_kv_shared_layers", 0..=decoder.layers - 1)?.unwrap_or(0);
    let mut windows = decoder.windows(config, |layer| layer % 6 < 5)?;
    windows[decoder.layers - 1] = None;
    if windows[storing..].iter().any(|window| !windows[..storing].contains(window)) {
        return Err(config.fault("`num_kv_shared_layers` leaves a type of layer with no keys to share".into()));
    }
    let layer = |(index, window): (usize, Option<usize>)| {
        let config = &of_layer(config, index, window.is_some())?;
        let mut mlp = Mlp { activation: Activation::Gelu, ..Mlp::read(config, "intermediate_size")? };
        mlp.width <<= usize::from(index >= storing && config.flag("use_double_wide_mlp")?);
        Ok((Attention { scale: 1.0, ..Attention::read(config, rope::read)?.within(window) }, mlp))
    };
    let mixture =
        config.flag("enable_moe_block")?.then(|| Mixture::read(config, "moe_intermediate_size")).transpose()?;
    Ok(Box::new(Gemma4 {
        decoder,
        layers: windows.into_iter().enumerate().map(layer).collect::<Result<_, Error>>()?,
        mixture: mixture.map(|mixture| Mixture {
            expert: Mlp { activation: Activation::Gelu, ..mixture.expert },
            modules: ["router.proj", "experts"],
            ..mixture
        }),
        storing,
        keys_are_values: config.flag("attention_k_eq_v")?,
        input_width: config.count("hidden_size_per_layer_input")?.unwrap_or(0),
        logit_cap: config.positive("final_logit_softcapping")?.map(|cap| cap as f32),
    }))
}

/// The 12B model, which has no embeddings for its layers and no key to say so.
pub fn read_unified(config: &Config) -> Read {
    let defaults = json!({"sliding_window": 1024, "max_position_embeddings": 262_144});
    read(&config.with_defaults(defaults).with(json!({"hidden_size_per_layer_input": 0})))
}

/// The config as one layer sees it. `per_layer_config` has taken the place of two keys for the global layers.
fn of_layer(config: &Config, index: usize, slides: bool) -> Result<Config, Error> {
    let mut changes = Map::new();
    if let Some(listed) = config.optional::<BTreeMap<String, Map<_, _>>>("per_layer_config")? {
        changes.extend(listed.into_iter().filter(|(layer, _)| layer.parse() == Ok(index)).flat_map(|(_, keys)| keys));
    } else if !slides {
        changes.insert("head_dim".into(), config.needed_size("global_head_dim")?.into());
        if let (Some(heads), true) = (config.size("num_global_key_value_heads")?, config.flag("attention_k_eq_v")?) {
            changes.insert("num_key_value_heads".into(), heads.into());
        }
    }
    if let Some(other) = changes.keys().find(|key| !LAYER_KEYS.contains(&key.as_str())) {
        return Err(config.unsupported(format!("{other:?} in `per_layer_config`"), LAYER_KEYS.join(", ")));
    }
    let kind = if slides { "sliding_attention" } else { "full_attention" };
    rope::for_layers(&config.with(changes.into()), kind, json!({}))
}

impl Architecture for Gemma4 {
    fn context(&self) -> usize {
        self.layers[self.layers.len() - 1].0.rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let Gemma4 { decoder: Decoder { width, .. }, input_width, .. } = *self;
        let (mut m, x) = Builder::embed(checkpoint, self.decoder)?;
        let inputs = (input_width > 0).then(|| self.layer_inputs(&mut m, x)).transpose()?;
        let (mut x, mut caches) = (m.graph.scale(x, (width as f32).sqrt()), BTreeMap::new());
        for (index, (attention, mlp)) in self.layers.iter().enumerate() {
            m.enter_layer(index, x);
            let (h, window) = (m.norm(x, "input_layernorm")?, attention.heads.window);
            let (h, cache) = match caches.get(&window).filter(|_| index >= self.storing) {
                Some(&cache) => (attend_again(&mut m, h, attention, cache)?, cache),
                None => attend(&mut m, h, attention, self.keys_are_values && window.is_none())?,
            };
            caches.insert(window, cache);
            let h = attention.output(&mut m, h)?;
            let h = m.norm(h, "post_attention_layernorm")?;
            x = m.graph.add(x, h)?;

            let h = m.norm(x, "pre_feedforward_layernorm")?;
            let h = mlp.apply(&mut m, h, "mlp")?;
            let h = self.mixture.map_or(Ok(h), |mixture| add_experts(&mut m, x, mixture, h))?;
            let h = m.norm(h, "post_feedforward_layernorm")?;
            x = m.graph.add(x, h)?;

            if let Some(inputs) = inputs {
                let gates = m.project(x, &[("per_layer_input_gate", input_width)], false)?;
                let h = m.graph.gated(Activation::Gelu, (gates, 0), (inputs, index * input_width), input_width)?;
                let h = m.project(h, &[("per_layer_projection", width)], false)?;
                let h = m.norm(h, "post_per_layer_input_norm")?;
                x = m.graph.add(x, h)?;
            }
            let factor = m.numbers("layer_scalar", 1)?[0];
            x = m.graph.scale(x, factor);
        }
        m.logits(x, 1.0, self.logit_cap)
    }
}

impl Gemma4 {
    /// Every layer's input, side by side: a projection of the embedding plus a second one, over the root of two.
    fn layer_inputs(&self, m: &mut Builder, embedding: Value) -> Result<Value, Error> {
        let Gemma4 { decoder: Decoder { vocabulary, layers, epsilon, .. }, input_width, .. } = *self;
        let table = m.checkpoint.table("model.embed_tokens_per_layer.weight", vocabulary, layers * input_width)?;
        let table = m.graph.weight(table);
        let own = m.graph.embed(table);
        let own = m.graph.scale(own, (input_width as f32 / 2.0).sqrt());
        let h = m.project(embedding, &[("per_layer_model_projection", layers * input_width)], false)?;
        let gains = m.gains("per_layer_projection_norm.weight", input_width)?;
        let h = m.head_norm(h, &[(gains.iter().map(|gain| gain * 0.5f32.sqrt()).collect(), layers)], epsilon)?;
        Ok(m.graph.add(own, h)?)
    }
}

fn attend(m: &mut Builder, h: Value, layer: &Attention, keys_are_values: bool) -> Result<(Value, CacheLayer), Error> {
    let Heads { queries, kv, value_width, .. } = layer.heads;
    let (q, k) = (layer.module(m, h, "q", queries)?, layer.module(m, h, "k", kv)?);
    let v = if keys_are_values { k.clone() } else { layer.module(m, h, "v", kv)? };
    let qkv = m.product(h, &[q, k, v])?;
    let gains = [(layer.gains(m, "q")?, queries), (layer.gains(m, "k")?, kv), (vec![1.0; value_width], kv)];
    let qkv = m.head_norm(qkv, &gains, m.decoder.epsilon)?;
    layer.attend(m, qkv)
}

fn attend_again(m: &mut Builder, h: Value, layer: &Attention, cache: CacheLayer) -> Result<Value, Error> {
    let q = layer.module(m, h, "q", layer.heads.queries)?;
    let (q, gains) = (m.product(h, &[q])?, layer.gains(m, "q")?);
    let (q, scoring) = (m.head_norm(q, &[(gains, layer.heads.queries)], m.decoder.epsilon)?, layer.scoring(m)?);
    // The published checkpoints store these all the same.
    for module in ["k_proj", "v_proj", "k_norm"] {
        m.checkpoint.ignore(&m.name(&format!("self_attn.{module}.weight")));
    }
    Ok(m.graph.attend_again(q, cache, scoring)?)
}

/// The MLP's output `dense` plus the experts', each through a norm of its own.
fn add_experts(m: &mut Builder, x: Value, mixture: Mixture, dense: Value) -> Result<Value, Error> {
    let dense = m.norm(dense, "post_feedforward_layernorm_1")?;
    let h = m.scaled_norm(x, "router.scale", (m.decoder.width as f32).sqrt().recip())?;
    let (logits, factors) = (mixture.logits(m, h)?, m.vector("router.per_expert_scale", mixture.count)?);
    let routes = m.graph.route(logits, mixture.routing, None, Some(factors))?;
    let (h, experts) = (m.norm(x, "pre_feedforward_layernorm_2")?, mixture.experts(m)?);
    let h = mixture.mix(m, h, routes, &experts, None)?;
    let h = m.norm(h, "post_feedforward_layernorm_2")?;
    Ok(m.graph.add(dense, h)?)
}
