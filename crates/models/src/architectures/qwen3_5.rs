//! Qwen3.5's text model. Three layers in four are a gated delta net, whose state has a fixed size, and the fourth is
//! attention with a gate on its output. The larger models have experts, and one more that serves every token.
//!
//! Its rotary pairs take turns among time, rows and columns. The three differ only within images.

use lockstep_core::{Activation, Heads, ScanHeads, Value};
use serde_json::json;

use super::{Architecture, Read};
use crate::{
    Error,
    blocks::{Attention, Builder, Built, Decoder, Linear, Mixture, Mlp},
    checkpoint::Checkpoint,
    config::Config,
    rope,
};

/// How the names of the head for multi-token prediction begin, and what they would be in one more layer.
const HEAD_NAMES: [(&str, &str); 5] = [
    ("mtp.layers.0.", ""),
    ("mtp.fc.", "eh_proj."),
    ("mtp.pre_fc_norm_embedding.", "enorm."),
    ("mtp.pre_fc_norm_hidden.", "hnorm."),
    ("mtp.norm.", "shared_head.norm."),
];

#[derive(Clone)]
struct Qwen35 {
    decoder: Decoder,
    /// For each layer, whether it is a delta net.
    recurrent: Vec<bool>,
    attention: Attention,
    /// See [`Rotary::axes`](lockstep_core::Rotary::axes).
    axes: [u64; 2],
    scan: ScanHeads,
    taps: usize,
    /// Beside a mixture, this is the shared expert.
    mlp: Mlp,
    mixture: Option<Mixture>,
}

pub fn read(config: &Config) -> Read {
    with(config, Mlp::read(config, "intermediate_size")?, None)
}

pub fn read_moe(config: &Config) -> Read {
    let mixture = Mixture::read(config, "moe_intermediate_size")?;
    with(config, Mlp::read(config, "shared_expert_intermediate_size")?, Some(mixture))
}

fn with(config: &Config, mlp: Mlp, mixture: Option<Mixture>) -> Read {
    let config = &config.with_defaults(json!({
        "head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32_768, "full_attention_interval": 4,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
    }));
    config.allow_only("attn_output_gate", &[json!(true)])?;
    config.allow_only("output_gate_type", &[json!("silu"), json!("swish")])?;
    let (decoder, interval) =
        (Decoder::read(config, Activation::Silu)?, config.needed_size("full_attention_interval")?);
    Ok(Box::new(Qwen35 {
        decoder,
        recurrent: decoder.layers_of(config, "linear_attention", |layer| !(layer + 1).is_multiple_of(interval))?,
        attention: Attention::read(config, rope::read_partial)?,
        axes: rope::interleaved_axes(config, [11, 11, 10])?,
        scan: ScanHeads {
            keys: config.needed_size("linear_num_key_heads")?,
            values: config.needed_size("linear_num_value_heads")?,
            key_width: config.needed_size("linear_key_head_dim")?,
            value_width: config.needed_size("linear_value_head_dim")?,
            in_turn: false,
        },
        taps: config.needed_size("linear_conv_kernel_dim")?,
        mlp,
        mixture,
    }))
}

impl Architecture for Qwen35 {
    fn context(&self) -> usize {
        self.attention.rope.context
    }

    fn graph(&self, checkpoint: &mut Checkpoint) -> Result<Built, Error> {
        let mut model = self.clone();
        if checkpoint.takes_images {
            model.attention.rope.rotary.axes = self.axes;
        }
        let own = format!("model.layers.{}.", self.decoder.layers);
        HEAD_NAMES.iter().for_each(|(stored, name)| checkpoint.rename(stored, &format!("{own}{name}")));
        checkpoint.ignore_layers(self.decoder.layers..self.decoder.layers + 1);
        let (mut m, mut x) = Builder::embed(checkpoint, self.decoder)?;
        m.add_one_to_gains();
        for (index, &is_recurrent) in self.recurrent.iter().enumerate() {
            m.enter_layer(index, x);
            x = model.layer(&mut m, x, is_recurrent)?;
        }
        m.logits_and_head(x, |m, x| model.layer(m, x, false))
    }
}

impl Qwen35 {
    fn layer(&self, m: &mut Builder, x: Value, is_recurrent: bool) -> Result<Value, Error> {
        let h = m.norm(x, "input_layernorm")?;
        let h = if is_recurrent { self.delta_net(m, h)? } else { self.gated_attention(m, h)? };
        let x = m.graph.add(x, h)?;

        let h = m.norm(x, "post_attention_layernorm")?;
        let dense = if self.mixture.is_some() { self.shared_expert(m, h)? } else { self.mlp.apply(m, h, "mlp")? };
        let x = m.graph.add(x, dense)?;
        self.mixture.map_or(Ok(x), |mixture| mixture.apply(m, h, x))
    }

    fn delta_net(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        // The converter reorders the value heads in every tensor, and stores the rates themselves.
        let is_converted = m.checkpoint.is_gguf();
        let heads @ ScanHeads { keys, values, key_width, value_width, .. } =
            ScanHeads { in_turn: is_converted, ..self.scan };
        let (inner, channels) = (values * value_width, heads.values_start() + values * value_width);
        let modules = [
            ("linear_attn.in_proj_qkv", channels),
            ("linear_attn.in_proj_z", inner),
            ("linear_attn.in_proj_b", values),
            ("linear_attn.in_proj_a", values),
        ];
        // An adapter would need the same reordering.
        let module = |m: &mut Builder, input, name, outputs| {
            let linear = m.module(input, name, outputs, false)?;
            Ok::<_, Error>(if is_converted { Linear::new(linear.matrix, None) } else { linear })
        };
        let modules = modules.into_iter().map(|(name, outputs)| module(m, h, name, outputs));
        let modules = modules.collect::<Result<Vec<_>, _>>()?;
        let projected = m.product(h, &modules)?;
        let taps = m.checkpoint.unrounded(&m.name("linear_attn.conv1d.weight"), &[channels, self.taps])?;
        let taps = m.graph.weight(taps);
        let qkv = m.graph.convolve(projected, taps)?;

        // Keys have length 1, and queries a length of one over the root of their width.
        let unit = (key_width as f32).recip();
        let lengths = [(vec![unit; key_width], keys), (vec![unit.sqrt(); key_width], keys)];
        let qkv = m.head_norm(qkv, &lengths, 1e-6 * unit)?;
        let stored = m.numbers("linear_attn.A_log", values)?;
        let rates = if is_converted { stored } else { stored.iter().map(|&log| -libm::expf(log)).collect() };
        let decay = [m.constant(&rates), m.vector("linear_attn.dt_bias", values)?];
        let h = m.graph.scan(qkv, (projected, channels + inner), heads, decay)?;

        // Unlike the other norms, this one stores its gains as they are.
        let gains = m.numbers("linear_attn.norm.weight", value_width)?;
        let h = m.head_norm(h, &[(gains, values)], self.decoder.epsilon)?;
        let h = m.graph.gated(Activation::Silu, (projected, channels), (h, 0), inner)?;
        let output = module(m, h, "linear_attn.out_proj", self.decoder.width)?;
        m.product(h, &[output])
    }

    fn gated_attention(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        let (layer, heads) = (&self.attention, self.attention.heads);
        let Heads { queries, kv, key_width: width, .. } = heads;
        // Each query head is followed by its gates.
        let both = layer.module(m, h, "q", 2 * queries)?;
        let (q, gates) = (both.of_each(queries, 0..width), both.of_each(queries, width..2 * width));
        let modules = [q, layer.module(m, h, "k", kv)?, layer.module(m, h, "v", kv)?, gates];
        let projected = m.product(h, &modules)?;
        let gains = [(layer.gains(m, "q")?, queries), (layer.gains(m, "k")?, kv)];
        let projected = m.head_norm(projected, &gains, self.decoder.epsilon)?;
        let (h, _) = layer.attend(m, projected)?;
        let h = m.graph.gated(Activation::Sigmoid, (projected, heads.joined_width()), (h, 0), queries * width)?;
        layer.output(m, h)
    }

    fn shared_expert(&self, m: &mut Builder, h: Value) -> Result<Value, Error> {
        let matrix = m.checkpoint.unrounded(&m.name("mlp.shared_expert_gate.weight"), &[1, self.decoder.width])?;
        let gate = m.product(h, &[Linear::new(matrix, None)])?;
        let h = self.mlp.apply(m, h, "mlp.shared_expert")?;
        Ok(m.graph.gated_by_one(Activation::Sigmoid, (gate, 0), h)?)
    }
}
