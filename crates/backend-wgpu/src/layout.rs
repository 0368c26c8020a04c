//! The sizes of buffers, and the limits that follow from fitting each in one binding.

use lockstep_core::{
    Heads, KvFormat, Limits, PAGE_TOKENS, Pools, Program, Rows, StateKind,
    arithmetic::{CHUNK, SPLITS},
};

/// The most buffers that one layer's pages are spread over. WebGPU allows a kernel eight in all.
pub const BANKS: usize = 4;
/// Keeps the table of slice offsets small.
const MOST_STEP_TOKENS: usize = 1 << 14;

/// Rows are padded to whole chunks.
pub fn stride(width: usize) -> usize {
    width.next_multiple_of(CHUNK)
}

pub fn row_bytes(width: usize) -> u64 {
    (stride(width) * size_of::<f32>()) as u64
}

/// What attention leaves for one token, before its splits are merged.
pub fn partial_bytes(heads: &Heads) -> u64 {
    (heads.queries * SPLITS * (2 + stride(heads.value_width)) * size_of::<f32>()) as u64
}

/// One page of one layer.
fn page_bytes(heads: &Heads, format: KvFormat) -> u64 {
    let record = |width| format.bytes(stride(width)).next_multiple_of(size_of::<u32>());
    (heads.kv * PAGE_TOKENS * (record(heads.key_width) + record(heads.stored_value_width()))) as u64
}

/// The pool of each attention layer, then of each recurrent one and then of any trace, and its share of a page there.
pub fn shares(program: &Program) -> impl Iterator<Item = (StateKind, u64)> {
    let states = program.states().iter().map(|numbers| (StateKind::Recurrent, (numbers * size_of::<f32>()) as u64));
    let trace = Some((StateKind::Full, program.trace_bytes())).filter(|&(_, bytes)| bytes > 0);
    program
        .layers()
        .iter()
        .map(|heads| (heads.kind(), page_bytes(heads, program.kv_format())))
        .chain(states)
        .chain(trace)
}

/// One page of all layers.
pub fn whole_page_bytes(program: &Program) -> Pools<u64> {
    program.page_bytes(|heads| page_bytes(heads, program.kv_format()))
}

pub fn ceiling(program: &Program, binding_bytes: u64) -> Limits {
    let fitting = |largest: Option<u64>| (binding_bytes / largest.unwrap_or(1).max(1)) as usize;
    let widest =
        |rows| program.buffers().iter().filter(|shape| shape.rows == rows).map(|shape| row_bytes(shape.width)).max();
    let partials = program.layers().iter().map(partial_bytes).max();
    // Given rows share the step's buffer with its page tables.
    let given = 2 * row_bytes(program.given_width());
    Limits {
        step_tokens: fitting(widest(Rows::Tokens).max(partials).max(Some(given))).min(MOST_STEP_TOKENS),
        step_draws: fitting(widest(Rows::Draws)).min(MOST_STEP_TOKENS),
        context: fitting(program.rotaries().iter().map(|rotary| (rotary.width() * size_of::<f32>()) as u64).max()),
        pages: Pools::from_fn(|pool| {
            let largest = shares(program).filter(|&(kind, _)| kind == pool).map(|(_, bytes)| bytes).max();
            fitting(largest).saturating_mul(BANKS)
        }),
    }
}
