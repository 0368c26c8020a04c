//! The file that `run --receipt` writes and `verify` reads. docs/exact.md describes it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use lockstep::{Image, Request, Token};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tempfile::NamedTempFile;

use crate::{
    flags::{ReplyFlags, SamplingFlags},
    run::Shown,
};

/// Rises when a field goes or changes its meaning.
pub const VERSION: u32 = 1;
const MOST_MIB: u64 = 128;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub version: u32,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    pub quantization: Option<String>,
    pub kv_cache_dtype: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_images: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_image_tokens: Option<usize>,
    /// The context that it was made in, for a model whose prompt takes more of that than it has tokens.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "max_model_len")]
    pub positions: Option<usize>,
    pub fingerprint: String,
    /// Where it was made, for people to read.
    pub device: String,
    pub request: Asked,
    pub text: String,
    pub prompt_tokens: Vec<u32>,
    pub tokens: Vec<u32>,
    pub logit_hashes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    pub prompt: String,
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "to_base64",
        deserialize_with = "from_base64"
    )]
    pub images: Vec<Image>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fps: Option<f64>,
    pub options: ReplyFlags,
    pub sampling: SamplingFlags,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the receipt {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("cannot read the receipt {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("{} is not a receipt: {}", .0.display(), .1)]
    Malformed(PathBuf, String),
    #[error("{} is a receipt of version {}, and this Lockstep reads up to {VERSION}; upgrade it", .0.display(), .1)]
    Newer(PathBuf, u32),
    #[error("{} is there already and is no receipt; give --receipt another name", .0.display())]
    Occupied(PathBuf),
    #[error("the reply ended before its first token, so there is no receipt")]
    NoTokens,
}

impl Asked {
    pub fn request(&self) -> Request {
        let shown = Shown { images: self.images.clone(), fps: self.fps };
        self.options.request(&[shown.before(&self.prompt)], self.sampling.sampling())
    }
}

fn to_base64<S: Serializer>(images: &[Image], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(images.iter().map(|image| STANDARD.encode(image.bytes())))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Image>, D::Error> {
    let image = |text: String| Image::new(STANDARD.decode(text).map_err(de::Error::custom)?).map_err(de::Error::custom);
    Vec::deserialize(deserializer)?.into_iter().map(image).collect()
}

/// The first 8 bytes of the BLAKE3 hash of the logits behind a token, as little-endian f32.
pub fn logit_hash(token: &Token) -> String {
    let bytes: Vec<u8> = token.logits.iter().flatten().flat_map(|logit| logit.to_le_bytes()).collect();
    blake3::hash(&bytes).to_hex()[..16].into()
}

/// Finds a wrong path before the reply is made, and not after. Only a receipt or an empty file may be replaced.
pub fn check_writable(path: &Path) -> Result<(), Error> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file() || found.len() > 0 && Receipt::open(path).is_err()) {
        return Err(Error::Occupied(path.into()));
    }
    draft(path).map(drop).map_err(|cause| Error::Write(path.into(), cause))
}

/// The file that `path` leads to, and a new one beside it to take its place once it is whole.
fn draft(path: &Path) -> io::Result<(PathBuf, NamedTempFile)> {
    if path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = fs::canonicalize(target.parent().unwrap_or(path))?;
    Ok((target, NamedTempFile::new_in(folder)?))
}

impl Receipt {
    pub fn push(&mut self, token: &Token) {
        self.tokens.push(token.id);
        self.logit_hashes.push(logit_hash(token));
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        if self.tokens.is_empty() {
            return Err(Error::NoTokens);
        }
        let write = || {
            let ((target, mut file), json) = (draft(path)?, serde_json::to_string_pretty(self)? + "\n");
            if json.len() as u64 > MOST_MIB << 20 {
                return Err(io::Error::other(format!("it would be over {MOST_MIB} MiB")));
            }
            file.write_all(json.as_bytes())?;
            file.persist(target).map(drop).map_err(io::Error::from)
        };
        write().map_err(|cause| Error::Write(path.into(), cause))
    }

    pub fn open(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = |cause: &dyn ToString| Error::Malformed(path.into(), cause.to_string());
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes));
        if read.map_err(|cause| Error::Read(path.into(), cause))? as u64 > MOST_MIB << 20 {
            return Err(malformed(&format!("it is over {MOST_MIB} MiB")));
        }
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(|cause| malformed(&cause))?;
        if version > VERSION {
            return Err(Error::Newer(path.into(), version));
        }
        let receipt: Receipt = serde_json::from_slice(&bytes).map_err(|cause| malformed(&cause))?;
        if let Some(fault) = receipt.request.options.fault() {
            return Err(malformed(&fault));
        }
        match (receipt.tokens.len(), receipt.logit_hashes.len()) {
            _ if receipt.request.options.raw && !receipt.request.images.is_empty() => {
                Err(malformed(&"it has both raw and images"))
            }
            _ if version == 0 => Err(malformed(&"there is no version 0")),
            (0, _) => Err(malformed(&"it has no tokens")),
            (tokens, hashes) if tokens != hashes => {
                Err(malformed(&format!("it has {tokens} tokens and {hashes} hashes")))
            }
            _ => Ok(receipt),
        }
    }
}
