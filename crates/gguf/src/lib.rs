//! Internal to Lockstep: the GGUF reader. It knows the container, and nothing of what a key or a tensor is for.
//!
//! Opening a file checks every count and offset against its length before anything is allocated for it. Values stay in
//! the mapped file until they are asked for.

mod cursor;
mod header;
mod mapped;
#[cfg(test)]
mod tests;
mod types;
mod value;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use header::Header;
use lockstep_core::Dtype;
pub use mapped::Mapped;
pub use value::Value;

/// Why a file would not open, or lacks what was asked of it.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("cannot read {path}: {cause}; check the file and its permissions")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path} is not a GGUF file; give one that is, or a folder with config.json and safetensors weights")]
    NotGguf { path: PathBuf },
    #[error("{path} is damaged: {fault}; download or copy it again")]
    Damaged { path: PathBuf, fault: String },
    #[error("{path}: {what} is not supported; Lockstep supports {supported}")]
    Unsupported { path: PathBuf, what: String, supported: String },
    #[error("{path} is missing; a model in shards needs all {count} of them in one folder")]
    MissingShard { path: PathBuf, count: u64 },
    #[error("{path} is a shard, and the others are found by its name; rename it to end in {suffix}")]
    RenamedShard { path: PathBuf, suffix: String },
}

/// A tensor that lies within its file.
#[derive(Clone)]
pub struct Tensor {
    /// Its rows are whole units of this.
    pub dtype: Dtype,
    /// Outermost first, which is the reverse of the file's order.
    pub shape: Vec<usize>,
    /// Exactly the size of the shape.
    pub data: Mapped,
}

/// A model in one file or in shards.
pub struct Gguf {
    /// Of the first shard, which has the keys.
    header: Header,
    /// Of all shards, by name.
    pub tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    /// Opens a file. If it is any one of a model's shards, the others are opened too.
    pub fn open(path: &Path) -> Result<Gguf, Error> {
        let mut whole = Gguf::open_one(path)?;
        let count = whole.get("split.count")?.unwrap_or(1);
        if count <= 1 {
            return Ok(whole);
        }
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let own = whole.require::<u64>("split.no")?.saturating_add(1);
        let Some(stem) = name.strip_suffix(&shard_suffix(own, count)) else {
            return Err(Error::RenamedShard { path: path.into(), suffix: shard_suffix(own, count) });
        };
        let shard = |number| {
            let path = path.with_file_name(format!("{stem}{}", shard_suffix(number, count)));
            if path.exists() { Gguf::open_one(&path) } else { Err(Error::MissingShard { path, count }) }
        };
        whole = shard(1)?;
        for number in 2..=count {
            let mut part = shard(number)?;
            if let Some(name) = part.tensors.keys().find(|&name| whole.tensors.contains_key(name)) {
                return Err(part.damaged(format!("tensor {name:?} is in an earlier shard too")));
            }
            whole.tensors.append(&mut part.tensors);
        }
        Ok(whole)
    }

    fn open_one(path: &Path) -> Result<Gguf, Error> {
        let file = Mapped::open(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
        Header::read(path, file).map(|(header, tensors)| Gguf { header, tensors })
    }

    /// The file, or the first shard.
    pub fn path(&self) -> &Path {
        &self.header.path
    }

    /// A key's value, if it has one.
    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>, Error> {
        self.header.get(key)
    }

    /// The same, for a key that must.
    pub fn require<T: Value>(&self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| self.damaged(format!("key {key:?} is missing")))
    }

    /// An error that names the file.
    pub fn damaged(&self, fault: String) -> Error {
        self.header.damaged(fault)
    }

    /// Likewise.
    pub fn unsupported(&self, what: String, supported: impl Into<String>) -> Error {
        self.header.unsupported(what, supported.into())
    }
}

fn shard_suffix(number: u64, count: u64) -> String {
    format!("-{number:05}-of-{count:05}.gguf")
}
