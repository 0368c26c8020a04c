//! Trading accuracy for memory and speed.

use std::{fmt, str::FromStr};

use lockstep_core::KvFormat;
use lockstep_models::{Precision, Rounding};

use crate::Error;

/// What a model's weights are rounded to as they load. It parses from, and prints as, `q8_0` or `q4_0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits a weight, as in GGUF.
    Q8_0,
    /// 4.5 bits a weight, as in GGUF. The embedding table and the output head get Q8_0.
    Q4_0,
}

/// What keys and values are kept in. It parses from, and prints as, `f16`, `q8` or `q4`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvCacheDtype {
    /// 16 bits a number.
    #[default]
    F16,
    /// 8.5 bits a number.
    Q8,
    /// 4.5 bits a number.
    Q4,
}

pub(crate) fn precision(weights: Option<Quantization>, cache: KvCacheDtype) -> Precision {
    let weights = weights.map(|weights| match weights {
        Quantization::Q8_0 => Rounding::EightBits,
        Quantization::Q4_0 => Rounding::FourBits,
    });
    let cache = match cache {
        KvCacheDtype::F16 => KvFormat::F16,
        KvCacheDtype::Q8 => KvFormat::Q8,
        KvCacheDtype::Q4 => KvFormat::Q4,
    };
    Precision { weights, cache }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "q8_0" | "q8" => Ok(Quantization::Q8_0),
            "q4_0" | "q4" => Ok(Quantization::Q4_0),
            _ => Err(Error::settings(format!(
                "{text:?} is not a type to round weights to; use q8_0 or q4_0, or leave it out for a model that is quantised already"
            ))),
        }
    }
}

impl FromStr for KvCacheDtype {
    type Err = Error;

    /// `auto` is vLLM's name for the default, and `q8_0` and `q4_0` are llama.cpp's for the others.
    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_ascii_lowercase().as_str() {
            "f16" | "auto" => Ok(KvCacheDtype::F16),
            "q8" | "q8_0" => Ok(KvCacheDtype::Q8),
            "q4" | "q4_0" => Ok(KvCacheDtype::Q4),
            _ => Err(Error::settings(format!("{text:?} is not a type for the KV cache; use f16, q8 or q4"))),
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for KvCacheDtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
