//! DeepSeek-V3 and R1: multi-head latent attention, and experts chosen within the best few groups beside a shared one.
//!
//! A token's cache is one latent and one rotary key, which all heads share. Each head's own keys and values are never
//! made. Its key matrix is applied to its query instead, and its value matrix to the mix of latents that it finds.

use lockstep_core::{Activation, Experts, Heads, Routing, Scoring, Tensor, Value};
use serde_json::json;

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Builder, Built, Decoder, Linear, Mixture, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope::{self, Rope},
    views,
};

/// The norms of the two latents do not follow the config.
const LATENT_EPSILON: f32 = 1e-6;

struct DeepSeek {
    decoder: Decoder,
    heads: usize,
    /// The width of the queries' latent, if they have one.
    query_rank: Option<usize>,
    /// The width of the cached latent.
    rank: usize,
    /// The parts of a head's query that do and do not rotate.
    rotary_width: usize,
    plain_width: usize,
    value_width: usize,
    rope: Rope,
    pairs_neighbours: bool,
    /// How many layers at the start have an MLP and no experts.
    dense_layers: usize,
    mlp: Mlp,
    mixture: Mixture,
    shared: Option<Mlp>,
    routed_factor: f32,
    /// How many further layers are stored for predicting ahead.
    extra_layers: usize,
}

pub fn read(config: &Config) -> Read {
    let config = &config.with_defaults(json!({
        "q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1, "n_group": 8, "topk_group": 4,
        "norm_topk_prob": true, "routed_scaling_factor": 2.5, "max_position_embeddings": 4096,
    }));
    config.allow_only("scoring_func", &[json!("sigmoid")])?;
    config.allow_only("topk_method", &[json!("noaux_tc")])?;
    config.allow_only("moe_layer_freq", &[json!(1)])?;
    config.allow_only("attention_bias", &[json!(false)])?;
    let rotary_width = config.required("qk_rope_head_dim", |config, key| config.within(key, 2..=Heads::MAX_WIDTH))?;
    if rotary_width % 2 == 1 {
        return Err(config.fault(format!("`qk_rope_head_dim` is {rotary_width}, and must be even")));
    }
    let mut mixture = Mixture::read(config, "moe_intermediate_size")?;
    mixture.routing = Routing {
        sigmoid: true,
        normalised: config.flag("norm_topk_prob")?,
        groups: config.size("n_group")?.unwrap_or(1),
        kept_groups: config.size("topk_group")?.unwrap_or(1),
        ..mixture.routing
    };
    let Routing { groups, kept_groups, .. } = mixture.routing;
    let (chosen, offered) = (config.needed_size("num_experts_per_tok")?, mixture.count / groups * kept_groups);
    if chosen > offered {
        let fault =
            format!("`num_experts_per_tok` is {chosen}, but `topk_group` and `n_group` leave only {offered} experts");
        return Err(config.fault(fault));
    }
    let shared_width = config.count("n_shared_experts")?.unwrap_or(0) * mixture.expert.width;
    Ok(Box::new(DeepSeek {
        decoder: Decoder::read(config, Activation::Silu)?,
        heads: config.needed_size("num_attention_heads")?,
        query_rank: config.size("q_lora_rank")?,
        rank: config.needed_size("kv_lora_rank")?,
        rotary_width,
        plain_width: config.needed_size("qk_nope_head_dim")?,
        value_width: config.needed_size("v_head_dim")?,
        rope: rope::read(config, rotary_width)?,
        pairs_neighbours: config.optional("rope_interleave")?.unwrap_or(true),
        dense_layers: config.count("first_k_dense_replace")?.unwrap_or(0),
        mlp: Mlp::read(config, "intermediate_size")?,
        mixture,
        shared: (shared_width > 0).then_some(Mlp { width: shared_width, ..mixture.expert }),
        routed_factor: config.required("routed_scaling_factor", Config::positive)? as f32,
        extra_layers: config.count("num_nextn_predict_layers")?.or(config.count("num_mtp_layers")?).unwrap_or(1),
    }))
}

impl Architecture for DeepSeek {
    fn context(&self) -> usize {
        self.rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        // A layer that is not one of those is left over, and so is refused.
        if checkpoint.has(&format!("model.layers.{}.eh_proj.weight", self.decoder.layers)) {
            checkpoint.ignore_layers(self.decoder.layers..self.decoder.layers + self.extra_layers);
        }
        let (mut m, mut x) = Builder::embed(checkpoint, self.decoder)?;
        for index in 0..self.decoder.layers {
            m.enter_layer(index, x);
            x = self.layer(&mut m, x, index < self.dense_layers)?;
        }
        m.logits_and_head(x, |m, x| self.layer(m, x, self.decoder.layers < self.dense_layers))
    }
}

impl DeepSeek {
    fn layer(&self, m: &mut Builder, x: Value, is_dense: bool) -> Result<Value, Error> {
        let h = m.norm(x, "input_layernorm")?;
        let h = self.attention(m, h)?;
        let mut x = m.graph.add(x, h)?;

        let h = m.norm(x, "post_attention_layernorm")?;
        if let (Some(mlp), module) =
            if is_dense { (Some(self.mlp), "mlp") } else { (self.shared, "mlp.shared_experts") }
        {
            let h = mlp.apply(m, h, module)?;
            x = m.graph.add(x, h)?;
        }
        if is_dense { Ok(x) } else { self.add_experts(m, h, x) }
    }

    fn attention(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        let DeepSeek { heads, rank, rotary_width, plain_width, .. } = *self;
        let in_halves = |module: Linear| match self.pairs_neighbours {
            true => module.map(|rows| views::evens_first(rows, rotary_width)),
            false => module,
        };
        let by_head = |m: &mut Builder, input, matrices| {
            let matrix = m.graph.weight(matrices);
            m.graph.indexed_linear(input, None, Experts { matrix, count: heads, bias: None, gate: None })
        };
        let (source, module) = match self.query_rank {
            Some(rank) => {
                let down = m.module(h, "self_attn.q_a_proj", rank, false)?;
                (latent(m, h, down, "self_attn.q_a_layernorm.weight")?, "self_attn.q_b_proj")
            }
            None => (h, "self_attn.q_proj"),
        };
        let query_width = plain_width + rotary_width;
        let (q, [to_latent, from_latent]) =
            (m.module(source, module, heads * query_width, false)?, self.head_matrices(m)?);
        let rotating = m.product(source, &[in_halves(q.of_each(heads, plain_width..query_width))])?;
        let plain = m.product(source, &[q.of_each(heads, 0..plain_width)])?;
        let plain = by_head(m, plain, to_latent)?;
        let queries = m.graph.interleave(rotating, plain, heads)?;

        let kv = m.module(h, "self_attn.kv_a_proj_with_mqa", rank + rotary_width, false)?;
        let rotating = m.product(h, &[in_halves(kv.of_each(1, rank..rank + rotary_width))])?;
        let plain = latent(m, h, kv.of_each(1, 0..rank), "self_attn.kv_a_layernorm.weight")?;
        let key = m.graph.join(rotating, plain);

        let (both, scale) = (m.graph.join(queries, key), self.rope.sharpening / (query_width as f32).sqrt());
        let scoring = Scoring::new(m.rotary(&self.rope.rotary), scale);
        let (h, _) = m.graph.attend(
            both,
            Heads { latent: true, skips_first: m.is_in_head(), ..Heads::new(heads, 1, rotary_width + rank, rank) },
            scoring,
        )?;
        let h = by_head(m, h, from_latent)?;
        m.project(h, &[("self_attn.o_proj", self.decoder.width)], false)
    }

    /// The transpose of each head's key matrix, and its value matrix. Newer GGUF files store them so.
    fn head_matrices(&self, m: &mut Builder) -> Result<[Tensor; 2], Error> {
        let DeepSeek { heads, rank, plain_width, value_width, .. } = *self;
        let [both, keys, values] = ["kv", "k", "v"].map(|part| m.name(&format!("self_attn.{part}_b_proj.weight")));
        if m.checkpoint.has(&keys) {
            let keys = m.checkpoint.matrix(&keys, &[heads, rank, plain_width])?;
            return Ok([keys, m.checkpoint.matrix(&values, &[heads, value_width, rank])?]);
        }
        let each = plain_width + value_width;
        m.checkpoint.viewed(&both, &[heads * each, rank], |both| {
            let keys = views::of_each(both.clone(), heads, 0..plain_width);
            [views::transposed(keys, heads), views::of_each(both, heads, plain_width..each)]
        })
    }

    fn add_experts(&self, m: &mut Builder, h: Value, x: Value) -> Result<Value, Error> {
        let Mixture { count, routing, .. } = self.mixture;
        let (logits, bias) = (self.mixture.logits(m, h)?, m.vector("mlp.gate.e_score_correction_bias", count)?);
        let factors = m.constant(&vec![self.routed_factor; count]);
        let (routes, experts) = (m.graph.route(logits, routing, Some(bias), Some(factors))?, self.mixture.experts(m)?);
        self.mixture.mix(m, h, routes, &experts, Some(x))
    }
}

/// A projection to fewer dimensions, and then a norm.
fn latent(m: &mut Builder, h: Value, down: Linear, gains: &str) -> Result<Value, Error> {
    let h = m.product(h, &[down])?;
    let gain = m.vector(gains, m.graph.width(h))?;
    Ok(m.graph.norm(h, gain, LATENT_EPSILON)?)
}
