//! The safetensors weights of a folder in transformers' format, whole or sharded.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::Path,
    sync::Arc,
};

use lockstep_core::{Bytes, Dtype};
use lockstep_gguf::Mapped;
use safetensors::{SafeTensorError, SafeTensors};

use crate::{
    Error, Precision,
    checkpoint::{Checkpoint, Entry, Kind, Origin},
    config::Config,
    fp8,
};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// Where multimodal checkpoints keep their text part, and where a text model has the same tensors.
const TEXT_PARTS: [(&str, &str); 5] = [
    ("model.mtp.", "mtp."),
    ("model.language_model.", "model."),
    ("model.text_model.", "model."),
    ("language_model.", ""),
    ("bert.", ""),
];
/// The modules beside a text model, under `model.` or not: those that see or hear.
const OTHER_PARTS: [&str; 9] = [
    "vision_model",
    "connector",
    "vision_tower",
    "visual",
    "vision_embedder",
    "embed_vision",
    "audio_tower",
    "embed_audio",
    "multi_modal_projector",
];
/// The ends of names that transformers changes as it loads them.
const RENAMED: [(&str, &str); 5] = [
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
    ("block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"),
    ("block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"),
    ("block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"),
];

pub fn checkpoint(folder: &Path, config: &Config, precision: Precision) -> Result<Checkpoint, Error> {
    let (mut all, fp8_block) = (BTreeMap::new(), fp8::block(config)?);
    for file in weight_files(folder)? {
        let path = folder.join(file);
        let file = Mapped::open(&path).map_err(|cause| Error::opening(&path, cause))?;
        let entries = entries(&path, file.bytes(), fp8_block, |range| Arc::new(file.part(range)))?;
        // Older checkpoints store the rotary frequencies, which follow from the config.
        for (name, entry) in entries.into_iter().filter(|(name, _)| !name.ends_with("rotary_emb.inv_freq")) {
            let name = usual_name(&name);
            if all.insert(name.clone(), entry).is_some() {
                return Err(Error::Mismatch {
                    folder: folder.into(),
                    fault: format!("tensor {name:?} is in two shards"),
                });
            }
        }
    }
    Ok(Checkpoint::new(folder, Origin::Transformers, all, precision))
}

/// The tensors in a file's `bytes`, by name. Each has a `part` of those.
pub fn entries(
    path: &Path,
    bytes: &[u8],
    fp8_block: Option<[usize; 2]>,
    part: impl Fn(Range<usize>) -> Arc<dyn Bytes>,
) -> Result<BTreeMap<String, Entry>, Error> {
    let (header, metadata) = SafeTensors::read_metadata(bytes).map_err(|cause| unreadable(path, bytes, &cause))?;
    let entry = |info: &safetensors::tensor::TensorInfo| {
        let kind = match (info.dtype, fp8_block) {
            (safetensors::Dtype::F32, _) => Kind::Usable(Dtype::F32),
            (safetensors::Dtype::F16, _) => Kind::Usable(Dtype::F16),
            (safetensors::Dtype::BF16, _) => Kind::Usable(Dtype::Bf16),
            (safetensors::Dtype::F8_E4M3, Some(block)) => Kind::Fp8(block),
            (safetensors::Dtype::U8, _) => Kind::Bytes,
            (other, _) => Kind::Other(other.to_string()),
        };
        let start = size_of::<u64>() + header;
        let data = part(start + info.data_offsets.0..start + info.data_offsets.1);
        Entry { kind, shape: info.shape.clone(), data }
    };
    Ok(metadata.tensors().into_iter().map(|(name, info)| (name, entry(info))).collect())
}

/// What a text model of today calls a stored tensor. Those [beside it](is_beside_text) are not under `model.`.
pub fn usual_name(stored: &str) -> String {
    let beside = stored.strip_prefix("model.").filter(|rest| is_beside_text(rest)).map(String::from);
    let moved =
        beside.or_else(|| TEXT_PARTS.iter().find_map(|(from, to)| Some(format!("{to}{}", stored.strip_prefix(from)?))));
    RENAMED.iter().fold(moved.unwrap_or(stored.into()), |name, (old, new)| name.replacen(old, new, 1))
}

pub fn is_beside_text(name: &str) -> bool {
    name.split('.').next().is_some_and(|module| OTHER_PARTS.contains(&module))
}

fn weight_files(folder: &Path) -> Result<BTreeSet<String>, Error> {
    if folder.join(WHOLE).exists() {
        return Ok([WHOLE.into()].into());
    }
    let remedy = "Lockstep reads safetensors weights and GGUF files, so download or convert the model in either format";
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
