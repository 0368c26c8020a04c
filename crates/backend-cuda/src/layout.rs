//! Formats and sizes in device memory. kernels/shared has the layouts that they describe.

use std::collections::HashSet;

use lockstep_core::{
    Dtype, Heads, KvFormat, Limits, Op, PAGE_TOKENS, Program,
    arithmetic::SPLITS,
    quant::{BLOCK_TERMS, SPAN_BLOCKS},
    wire::{self, RESULT_WORDS},
};

/// A grid has at most 65,535 blocks along y, which is where rows go.
pub const CEILING: Limits = Limits { step_tokens: 65_535, step_draws: 65_535, context: 1 << 24, pages: 1 << 30 };
/// Terms in one stage of a matrix product.
pub const STAGE: usize = 64;
/// Queries in one block of attention.
pub const BUNDLE: usize = 64;
pub const EXACT_BUNDLE: usize = 16;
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

/// A head's width, padded to whole `mma`.
pub fn pitch(width: usize) -> usize {
    width.next_multiple_of(16)
}

/// Attention takes a span in tiles of this many tokens. A tile is one bundle, so that a long span beside many short
/// ones does not add idle blocks to each of them.
pub fn tile_tokens(program: &Program) -> usize {
    (BUNDLE / program.layers().iter().map(Heads::group).max().unwrap_or(1)).max(1)
}

/// One page of these layers.
pub fn page_bytes(layers: &[Heads], format: KvFormat) -> u64 {
    let numbers = |heads: &Heads| heads.kv * PAGE_TOKENS * (pitch(heads.key_width) + pitch(heads.value_width));
    format.bytes(layers.iter().map(numbers).sum()) as u64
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
    let size = |format: Format, buffer| {
        let shape: lockstep_core::Shape = program[buffer];
        shape.rows.limit(limits) as u64 * format.row_bytes(shape.width)
    };
    let forms = program.nodes().iter().flat_map(|node| match node.op {
        Op::Linear { input, matrix, .. } => {
            vec![(node.output, Format::F32), (input, Format::multiplied(program[matrix].dtype(), exact))]
        }
        _ => vec![(node.output, Format::F32)],
    });
    let buffers: u64 = forms.collect::<HashSet<_>>().into_iter().map(|(buffer, format)| size(format, buffer)).sum();
    let tables: usize = program.rotaries().iter().map(|rotary| rotary.width() * limits.context).sum();
    let slot = wire::most_words(limits) + first_draw_words(limits) + RESULT_WORDS * limits.step_draws;
    let attention = partial_bytes(program, limits) + query_bytes(program, limits, exact);
    buffers + size(Format::F32, program.logits()) + attention + 4 * (tables + SLOTS * slot) as u64
}
