//! Every variant of every kernel, compiled at first use and kept on disk.
//!
//! Shapes are arguments and not constants, so the variants are few and models share them. A cached file is named by a
//! hash of all that went into it, and begins with a hash of its contents. One that is damaged, or that cannot be
//! written, only costs a compilation.

use std::{
    collections::HashMap,
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use lockstep_core::{
    DeviceError, KvFormat, PAGE_TOKENS,
    arithmetic::{BLOCK, LOWEST, SEGMENTS, SPLITS, TINY},
    quant::Quant,
    wire::{FED, RESULT_WORDS},
};
use lockstep_kernels as sources;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use crate::{
    driver::{Context, Function, Module},
    layout::{EXACT_BUNDLE, Format},
    nvrtc::{Nvrtc, OPTIONS},
};

/// Threads in a block of the kernels that give each column a thread.
pub const COLUMN_THREADS: usize = 256;

/// A block of linear_decode.cu: tiles of 16 outputs, and groups of 8 rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Streaming {
    pub tiles: usize,
    pub groups: usize,
}

/// By rising rows.
pub const STREAMING: [Streaming; 4] = [
    Streaming { tiles: 1, groups: 1 },
    Streaming { tiles: 2, groups: 1 },
    Streaming { tiles: 2, groups: 2 },
    Streaming { tiles: 2, groups: 4 },
];

/// A block of linear_tiled.cu.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub outputs: usize,
    pub rows: usize,
    /// Stages in its ring. No ring is over 99 KiB, the most that every supported GPU gives a block.
    depth: usize,
}

/// The small one makes enough blocks out of few rows, and the large one reads shared memory least.
pub const TILINGS: [Tiling; 2] =
    [Tiling { outputs: 32, rows: 64, depth: 6 }, Tiling { outputs: 128, rows: 128, depth: 3 }];

/// A block of linear_quantised.cu or linear_exact.cu.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patches {
    pub outputs: usize,
    pub rows: usize,
}

/// In the first two a block's warps split the depth, and in the last its outputs and rows.
pub const PATCHES: [Patches; 3] =
    [Patches { outputs: 32, rows: 8 }, Patches { outputs: 32, rows: 32 }, Patches { outputs: 128, rows: 64 }];
pub const EXACT_PATCHES: [Patches; 3] = [Patches { outputs: 32, rows: 1 }, PATCHES[0], PATCHES[2]];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Embed,
    EmbedQuantised(Quant),
    Select,
    Norm,
    Map,
    LinearDecode(Format, Streaming),
    LinearTiled(Format, Tiling),
    LinearExact(Format, Patches),
    LinearQuantised(Quant, Patches),
    Rope,
    /// For keys and values padded to these widths.
    Attention(usize, usize, KvFormat),
    AttentionExact(usize, usize, KvFormat),
    AttentionMerge,
    Sample,
    ProbeBandwidth,
    ProbeMatrixRate,
}

impl Variant {
    fn source(self) -> (sources::Source, String) {
        match self {
            Variant::Embed => (sources::EMBED, define(&[("FED", FED as usize), ("RESULT_WORDS", RESULT_WORDS)])),
            Variant::EmbedQuantised(quant) => {
                (sources::EMBED_QUANTISED, Variant::Embed.source().1 + &define(&quant.scheme().constants()))
            }
            Variant::Select => (sources::SELECT, String::new()),
            Variant::Norm => (sources::NORM, String::new()),
            Variant::Map => (sources::MAP, String::new()),
            Variant::LinearDecode(format, Streaming { tiles, groups }) => {
                (sources::LINEAR_DECODE, format.definition() + &define(&[("TILES", tiles), ("GROUPS", groups)]))
            }
            Variant::LinearTiled(format, Tiling { outputs, rows, depth }) => {
                let sizes = [("WARP_TILES", outputs / 32), ("ROW_WARPS", rows / 32), ("DEPTH", depth)];
                (sources::LINEAR_TILED, format.definition() + &define(&sizes))
            }
            Variant::LinearExact(format, Patches { outputs, rows }) => {
                let sizes = [("SPLIT", usize::from(outputs == 32)), ("ROWS", rows.min(8))];
                (sources::LINEAR_EXACT, format.definition() + &define(&sizes))
            }
            Variant::LinearQuantised(quant, Patches { outputs, rows }) => {
                let sizes = [("SPLIT", usize::from(outputs == 32)), ("GROUPS", rows.min(32) / 8)];
                (sources::LINEAR_QUANTISED, define(&quant.scheme().constants()) + &define(&sizes))
            }
            Variant::Rope => (sources::ROPE, String::new()),
            Variant::Attention(keys, values, format) => {
                let depth = define(&[("DEPTH", attention_depth(keys, values))]);
                (sources::ATTENTION, Variant::AttentionExact(keys, values, format).source().1 + &depth)
            }
            Variant::AttentionExact(keys, values, format) => (
                sources::ATTENTION_EXACT,
                define(&[("KEY_PITCH", keys), ("VALUE_PITCH", values), ("KV_BITS", format.bits())]),
            ),
            Variant::AttentionMerge => (sources::ATTENTION_MERGE, String::new()),
            Variant::Sample => (sources::SAMPLE, define(&[("RESULT_WORDS", RESULT_WORDS)])),
            Variant::ProbeBandwidth | Variant::ProbeMatrixRate => (sources::PROBE, String::new()),
        }
    }

    /// What NVRTC compiles.
    pub fn text(self, exact: bool) -> String {
        let (source, own) = self.source();
        let common =
            define(&[("SEGMENTS", SEGMENTS), ("BLOCK", BLOCK), ("SPLITS", SPLITS), ("PAGE_TOKENS", PAGE_TOKENS)]);
        let parts: String = source.parts.iter().map(|(name, text)| format!("#line 1 \"{name}\"\n{text}")).collect();
        format!("{common}#define TINY {TINY:e}f\n#define LOWEST {LOWEST:e}f\n#define EXACT {exact}\n{own}{parts}")
    }

    fn entry(self) -> &'static str {
        match self {
            // `norm` is a function of CUDA's own.
            Variant::Norm => "norm_rows",
            Variant::ProbeBandwidth => "probe_bandwidth",
            Variant::ProbeMatrixRate => "probe_matrix_rate",
            _ => self.source().0.name,
        }
    }

    /// A block's threads, and its bytes of dynamic shared memory.
    fn block(self) -> (usize, usize) {
        match self {
            Variant::Norm => (512, 0),
            Variant::LinearDecode(..) | Variant::LinearExact(..) | Variant::LinearQuantised(..) => (32 * SEGMENTS, 0),
            Variant::LinearTiled(_, Tiling { outputs, rows, depth }) => (2 * rows, depth * (outputs + rows) * 128),
            Variant::Attention(keys, values, _) => (
                32 * BLOCK / PAGE_TOKENS,
                2 * BLOCK * (keys + 8 + attention_depth(keys, values) * (keys + values + 16)),
            ),
            Variant::AttentionExact(keys, values, _) => {
                (32 * BLOCK / PAGE_TOKENS, 2 * BLOCK * (keys + values + 16) + 4 * EXACT_BUNDLE * (keys + BLOCK))
            }
            Variant::Sample => (1024, 0),
            _ => (COLUMN_THREADS, 0),
        }
    }
}

/// Two blocks of keys and of values at a time, if they fit the 99 KiB that every supported GPU gives a block.
fn attention_depth(keys: usize, values: usize) -> usize {
    if keys + values <= 256 { 2 } else { 1 }
}

fn define(sizes: &[(&str, usize)]) -> String {
    sizes.iter().map(|(name, size)| format!("#define {name} {size}\n")).collect()
}

/// The last part of the path is the version of the files' format.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = env::var_os(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" }).map(PathBuf::from);
    let base = chosen.filter(|base| base.is_absolute()).or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(base.join("lockstep").join("kernels").join("1"))
}

pub struct Kernels {
    pub exact: bool,
    context: Context,
    nvrtc: Nvrtc,
    architecture: u32,
    folder: Option<PathBuf>,
    loaded: HashMap<Variant, Function>,
}

impl Kernels {
    pub fn new(context: &Context, nvrtc: Nvrtc, architecture: u32, folder: Option<PathBuf>, exact: bool) -> Self {
        Kernels { exact, context: context.clone(), nvrtc, architecture, folder, loaded: HashMap::new() }
    }

    pub fn get(&mut self, variant: Variant) -> Result<Function, DeviceError> {
        if let Some(function) = self.loaded.get(&variant) {
            return Ok(function.clone());
        }
        // SAFETY: the image came from NVRTC, just now or through a file whose hash matches.
        let module = unsafe { Module::load(&self.context, &self.cubin(&variant.text(self.exact))?) }?;
        let (threads, shared_bytes) = variant.block();
        let function = module.function(variant.entry(), threads as u32, shared_bytes as u32)?;
        Ok(self.loaded.entry(variant).or_insert(function).clone())
    }

    fn cubin(&self, text: &str) -> Result<Vec<u8>, DeviceError> {
        let key = digest(&SHA256, format!("{} sm_{} {OPTIONS:?}\n{text}", self.nvrtc, self.architecture).as_bytes());
        let name: String = key.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if let Some(cubin) = self.folder.as_ref().and_then(|folder| read_cached(&folder.join(&name))) {
            return Ok(cubin);
        }
        let (cubin, _log) = self.nvrtc.compile(text, self.architecture)?;
        if let Some(folder) = &self.folder {
            write_cached(folder, &name, &cubin).ok();
        }
        Ok(cubin)
    }
}

fn read_cached(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (hash, cubin) = file.split_at_checked(SHA256_OUTPUT_LEN)?;
    (digest(&SHA256, cubin).as_ref() == hash).then(|| cubin.to_vec())
}

fn write_cached(folder: &Path, name: &str, cubin: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[digest(&SHA256, cubin).as_ref(), cubin].concat())?;
    file.persist(folder.join(name)).map(drop).map_err(|failure| failure.error)
}
