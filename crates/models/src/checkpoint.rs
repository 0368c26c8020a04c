//! The tensors of a safetensors checkpoint, whole or sharded, or random ones in their place.
//!
//! An architecture takes each tensor by name and expected shape, and none may be left over. So a config and weights
//! from different models never load together.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use lockstep_core::{Bytes, Dtype, Tensor};
use safetensors::{SafeTensorError, SafeTensors};

use crate::{
    Error,
    config::Config,
    mapped::{self, Mapped},
    random,
};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub struct Checkpoint {
    folder: PathBuf,
    entries: BTreeMap<String, Entry>,
    /// Makes whatever is asked for, in place of the entries.
    random: Option<random::Tensors>,
}

struct Entry {
    dtype: safetensors::Dtype,
    shape: Vec<usize>,
    data: Mapped,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let mut checkpoint = Checkpoint { folder: folder.into(), entries: BTreeMap::new(), random: None };
        for file in weight_files(folder)? {
            checkpoint.add_file(&folder.join(file))?;
        }
        // Older checkpoints store the rotary frequencies, which follow from the config.
        checkpoint.entries.retain(|name, _| !name.ends_with("rotary_emb.inv_freq"));
        Ok(checkpoint)
    }

    pub fn random() -> Self {
        Checkpoint { folder: PathBuf::new(), entries: BTreeMap::new(), random: Some(random::Tensors::default()) }
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let file = mapped::map(path).map_err(|cause| Error::opening(path, cause))?;
        let (header, metadata) = SafeTensors::read_metadata(&file).map_err(|cause| unreadable(path, &file, &cause))?;
        for (name, info) in metadata.tensors() {
            let start = size_of::<u64>() + header;
            let data = Mapped { file: file.clone(), range: start + info.data_offsets.0..start + info.data_offsets.1 };
            if self.entries.insert(name.clone(), Entry { dtype: info.dtype, shape: info.shape.clone(), data }).is_some()
            {
                return Err(self.mismatch(format!("tensor {name:?} is in two shards")));
            }
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<Tensor, Error> {
        match &mut self.random {
            Some(random) => Ok(random.matrix(rows, columns)),
            None => self.take(name, &[rows, columns]),
        }
    }

    pub fn vector(&mut self, name: &str, length: usize) -> Result<Tensor, Error> {
        match &mut self.random {
            Some(random) => Ok(random.vector(length)),
            None => self.take(name, &[length]),
        }
    }

    /// Forgets tensor `copy` if it has the same contents as `original`.
    pub fn drop_if_copy(&mut self, copy: &str, original: &str) {
        if let (Some(a), Some(b)) = (self.entries.get(copy), self.entries.get(original))
            && (a.dtype, &a.shape, a.data.bytes()) == (b.dtype, &b.shape, b.data.bytes())
        {
            a.data.release();
            self.entries.remove(copy);
        }
    }

    /// Checks that every tensor was taken.
    pub fn finish(self) -> Result<(), Error> {
        match self.entries.keys().next() {
            Some(name) => Err(self.mismatch(format!("the config has no place for tensor {name:?}"))),
            None => Ok(()),
        }
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        let entry = self.entries.remove(name).ok_or_else(|| self.mismatch(format!("tensor {name:?} is missing")))?;
        let dtype = match entry.dtype {
            safetensors::Dtype::F32 => Dtype::F32,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::BF16 => Dtype::Bf16,
            other => {
                let what = format!("type {other} of tensor {name:?}");
                return Err(Error::Unsupported {
                    path: self.folder.clone(),
                    what,
                    supported: "BF16, F16 and F32".into(),
                });
            }
        };
        if entry.shape != shape {
            return Err(self.mismatch(format!("tensor {name:?} has shape {:?}, not {shape:?}", entry.shape)));
        }
        Ok(Tensor::new(dtype, [shape[0], shape.get(1).copied().unwrap_or(1)], Arc::new(entry.data)))
    }

    fn mismatch(&self, fault: String) -> Error {
        Error::Mismatch { folder: self.folder.clone(), fault }
    }
}

fn weight_files(folder: &Path) -> Result<BTreeSet<String>, Error> {
    if folder.join(WHOLE).exists() {
        return Ok([WHOLE.into()].into());
    }
    let remedy =
        "Lockstep reads safetensors weights, whole or sharded, so download or convert the model in that format";
    let index =
        Config::read_if_present(&folder.join(INDEX))?.ok_or(Error::Missing { path: folder.join(WHOLE), remedy })?;
    let shards: BTreeMap<String, String> = index.required("weight_map", Config::optional)?;
    match shards.values().find(|file| Path::new(file).file_name() != Some(file.as_ref())) {
        Some(file) => Err(index.fault(format!("shard {file:?} is not a file beside the index"))),
        None => Ok(shards.into_values().collect()),
    }
}

fn unreadable(path: &Path, file: &[u8], cause: &SafeTensorError) -> Error {
    use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};
    let fault = match cause {
        _ if file.starts_with(b"version https://git-lfs") => {
            return Error::Missing {
                path: path.into(),
                remedy: "only its Git LFS pointer is there, so run `git lfs pull`",
            };
        }
        HeaderTooSmall | InvalidHeaderLength => format!("it is cut short inside its header, at {} bytes", file.len()),
        MetadataIncompleteBuffer => {
            format!("it is cut short or padded: its header does not add up to its {} bytes", file.len())
        }
        _ => format!("it is not a valid safetensors file ({cause})"),
    };
    Error::Damaged { path: path.into(), fault }
}
