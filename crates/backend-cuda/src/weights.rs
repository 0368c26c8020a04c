//! Matrices packed as their kernels read them. kernels/shared/linear.cuh, quantised.cuh and linear_exact.cu have the
//! layouts.

use std::{collections::BTreeSet, thread};

use half::bf16;
use lockstep_core::{
    Dtype, Epilogue, Matrix, Op, Program, RowOrder, Weight,
    arithmetic::CHUNK,
    quant::{BLOCK_TERMS, PackedRow, Quant, pack_quads},
};

use crate::{kernel::TILINGS, layout::STAGE};

/// Outputs in one `mma`, and terms in one.
const SIDE: usize = 16;
/// Outputs in a panel of the exact product.
const PANEL: usize = 32;
/// A matrix under this size is not worth starting threads for.
const THREAD_BYTES: usize = 4 << 20;

pub fn row_order<V>(epilogue: &Epilogue<V>) -> RowOrder {
    if matches!(epilogue, Epilogue::SiluGate) { RowOrder::Paired(SIDE / 2) } else { RowOrder::Stored }
}

/// Outputs after padding to whole blocks of every kernel.
pub fn packed_outputs(rows: usize, order: RowOrder) -> usize {
    order.packed_rows(rows).next_multiple_of(TILINGS[1].outputs)
}

/// Whether an embedding reads its table as a product would have it packed. An f32 table is not, as packing rounds it.
pub fn embeds_packed(program: &Program, table: Weight) -> bool {
    let multiplies = |op| matches!(op, Op::Linear { matrix, epilogue, .. } if matrix == table && row_order(&epilogue) == RowOrder::Stored);
    match program[table].dtype() {
        Dtype::F32 => false,
        Dtype::F16 | Dtype::Bf16 => program.nodes().iter().any(|node| multiplies(node.op)),
        Dtype::Quant(_) => true,
    }
}

/// The outputs that are packed together, and their words.
fn tile_shape(matrix: &Matrix, exact: bool) -> (usize, usize) {
    let (outputs, dtype, terms) = match matrix.dtype() {
        dtype @ Dtype::Quant(_) => (SIDE, dtype, STAGE),
        dtype if exact => (PANEL, dtype, CHUNK),
        _ => (SIDE, Dtype::Bf16, STAGE),
    };
    (outputs, outputs * dtype.bytes(matrix.columns().next_multiple_of(terms)).div_ceil(size_of::<u32>()))
}

/// The size of all matrices on the device.
pub fn total_bytes(program: &Program, exact: bool) -> u64 {
    let packed = |matrix: Weight, order| {
        let (outputs, words) = tile_shape(&program[matrix], exact);
        let tiles = packed_outputs(program[matrix].rows(), order) / outputs;
        Some((matrix, true, (tiles * words * size_of::<u32>()) as u64))
    };
    let sizes = program.nodes().iter().filter_map(|node| match node.op {
        Op::Embed { table } if embeds_packed(program, table) => packed(table, RowOrder::Stored),
        Op::Embed { table } => Some((table, false, program[table].size())),
        Op::Linear { matrix, epilogue, .. } => packed(matrix, row_order(&epilogue)),
        _ => None,
    });
    sizes.collect::<BTreeSet<_>>().iter().map(|(.., size)| size).sum()
}

/// The rows one after another, as stored.
pub fn plain(matrix: &Matrix) -> Vec<u8> {
    (0..matrix.rows()).map(|row| matrix.row(row)).collect::<Vec<_>>().concat()
}

pub fn pack(matrix: &Matrix, order: RowOrder, exact: bool) -> Vec<u32> {
    let (outputs, tile_words) = tile_shape(matrix, exact);
    let tiles = packed_outputs(matrix.rows(), order) / outputs;
    let mut packed = vec![0; tiles * tile_words];
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = tiles.div_ceil((4 * packed.len() / THREAD_BYTES).clamp(1, cores));
    thread::scope(|scope| {
        for (first, part) in (0..).step_by(share).zip(packed.chunks_mut(share * tile_words)) {
            scope.spawn(move || {
                for (tile, words) in (first..).zip(part.chunks_mut(tile_words)) {
                    match matrix.dtype() {
                        Dtype::Quant(quant) => pack_quantised_tile(matrix, order, tile, words, quant),
                        _ if exact => pack_panel(matrix, order, tile, words),
                        _ => pack_tile(matrix, order, tile, words),
                    }
                }
            });
        }
    });
    packed
}

fn pack_quantised_tile(matrix: &Matrix, order: RowOrder, tile: usize, words: &mut [u32], quant: Quant) {
    let (scheme, blocks) = (quant.scheme(), matrix.columns() / BLOCK_TERMS);
    let (codes, scales) = words.split_at_mut(blocks.div_ceil(2) * scheme.bits * 32);
    let mut rows: [PackedRow; SIDE] = Default::default();
    for (output, packed) in rows.iter_mut().enumerate() {
        let Some(row) = order.source(matrix.rows(), tile * SIDE + output) else { continue };
        packed.fill(quant, &matrix.row(row));
        scales.chunks_mut(SIDE).zip(&packed.scales).for_each(|(line, &word)| line[output % 8 * 2 + output / 8] = word);
    }
    let first_words = scheme.low_bits().min(4);
    for (stage, words) in codes.chunks_mut(scheme.bits * 32).enumerate() {
        let (first, later) = words.split_at_mut(first_words * 32);
        for lane in 0..32 {
            // A lane's quads are those of outputs g and g + 8 in turn, through each half of each block.
            let quads = std::array::from_fn(|index| {
                let (row, start) = (&rows[lane / 4 + index % 2 * 8].codes, (2 * stage + index / 4) * scheme.bits);
                scheme.unpack_quad(lane % 4 + index / 2 % 2 * 4, |word| row.get(start + word).copied().unwrap_or(0))
            });
            let own = pack_quads(&scheme, quads);
            for (target, own) in [(&mut *first, &own[..first_words]), (&mut *later, &own[first_words..scheme.bits])] {
                target[lane * own.len()..][..own.len()].copy_from_slice(own);
            }
        }
    }
}

fn pack_panel(matrix: &Matrix, order: RowOrder, panel: usize, words: &mut [u32]) {
    let loads = bytemuck::cast_slice_mut::<_, [u8; 16]>(words);
    for lane in 0..PANEL {
        let Some(row) = order.source(matrix.rows(), panel * PANEL + lane) else { continue };
        for (load, bytes) in loads[lane..].iter_mut().step_by(PANEL).zip(matrix.row(row).chunks(16)) {
            load[..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// A word is two consecutive terms of one output.
fn pack_tile(matrix: &Matrix, order: RowOrder, tile: usize, words: &mut [u32]) {
    let mut terms = vec![0u16; words.len() / SIDE * 2];
    for output in 0..SIDE {
        let Some(row) = order.source(matrix.rows(), tile * SIDE + output) else { continue };
        let row = matrix.row(row);
        if matrix.dtype() == Dtype::F32 {
            let rounded = row.as_chunks().0.iter().map(|&bytes| bf16::from_f32(f32::from_le_bytes(bytes)).to_bits());
            terms.iter_mut().zip(rounded).for_each(|(term, bits)| *term = bits);
        } else {
            bytemuck::cast_slice_mut(&mut terms)[..row.len()].copy_from_slice(&row);
        }
        // Each lane has four words. This output is the upper or the lower one of four neighbouring lanes.
        for (lanes, terms) in words.as_chunks_mut::<128>().0.iter_mut().zip(terms.as_chunks::<SIDE>().0) {
            for (pair, &[low, high]) in terms.as_chunks().0.iter().enumerate() {
                let lane = output % 8 * 4 + pair % 4;
                lanes[lane * 4 + pair / 4 * 2 + output / 8] = u32::from(high) << 16 | u32::from(low);
            }
        }
    }
}
