//! Decides from the disk alone whether a snapshot can be run. A missing file counts as absent from the
//! repository only on evidence, since otherwise it may be one that an interrupted download never reached.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::cache::{RepoCache, Sizes, file_len};
use crate::files::{
    self, CONFIG, GENERATION_CONFIG, INDEX, MODULES, POOLING_FOLDER, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
};
use crate::gguf::Models;
use crate::names::RepoId;

/// The safetensors format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(crate) fn snapshot(cache: &RepoCache, id: &RepoId) -> Option<PathBuf> {
    let commit = cache.commit(id)?;
    let folder = cache.snapshot(&commit);
    if let Some(quant) = id.quant() {
        return Some(folder.join(&Models::in_folder(&folder).find(quant)?[0]));
    }
    let present = |name: &str| file_len(&folder.join(name)).is_some_and(|len| len > 0);
    let settled = |name: &str| present(name) || cache.is_marked_absent(&commit, name);
    let complete = match cache.sizes(&commit) {
        Some(sizes) => matches_listing(&folder, &sizes),
        None => looks_complete(&folder, present, settled),
    };
    // A saved listing may be of the top level alone.
    let pools = || json(&folder, MODULES).as_array().into_iter().flatten().any(|step| step["path"] == POOLING_FOLDER);
    (complete && (settled(files::POOLING) || !pools())).then_some(folder)
}

pub(crate) fn adapter(cache: &RepoCache, id: &RepoId) -> Option<PathBuf> {
    let (folder, [config, weights]) = (cache.snapshot(&cache.commit(id)?), files::ADAPTER);
    (folder.join(config).is_file() && is_whole(&folder.join(weights))).then_some(folder)
}

fn matches_listing(folder: &Path, sizes: &Sizes) -> bool {
    let whole = |name: &str| sizes.get(name).is_some_and(|&size| file_len(&folder.join(name)) == Some(size));
    whole(CONFIG)
        && files::small(sizes).all(whole)
        && weights(folder, sizes.contains_key(WEIGHTS)).is_some_and(|names| names.iter().all(|name| whole(name)))
}

/// transformers fetches file by file and saves no listing, but marks the files that the hub says are absent.
fn looks_complete(folder: &Path, present: impl Fn(&str) -> bool, settled: impl Fn(&str) -> bool) -> bool {
    // It never asks for a file that only another kind of model has, so the config says which to expect.
    let config = json(folder, CONFIG);
    let has_inline_template = || !json(folder, TOKENIZER_CONFIG)["chat_template"].is_null();
    let has_inline_preprocessor = || !json(folder, files::PROCESSOR)["image_processor"].is_null();
    present(CONFIG)
        && [GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG].into_iter().all(&settled)
        && (config["vision_config"].is_null() || settled(files::PREPROCESSOR) || has_inline_preprocessor())
        && (config["model_type"] != "bert" || settled(MODULES))
        && (!present(MODULES) || settled(files::SENTENCE_CONFIG))
        && (config["model_type"] != "m2m_100" || present(TOKENIZER) || files::SENTENCE_PIECE.into_iter().all(&settled))
        && (settled(files::TEMPLATE) || present(files::TEMPLATE_JSON) || has_inline_template())
        && weights(folder, present(WEIGHTS)).is_some_and(|names| names.iter().all(|name| is_whole(&folder.join(name))))
}

fn weights(folder: &Path, single: bool) -> Option<BTreeSet<String>> {
    if single { Some([WEIGHTS.into()].into()) } else { files::shards(&fs::read(folder.join(INDEX)).ok()?).ok() }
}

/// Null if the file is missing or broken.
fn json(folder: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.join(name)).unwrap_or_default()).unwrap_or_default()
}

fn is_whole(path: &Path) -> bool {
    File::open(path).ok().and_then(declared_len).is_some_and(|len| file_len(path) == Some(len))
}

/// The length that a safetensors file's header gives it.
pub(crate) fn declared_len(mut file: impl Read) -> Option<u64> {
    #[derive(Deserialize)]
    struct Tensor {
        data_offsets: Option<[u64; 2]>,
    }
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix).ok()?;
    let header_len = Some(u64::from_le_bytes(prefix)).filter(|&len| len <= MAX_HEADER_BYTES)?;
    let mut header = Vec::new();
    file.take(header_len).read_to_end(&mut header).ok()?;
    let tensors: BTreeMap<String, Option<Tensor>> = serde_json::from_slice(&header).ok()?;
    let data_len = tensors.into_values().filter_map(|tensor| Some(tensor?.data_offsets?[1])).max().unwrap_or(0);
    data_len.checked_add(8 + header_len)
}
