//! A model's tensors under the names that transformers gives them, wherever they come from.
//!
//! An architecture takes each tensor by name and expected shape, and none may be left over. So a config and weights
//! from different models never load together.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use lockstep_core::{Bytes, Dtype, Tensor};
use lockstep_gguf::Mapped;

use crate::{Error, Precision, fp8, gguf, random};

pub struct Checkpoint {
    path: PathBuf,
    origin: Origin,
    /// By the names in the files.
    entries: BTreeMap<String, Entry>,
    pub precision: Precision,
}

pub enum Origin {
    Transformers,
    Gguf(gguf::Naming),
    /// Makes whatever is asked for, in place of the entries.
    Random(random::Tensors),
}

pub struct Entry {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub data: Mapped,
}

#[derive(PartialEq)]
pub enum Kind {
    Usable(Dtype),
    /// With a scale for each block of this shape, in another tensor.
    Fp8([usize; 2]),
    /// By name.
    Other(String),
}

impl Checkpoint {
    pub fn new(path: &Path, origin: Origin, entries: BTreeMap<String, Entry>, precision: Precision) -> Self {
        Checkpoint { path: path.into(), origin, entries, precision }
    }

    pub fn random(precision: Precision) -> Self {
        Checkpoint::new(Path::new(""), Origin::Random(random::Tensors::default()), BTreeMap::new(), precision)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(&self.stored_name(name))
    }

    /// Rounded as the precision asks.
    pub fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<Tensor, Error> {
        self.take(name, &[rows, columns], self.precision)
    }

    /// The same for a matrix with a row for each token, which suffers most from few bits.
    pub fn table(&mut self, name: &str, rows: usize, columns: usize) -> Result<Tensor, Error> {
        self.take(name, &[rows, columns], self.precision.at_least_8_bits())
    }

    pub fn vector(&mut self, name: &str, length: usize) -> Result<Tensor, Error> {
        self.take(name, &[length], Precision::default())
    }

    /// Forgets tensor `copy` if it has the same contents as `original`.
    pub fn drop_if_copy(&mut self, copy: &str, original: &str) {
        let [copy, original] = [copy, original].map(|name| self.stored_name(name));
        if let (Some(a), Some(b)) = (self.entries.get(&copy), self.entries.get(&original))
            && (&a.kind, &a.shape, a.data.bytes()) == (&b.kind, &b.shape, b.data.bytes())
            && matches!(a.kind, Kind::Usable(_))
        {
            a.data.release();
            self.entries.remove(&copy);
        }
    }

    /// Checks that every tensor was taken.
    pub fn finish(self) -> Result<(), Error> {
        match self.entries.keys().next() {
            Some(name) => Err(self.mismatch(format!("the config has no place for tensor {name:?}"))),
            None => Ok(()),
        }
    }

    fn stored_name(&self, name: &str) -> String {
        if let Origin::Gguf(naming) = &self.origin { naming.name(name) } else { name.into() }
    }

    fn take(&mut self, asked: &str, shape: &[usize], precision: Precision) -> Result<Tensor, Error> {
        if let Origin::Random(random) = &mut self.origin {
            return Ok(precision.round(if let &[rows, columns] = shape {
                random.matrix(rows, columns)
            } else {
                random.vector(shape[0])
            }));
        }
        let name = self.stored_name(asked);
        let entry = self.entries.remove(&name).ok_or_else(|| self.mismatch(format!("tensor {name:?} is missing")))?;
        let (data, sides) = (Arc::new(entry.data), [shape[0], shape.get(1).copied().unwrap_or(1)]);
        let unsupported = |kind: &str, supported: &str| {
            let what = format!("type {kind} of tensor {name:?}");
            Err(Error::Unsupported { path: self.path.clone(), what, supported: supported.into() })
        };
        let tensor = match entry.kind {
            Kind::Other(kind) => return unsupported(&kind, "BF16, F16, F32 and block-scaled F8_E4M3"),
            _ if entry.shape != shape => {
                return Err(self.mismatch(format!("tensor {name:?} has shape {:?}, not {shape:?}", entry.shape)));
            }
            Kind::Usable(Dtype::Quant(quant)) if shape.len() == 1 => {
                return unsupported(&format!("{quant:?}"), "only BF16, F16 and F32 for a vector");
            }
            Kind::Usable(Dtype::Quant(_)) if self.precision.weights.is_some() => {
                return Err(Error::AlreadyQuantised { path: self.path.clone() });
            }
            Kind::Usable(dtype) => precision.round(Tensor::new(dtype, sides, data)),
            Kind::Fp8(block) => {
                let blocks = [0, 1].map(|side| sides[side].div_ceil(block[side]));
                let scales = self.take(&format!("{name}_scale_inv"), &blocks, Precision::default())?;
                precision.at_most_8_bits().round(fp8::widen(data, sides, block, scales.to_f32()))
            }
        };
        Ok(if let Origin::Gguf(naming) = &self.origin { naming.in_order(&name, tensor) } else { tensor })
    }

    fn mismatch(&self, fault: String) -> Error {
        match self.origin {
            Origin::Gguf(_) => Error::Damaged { path: self.path.clone(), fault },
            _ => Error::Mismatch { folder: self.path.clone(), fault },
        }
    }
}
