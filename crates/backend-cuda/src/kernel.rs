//! Every variant of every kernel. Shapes are arguments and not constants, so the variants are few and models share them.

use std::fmt::Display;

use lockstep_core::{
    Heads, KvFormat, PAGE_TOKENS, Routing,
    arithmetic::{BLOCK, LOWEST, SEGMENTS, SPLITS, TINY},
    quant::Quant,
    wire::{FED, RESULT_WORDS},
};
use lockstep_kernels as sources;

use crate::layout::{Format, pitch};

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

/// The rows in a bin of a product with experts, and the blocks for each. The short one's on tensor cores is
/// `STREAMING[1]`.
pub const BIN_HEIGHTS: [usize; 2] = [BINNED_PATCHES[0].rows, BINNED_PATCHES[1].rows];
pub const BINNED_PATCHES: [Patches; 2] = [PATCHES[0], PATCHES[2]];
pub const BINNED_TILING: Tiling = Tiling { outputs: PATCHES[2].outputs, rows: PATCHES[2].rows, depth: 3 };

/// The most queries in one block of attention.
pub const BUNDLE: usize = 64;

/// What an attention kernel is compiled for. The widths are padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeadShape {
    keys: usize,
    values: usize,
    format: KvFormat,
    latent: bool,
    bounded: bool,
    causal_only: bool,
}

impl HeadShape {
    pub fn of(heads: &Heads, format: KvFormat) -> Self {
        let (keys, values) = (pitch(heads.key_width), pitch(heads.value_width));
        HeadShape {
            keys,
            values,
            format,
            latent: heads.latent,
            bounded: heads.window.is_some() || heads.skips_first,
            causal_only: true,
        }
    }

    /// The same for any sight, and for scores by distance.
    pub fn sighted(self) -> Self {
        HeadShape { bounded: true, causal_only: false, ..self }
    }

    /// Whether keys and values have one place in shared memory.
    fn is_wide(self) -> bool {
        self.latent || self.keys.max(self.values) > 256
    }

    /// Queries in one block.
    pub fn bundle(self, exact: bool) -> usize {
        match (exact, self.is_wide()) {
            (false, false) => BUNDLE,
            (true, true) => 8,
            _ => 16,
        }
    }

    /// Two blocks of keys and of values at a time, if they fit the 99 KiB that every supported GPU gives a block.
    fn depth(self) -> usize {
        if self.keys + self.values <= 256 { 2 } else { 1 }
    }

    fn definitions(self) -> String {
        let sizes = [("KEY_PITCH", self.keys), ("VALUE_PITCH", self.values), ("KV_BITS", self.format.bits())];
        let switches = [
            ("LATENT", self.latent),
            ("BOUNDED", self.bounded),
            ("CAUSAL_ONLY", self.causal_only),
            ("WIDE", self.is_wide()),
        ];
        define(&sizes) + &define(&switches) + &define(&[("DEPTH", self.depth())])
    }

    fn shared_bytes(self, exact: bool) -> usize {
        let HeadShape { keys, values, .. } = self;
        let (bundle, block) = (self.bundle(exact), if self.is_wide() { keys.max(values) } else { keys + values });
        match (exact, self.is_wide()) {
            (true, _) => 2 * BLOCK * (block + 8) + 4 * bundle * (keys + BLOCK),
            (false, true) => 2 * BLOCK * (block + 8) + bundle * (2 * (keys + 8) + 4 * BLOCK),
            (false, false) => 2 * BLOCK * self.depth() * (block + 16) + bundle * 2 * (keys + 8),
        }
    }
}

/// The flag of a product says whether it has experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Embed,
    EmbedQuantised(Quant),
    Given,
    Select,
    Norm,
    HeadNorm,
    Map,
    LinearDecode(Format, Streaming, bool),
    LinearTiled(Format, Tiling, bool),
    LinearExact(Format, Patches, bool),
    LinearQuantised(Quant, Patches, bool),
    Route,
    /// Into bins of this height.
    Sort(usize),
    Combine,
    /// With this many taps.
    Convolve(usize),
    /// With keys this wide.
    Scan(usize),
    Shrink,
    Expand,
    Trace,
    Rope,
    Attention(HeadShape),
    AttentionExact(HeadShape),
    AttentionMerge,
    Sample,
    ProbeBandwidth,
    ProbeMatrixRate,
}

impl Variant {
    fn source(self) -> (sources::Source, String) {
        let experts = ("MAX_EXPERTS", Routing::MAX_EXPERTS);
        match self {
            Variant::Embed => (sources::EMBED, define(&[("FED", FED as usize), ("RESULT_WORDS", RESULT_WORDS)])),
            Variant::EmbedQuantised(quant) => {
                (sources::EMBED_QUANTISED, Variant::Embed.source().1 + &define(&quant.scheme().constants()))
            }
            Variant::Given => (sources::GIVEN, String::new()),
            Variant::Select => (sources::SELECT, String::new()),
            Variant::Norm => (sources::NORM, String::new()),
            Variant::HeadNorm => (sources::HEAD_NORM, String::new()),
            Variant::Map => (sources::MAP, String::new()),
            Variant::LinearDecode(format, Streaming { tiles, groups }, indexed) => {
                let sizes = [("TILES", tiles), ("GROUPS", groups), ("INDEXED", indexed.into())];
                (sources::LINEAR_DECODE, format.definition() + &define(&sizes))
            }
            Variant::LinearTiled(format, Tiling { outputs, rows, depth }, indexed) => {
                let sizes = [
                    ("WARP_TILES", outputs / 32),
                    ("ROW_WARPS", rows / 32),
                    ("DEPTH", depth),
                    ("INDEXED", indexed.into()),
                ];
                (sources::LINEAR_TILED, format.definition() + &define(&sizes))
            }
            Variant::LinearExact(format, Patches { outputs, rows }, indexed) => {
                let sizes = [("SPLIT", usize::from(outputs == 32)), ("ROWS", rows.min(8)), ("INDEXED", indexed.into())];
                (sources::LINEAR_EXACT, format.definition() + &define(&sizes))
            }
            Variant::LinearQuantised(quant, Patches { outputs, rows }, indexed) => {
                let sizes =
                    [("SPLIT", usize::from(outputs == 32)), ("GROUPS", rows.min(32) / 8), ("INDEXED", indexed.into())];
                (sources::LINEAR_QUANTISED, define(&quant.scheme().constants()) + &define(&sizes))
            }
            Variant::Route => (sources::ROUTE, define(&[experts])),
            Variant::Sort(height) => (sources::SORT, define(&[experts, ("HEIGHT", height)])),
            Variant::Combine => (sources::COMBINE, String::new()),
            Variant::Convolve(taps) => (sources::CONVOLVE, define(&[("TAPS", taps)])),
            Variant::Scan(width) => (sources::SCAN, define(&[("KEY_WIDTH", width)])),
            Variant::Shrink => (sources::SHRINK, String::new()),
            Variant::Expand => (sources::EXPAND, String::new()),
            Variant::Trace => (sources::TRACE, String::new()),
            Variant::Rope => (sources::ROPE, String::new()),
            Variant::Attention(shape) if shape.is_wide() => (sources::ATTENTION_WIDE, shape.definitions()),
            Variant::Attention(shape) => (sources::ATTENTION, shape.definitions()),
            Variant::AttentionExact(shape) => (sources::ATTENTION_EXACT, shape.definitions()),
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

    pub fn entry(self) -> &'static str {
        match self {
            // `norm` is a function of CUDA's own.
            Variant::Norm => "norm_rows",
            Variant::ProbeBandwidth => "probe_bandwidth",
            Variant::ProbeMatrixRate => "probe_matrix_rate",
            _ => self.source().0.name,
        }
    }

    /// A block's threads, and its bytes of dynamic shared memory.
    pub fn block(self) -> (usize, usize) {
        match self {
            Variant::Norm => (512, 0),
            Variant::LinearDecode(..) | Variant::LinearExact(..) | Variant::LinearQuantised(..) => (32 * SEGMENTS, 0),
            Variant::LinearTiled(_, Tiling { outputs, rows, depth }, _) => (2 * rows, depth * (outputs + rows) * 128),
            Variant::Attention(shape) => (32 * BLOCK / PAGE_TOKENS, shape.shared_bytes(false)),
            Variant::AttentionExact(shape) => (32 * BLOCK / PAGE_TOKENS, shape.shared_bytes(true)),
            Variant::Sort(_) => (Routing::MAX_EXPERTS, 0),
            Variant::Sample => (1024, 0),
            _ => (COLUMN_THREADS, 0),
        }
    }
}

fn define(sizes: &[(&str, impl Display)]) -> String {
    sizes.iter().map(|(name, size)| format!("#define {name} {size}\n")).collect()
}
