//! The keys under an architecture's name, checked as they are read so that every fault names its key.

use std::{fmt::Display, sync::Arc};

use lockstep_core::{Dtype, Heads, Tensor};
use lockstep_gguf::Gguf;
use serde_json::{Value, json};

use crate::{Error, blocks::MOST_LAYERS, config::LARGEST_SIZE};

/// What each rotary frequency is divided by, which is how Llama 3's and Gemma 4's scalings are stored.
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

pub struct Keys<'a> {
    pub file: &'a Gguf,
    pub architecture: &'static str,
}

impl Keys<'_> {
    pub fn get<T: lockstep_gguf::Value>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.file.get(&format!("{}.{key}", self.architecture))?)
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.file.tensors.contains_key(name)
    }

    pub fn missing(&self, key: &str) -> Error {
        self.fault(key, "is missing".into())
    }

    fn fault(&self, key: &str, fault: String) -> Error {
        self.file.damaged(format!("key \"{}.{key}\" {fault}", self.architecture)).into()
    }

    /// Refuses a key that is there and has another value.
    pub fn allow_only<T: lockstep_gguf::Value + PartialEq + Display>(&self, key: &str, only: T) -> Result<(), Error> {
        self.get::<T>(key)?.filter(|given| *given != only).map_or(Ok(()), |other| {
            let what = format!("{other} for key \"{}.{key}\"", self.architecture);
            Err(self.file.unsupported(what, format!("only {only} there")).into())
        })
    }

    /// A count or a width.
    pub fn size(&self, key: &str) -> Result<usize, Error> {
        self.size_or(key, None, LARGEST_SIZE)
    }

    /// The same, of at most `most`.
    pub fn size_or(&self, key: &str, default: Option<usize>, most: usize) -> Result<usize, Error> {
        let size = self.get::<u64>(key)?.or(default.map(|size| size as u64)).ok_or_else(|| self.missing(key))?;
        if !(1..=most as u64).contains(&size) {
            return Err(self.fault(key, format!("is {size}, and must be from 1 to {most}")));
        }
        Ok(size as usize)
    }

    /// Writers put a zero for a count that does not apply.
    pub fn count(&self, key: &str) -> Result<Option<u64>, Error> {
        Ok(self.get::<u64>(key)?.filter(|&count| count > 0))
    }

    /// Likewise for any number.
    pub fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        match self.get::<f64>(key)? {
            Some(number) if number < 0.0 || number.is_infinite() => Err(self.fault(key, format!("is {number}"))),
            number => Ok(number.filter(|&number| number > 0.0)),
        }
    }

    /// Not counting those at the end that only predict ahead.
    pub fn layers(&self) -> Result<usize, Error> {
        let (blocks, key) = (self.size_or("block_count", None, MOST_LAYERS)?, "nextn_predict_layers");
        Ok(blocks - self.count(key)?.map_or(Ok(0), |_| self.size_or(key, None, blocks - 1))?)
    }

    /// A list with an entry for each layer, or one value for them all.
    pub fn by_layer<T: lockstep_gguf::Value + Clone>(&self, key: &str) -> Result<Option<Vec<T>>, Error> {
        let layers = self.layers()?;
        if let Ok(one) = self.get::<T>(key) {
            return Ok(one.map(|one| vec![one; layers]));
        }
        match self.get::<Vec<T>>(key)? {
            Some(list) if list.len() < layers => {
                Err(self.fault(key, format!("has {} entries for {layers} layers", list.len())))
            }
            list => Ok(list.map(|list| list[..layers].to_vec())),
        }
    }

    /// transformers' `layer_types`, from a key that flags the layers of this `kind`.
    pub fn layer_types(&self, key: &str, kind: &'static str) -> Result<Option<Vec<&'static str>>, Error> {
        let name = |flagged| if flagged { kind } else { "full_attention" };
        Ok(self.by_layer(key)?.map(|flags| flags.into_iter().map(name).collect()))
    }

    pub fn head_width(&self) -> Result<usize, Error> {
        let even_share = self.size("embedding_length")? / self.size("attention.head_count")?;
        self.size_or("attention.key_length", Some(even_share), Heads::MAX_WIDTH)
    }

    /// transformers' `rope_parameters`, for heads of which `width` dimensions rotate.
    pub fn rope(&self, width: usize) -> Result<Value, Error> {
        if self.positive("rope.scaling.attn_factor")?.is_some() {
            self.allow_only("rope.scaling.attn_factor", 1.0)?;
        }
        let factor = self.positive("rope.scaling.factor")?.or(self.positive("rope.scale_linear")?);
        let kind = self.get::<String>("rope.scaling.type")?.or(factor.map(|_| "linear".into()));
        Ok(json!({
            "rope_type": kind.filter(|kind| kind != "none"),
            "rope_theta": self.positive("rope.freq_base")?,
            "factor": factor.unwrap_or(1.0),
            "original_max_position_embeddings": self.positive("rope.scaling.original_context_length")?,
            "attention_factor": self.positive("rope.scaling.yarn_attn_factor")?,
            "beta_fast": self.positive("rope.scaling.yarn_beta_fast")?,
            "beta_slow": self.positive("rope.scaling.yarn_beta_slow")?,
            "truncate": self.get::<bool>("rope.scaling.yarn_truncate")?,
            "frequency_divisors": self.rope_divisors(width / 2)?,
        }))
    }

    fn rope_divisors(&self, pairs: usize) -> Result<Option<Vec<f32>>, Error> {
        let Some(tensor) = self.file.tensors.get(ROPE_DIVISORS) else { return Ok(None) };
        let damaged = |fault: String| Err(self.file.damaged(format!("tensor {ROPE_DIVISORS:?} {fault}")).into());
        if tensor.dtype != Dtype::F32 || tensor.shape != [pairs] {
            return damaged("is not an F32 for each pair".into());
        }
        let divisors = Tensor::new(Dtype::F32, [pairs, 1], Arc::new(tensor.data.clone())).to_f32();
        match divisors.iter().find(|x| !x.is_normal() || **x < 0.0) {
            Some(bad) => damaged(format!("has {bad}")),
            None => Ok(Some(divisors)),
        }
    }
}
