//! Rotary frequencies from a config, under each kind of scaling.
//!
//! Frequencies are rounded to f32 where transformers rounds them, since far along a context one unit in their last
//! place is a visible angle.

use std::{f64::consts::TAU, iter::repeat};

use lockstep_core::Rotary;
use serde_json::{Map, Value, json};

use crate::{
    Error,
    config::{Config, entries},
};

const SHARE: &str = "partial_rotary_factor";
/// A divisor this large stands for a pair that does not turn at all.
const STILL: f32 = 1e20;

#[derive(Clone)]
pub struct Rope {
    pub rotary: Rotary,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// What YaRN multiplies whole scores by in latent attention, where most dimensions do not rotate.
    pub sharpening: f32,
}

/// Reads `rope_scaling` with a top-level `rope_theta`, or the newer `rope_parameters`.
pub fn read(config: &Config, head_width: usize) -> Result<Rope, Error> {
    let section = section(config)?;
    let scaling = section.as_ref().unwrap_or(config);
    let context = config.size("max_position_embeddings")?.unwrap_or(2048);
    let either = |key| Ok::<_, Error>(scaling.positive(key)?.or(config.positive(key)?));
    let kind: Option<String> = match &section {
        Some(section) => section.optional("rope_type")?.or(section.optional("type")?),
        None => None,
    };
    let (kind, share) = (kind.as_deref().unwrap_or("default"), share(config)?);
    scaling.allow_only("llama_4_scaling_beta", &[json!(0)])?;
    if share != 1.0 && ["default", "linear", "llama3", "yarn"].contains(&kind) {
        return Err(config.unsupported(format!("a `{SHARE}` of {share}"), "only 1"));
    }
    let base = either("rope_theta")?.unwrap_or(10_000.0);
    let exponents = (0..head_width / 2).map(|pair| (2 * pair) as f32 / head_width as f32);
    // Only a GGUF file has these.
    let divisors = scaling.optional::<Vec<f32>>("frequency_divisors")?.into_iter().flatten().chain(repeat(1.0));
    let plain = exponents.zip(divisors).map(|(exponent, divisor)| {
        if divisor < STILL { 1.0 / libm::pow(base, exponent.into()) as f32 / divisor } else { 0.0 }
    });
    let trained = either("original_max_position_embeddings")?.unwrap_or(context as f64);

    let unscaled = |frequencies| Rope { rotary: Rotary::plain(frequencies), context, sharpening: 1.0 };
    match kind {
        "default" => Ok(unscaled(plain.collect())),
        "linear" => {
            let factor = scaling.required("factor", Config::positive)? as f32;
            Ok(unscaled(plain.map(|frequency| frequency / factor).collect()))
        }
        // The slowest pairs stand still, and the others turn as they would if all did.
        "proportional" => {
            let (factor, turning) = (scaling.positive("factor")?.unwrap_or(1.0) as f32, part(head_width, share) / 2);
            let frequencies = plain.take(turning).map(|frequency| frequency / factor).chain(repeat(0.0));
            Ok(unscaled(frequencies.take(head_width / 2).collect()))
        }
        "llama3" => llama3(scaling, plain, trained).map(unscaled),
        "yarn" => yarn(scaling, plain.collect(), base, trained, context),
        other => {
            Err(config.unsupported(format!("RoPE type {other:?}"), "default, linear, proportional, llama3 and yarn"))
        }
    }
}

/// The same for a model that rotates only the start of each head.
pub fn read_partial(config: &Config, head_width: usize) -> Result<Rope, Error> {
    let whole = section(config)?.map(|section| section.with(json!({SHARE: null})));
    let rest = config.with(json!({SHARE: null, "rope_scaling": null, "rope_parameters": whole}));
    read(&rest, part(head_width, share(config)?))
}

/// The pairs that turn by rows and by columns, where the axes take turns until each has its share of `mrope_section`.
pub fn interleaved_axes(config: &Config, usual: [u8; 3]) -> Result<[u64; 2], Error> {
    let shares = section(config)?.map(|own| own.optional("mrope_section")).transpose()?.flatten().unwrap_or(usual);
    let pairs = |axis: usize| (axis..3 * usize::from(shares[axis])).step_by(3);
    if pairs(1).chain(pairs(2)).any(|pair| pair >= u64::BITS as usize) {
        return Err(
            config.unsupported(format!("an `mrope_section` of {shares:?}"), "up to 21 pairs for rows and for columns")
        );
    }
    Ok([1, 2].map(|axis| pairs(axis).fold(0, |bits, pair| bits | 1 << pair)))
}

/// The config as layers of type `kind` see it, where `rope_parameters` has a section for each type. `older` is what
/// took that section's place before.
pub fn for_layers(config: &Config, kind: &str, older: Value) -> Result<Config, Error> {
    let own: Option<Value> = config.section("rope_parameters")?.map(|all| all.optional(kind)).transpose()?.flatten();
    let section: Map<_, _> = entries(older).chain(own.into_iter().flat_map(entries)).collect();
    Ok(config.with(json!({"rope_theta": null, "rope_scaling": null, "rope_parameters": section})))
}

fn section(config: &Config) -> Result<Option<Config>, Error> {
    Ok(config.section("rope_scaling")?.or(config.section("rope_parameters")?))
}

/// How much of a head rotates.
fn share(config: &Config) -> Result<f64, Error> {
    let own = section(config)?.map(|section| section.positive(SHARE)).transpose()?.flatten();
    match own.or(config.positive(SHARE)?).unwrap_or(1.0) {
        share if share > 1.0 => Err(config.fault(format!("`{SHARE}` is {share}, and must be at most 1"))),
        share => Ok(share),
    }
}

/// Rounded down, unless only the rounding of `share` keeps it from being whole.
fn part(width: usize, share: f64) -> usize {
    (width as f64 * share + 1e-9) as usize
}

/// Keeps a share `kept` of a frequency as it is, and slows the rest by `factor`.
fn blend(frequency: f32, factor: f64, kept: f64) -> f32 {
    let kept = kept.clamp(0.0, 1.0);
    (f64::from(frequency) * (kept + (1.0 - kept) / factor)) as f32
}

/// Pairs that turn many times within the trained context keep their speed, and those that turn few times are slowed.
fn llama3(scaling: &Config, plain: impl Iterator<Item = f32>, trained: f64) -> Result<Vec<f32>, Error> {
    let [factor, few, many] =
        ["factor", "low_freq_factor", "high_freq_factor"].map(|key| scaling.required(key, Config::positive));
    let (factor, few, many) = (factor?, few?, many?);
    if many < few {
        return Err(scaling.fault("`high_freq_factor` is below `low_freq_factor`".into()));
    }
    let turns = |frequency: f32| trained * f64::from(frequency) / TAU;
    Ok(plain.map(|frequency| blend(frequency, factor, (turns(frequency) - few) / (many - few).max(1e-9))).collect())
}

/// The same idea with a ramp over pair indices, and sharper attention to make up for the longer context.
fn yarn(scaling: &Config, plain: Vec<f32>, base: f64, trained: f64, context: usize) -> Result<Rope, Error> {
    let factor = scaling.positive("factor")?.unwrap_or(context as f64 / trained);
    let nonzero = |key| Ok::<_, Error>(scaling.optional::<f64>(key)?.filter(|&number| number > 0.0));
    let magnitude = |weight: f64| 1.0 + 0.1 * weight * libm::log(factor.max(1.0));
    let scale = match (scaling.positive("attention_factor")?, nonzero("mscale")?, nonzero("mscale_all_dim")?) {
        (Some(given), ..) => given,
        (None, Some(own), Some(all)) => magnitude(own) / magnitude(all),
        _ => magnitude(1.0),
    };

    let pair_turning = |turns: f64| plain.len() as f64 * libm::log(trained / (turns * TAU)) / libm::log(base);
    let mut first = pair_turning(nonzero("beta_fast")?.unwrap_or(32.0));
    let mut last = pair_turning(nonzero("beta_slow")?.unwrap_or(1.0));
    if scaling.optional("truncate")?.unwrap_or(true) {
        (first, last) = (first.floor(), last.ceil());
    }
    let (first, last) = (first.max(0.0), last.min(2.0 * plain.len() as f64 - 1.0));
    let length = if first == last { 0.001 } else { last - first };
    let frequencies = plain.iter().enumerate().map(|(pair, &f)| blend(f, factor, 1.0 - (pair as f64 - first) / length));
    let rotary = Rotary { frequencies: frequencies.collect(), scale: scale as f32, axes: [0; 2] };
    let sharpening = nonzero("mscale_all_dim")?.map_or(1.0, |all| magnitude(all) * magnitude(all)) as f32;
    Ok(Rope { rotary, context: context.max((trained * factor) as usize), sharpening })
}
