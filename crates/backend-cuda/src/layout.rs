//! Formats and sizes in device memory. kernels/shared has the layouts that they describe.

use std::collections::HashSet;

use lockstep_core::{
    Binning, Dtype, Heads, KvFormat, Limits, Op, PAGE_TOKENS, Pools, Program, Shape, StateKind,
    arithmetic::SPLITS,
    quant::{BLOCK_TERMS, SPAN_BLOCKS},
    wire::{self, RESULT_WORDS},
};

use crate::{
    kernel::{BIN_HEIGHTS, BUNDLE, HeadShape},
    launch::bin_kind,
    product::Product,
};

/// A grid has at most 65,535 blocks along y, which is where rows go.
pub const CEILING: Limits =
    Limits { step_tokens: 65_535, step_draws: 65_535, context: 1 << 24, pages: Pools([1 << 30; 3]) };
/// Terms in one stage of a matrix product.
pub const STAGE: usize = 64;
/// Steps that can be in flight at once.
pub const SLOTS: usize = 2;
/// Adjustments that each draw has room for until a step needs more.
const FIRST_ADJUSTMENTS: usize = 64;

/// The kernels' `Format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F32,
    F16,
    Bf16,
    /// The quantised input of a product with quantised weights.
    Operands,
    /// The input of an exact product with weights in floats: f32, with 12 significant bits.
    Rounded,
}

impl Format {
    pub fn stored(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::Bf16 => Format::Bf16,
            Dtype::Quant(_) => Format::Operands,
        }
    }

    /// What a product with such weights reads. On tensor cores f32 becomes bf16, which has its range.
    pub fn multiplied(dtype: Dtype, exact: bool) -> Self {
        match dtype {
            Dtype::Quant(_) => Format::Operands,
            _ if exact => Format::Rounded,
            Dtype::F16 => Format::F16,
            Dtype::F32 | Dtype::Bf16 => Format::Bf16,
        }
    }

    pub fn definition(self) -> String {
        format!("#define FORMAT {}\n", format!("{self:?}").to_uppercase())
    }

    /// Numbers from one row to the next: whole sectors of f32, or whole stages or spans of a product's input.
    pub fn stride(self, width: usize) -> usize {
        width.next_multiple_of(match self {
            Format::F32 | Format::Rounded => 8,
            Format::F16 | Format::Bf16 => STAGE,
            Format::Operands => SPAN_BLOCKS * BLOCK_TERMS,
        })
    }

    pub fn row_bytes(self, width: usize) -> u64 {
        let numbers = self.stride(width) as u64;
        match self {
            Format::F32 | Format::Rounded => 4 * numbers,
            Format::F16 | Format::Bf16 => 2 * numbers,
            Format::Operands => numbers + 4 * numbers / BLOCK_TERMS as u64,
        }
    }
}

/// How a value lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub format: Format,
    /// A row is cut into this many, and each is padded by itself.
    pub parts: usize,
}

impl Form {
    pub const PLAIN: Form = Form { format: Format::F32, parts: 1 };

    /// Slots in f32 need no padding, so a plain row serves.
    pub fn new(format: Format, parts: usize) -> Self {
        if format == Format::F32 { Form::PLAIN } else { Form { format, parts } }
    }

    pub fn bytes(self, shape: Shape, limits: &Limits) -> u64 {
        (shape.rows.limit(limits) * self.parts) as u64 * self.format.row_bytes(shape.width / self.parts)
    }
}

/// What sort.cu fills: the most bins of any product with routes, and then the most entries.
#[derive(Clone, Copy, Default)]
pub struct BinSpace {
    pub bins: usize,
    entries: usize,
}

impl BinSpace {
    pub fn of(program: &Program, limits: &Limits) -> Self {
        let routed = program.nodes().iter().filter(|node| matches!(node.op, Op::IndexedLinear { routes: Some(_), .. }));
        routed.fold(BinSpace::default(), |BinSpace { bins, entries }, node| {
            // A graph's grids are for a bucket, which may be larger than any step.
            let (binning, rows) = (Binning::of(&node.op), program[node.output].rows.limit(limits));
            let own = binning.most_bins(4 * rows, |busy| BIN_HEIGHTS[bin_kind(busy)]);
            BinSpace { bins: bins.max(own), entries: entries.max(rows * binning.slots) }
        })
    }

    pub fn entries_start(&self) -> u64 {
        (3 * self.bins * size_of::<u32>()) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.entries_start() + (self.entries * size_of::<u32>()) as u64
    }
}

/// A head's width, padded to whole `mma`.
pub fn pitch(width: usize) -> usize {
    width.next_multiple_of(16)
}

/// Attention takes a span in tiles of this many tokens. A tile is one bundle, so that a long span beside many short
/// ones does not add idle blocks to each of them.
pub fn tile_tokens(program: &Program) -> usize {
    (BUNDLE / program.layers().iter().map(Heads::group).max().unwrap_or(1)).max(1)
}

/// The most tokens of a tile that every layer takes in as few blocks as it does one token.
pub fn bundle_tokens(program: &Program, exact: bool) -> usize {
    let tokens = |heads: &Heads| HeadShape::of(heads, program.kv_format()).bundle(exact) / heads.group();
    program.layers().iter().map(tokens).fold(tile_tokens(program), usize::min).max(1)
}

/// One attention layer's share of a page.
pub fn layer_bytes(heads: &Heads, format: KvFormat) -> u64 {
    format.bytes(heads.kv * PAGE_TOKENS * (pitch(heads.key_width) + pitch(heads.stored_value_width()))) as u64
}

pub fn page_bytes(program: &Program) -> Pools<u64> {
    program.page_bytes(|heads| layer_bytes(heads, program.kv_format()))
}

/// The pools follow each other in one allocation.
pub fn pool_start(pages: &Pools<usize>, page_bytes: &Pools<u64>, kind: StateKind) -> u64 {
    Pools::from_fn(|other| if (other as usize) < kind as usize { pages[other] } else { 0 }).bytes(page_bytes)
}

/// The room that a slot's draws start with.
pub fn first_draw_words(limits: &Limits) -> usize {
    wire::draw_words(limits.step_draws, FIRST_ADJUSTMENTS * limits.step_draws)
}

/// What attention leaves before its splits are merged, in the widest layer.
pub fn partial_bytes(program: &Program, limits: &Limits) -> u64 {
    let widest = program.layers().iter().map(|heads| heads.queries * SPLITS * (pitch(heads.value_width) + 8)).max();
    (4 * limits.step_tokens * widest.unwrap_or(0)) as u64
}

/// Rotated queries in the widest layer, in f16 unless they must be exact.
pub fn query_bytes(program: &Program, limits: &Limits, exact: bool) -> u64 {
    let widest = program.layers().iter().map(|heads| heads.queries * pitch(heads.key_width)).max();
    (if exact { 4 } else { 2 } * limits.step_tokens * widest.unwrap_or(0)) as u64
}

/// At least what loading allocates besides weights and pages. Any buffer may have both an f32 and a narrow form.
pub fn scratch_bytes(program: &Program, limits: &Limits, exact: bool) -> u64 {
    let size = |(buffer, form): (_, Form)| form.bytes(program[buffer], limits);
    let plain = program.nodes().iter().map(|node| (node.output, Form::PLAIN));
    let forms = plain.chain(Product::all(program, exact).map(|product| (product.input, product.form)));
    let buffers =
        forms.collect::<HashSet<_>>().into_iter().map(size).sum::<u64>() + BinSpace::of(program, limits).bytes();
    let tables: usize = program.rotaries().iter().map(|rotary| rotary.width() * limits.context).sum();
    let slot =
        wire::most_words(limits, program.given_width()) + first_draw_words(limits) + RESULT_WORDS * limits.step_draws;
    let attention = partial_bytes(program, limits) + query_bytes(program, limits, exact);
    buffers + size((program.logits(), Form::PLAIN)) + attention + 4 * (tables + SLOTS * slot) as u64
}
