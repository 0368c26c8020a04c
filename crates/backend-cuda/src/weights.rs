//! Matrices packed as their kernels read them. kernels/shared/linear.cuh, quantised.cuh and linear_exact.cu have the
//! layouts.

use std::{collections::HashSet, thread};

use half::bf16;
use lockstep_core::{
    Dtype, Matrix, Op, Program, RowOrder, Weight,
    arithmetic::CHUNK,
    quant::{BLOCK_TERMS, PackedRow, Quant, pack_quads},
};

use crate::{kernel::TILINGS, layout::STAGE, product::Product};

/// Outputs in one `mma`, and terms in one.
pub const SIDE: usize = 16;
/// Gates in a tile, before the values that they gate.
pub const GATE_RUN: usize = SIDE / 2;
/// Outputs are padded to whole blocks of every kernel.
pub const OUTPUT_UNIT: usize = TILINGS[1].outputs;
/// Outputs in a panel of the exact product.
const PANEL: usize = 32;
/// A matrix under this size is not worth starting threads for.
const THREAD_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Packing {
    pub order: RowOrder,
    /// Each of this many stacked matrices is arranged and padded by itself.
    pub experts: usize,
    /// Whether it is for linear_exact.cu.
    pub in_panels: bool,
}

/// One expert's outputs, with their padding.
pub fn packed_outputs(matrix: &Matrix, packing: Packing) -> usize {
    packing.order.packed_rows(matrix.rows() / packing.experts).next_multiple_of(OUTPUT_UNIT)
}

/// How an embedding's table is packed, if it is read as a product would have it. An f32 table is not, as packing
/// rounds it.
pub fn embedding_packing(program: &Program, table: Weight, exact: bool) -> Option<Packing> {
    let plain = Packing { order: RowOrder::Stored, experts: 1, in_panels: false };
    match program[table].dtype() {
        Dtype::F32 => None,
        Dtype::F16 | Dtype::Bf16 => Some(Packing { in_panels: exact, ..plain }).filter(|&packing| {
            Product::all(program, exact).any(|product| product.matrix == table && product.packing == packing)
        }),
        Dtype::Quant(_) => Some(plain),
    }
}

/// The outputs that are packed together, and their words.
fn tile_shape(matrix: &Matrix, packing: Packing) -> (usize, usize) {
    let (outputs, dtype, terms) = match matrix.dtype() {
        dtype @ Dtype::Quant(_) => (SIDE, dtype, STAGE),
        dtype if packing.in_panels => (PANEL, dtype, CHUNK),
        _ => (SIDE, Dtype::Bf16, STAGE),
    };
    (outputs, outputs * dtype.bytes(matrix.columns().next_multiple_of(terms)).div_ceil(size_of::<u32>()))
}

/// The size of all matrices on the device, with the slots for adapters.
pub fn total_bytes(program: &Program, exact: bool) -> u64 {
    let tables = program.nodes().iter().filter_map(|node| match node.op {
        Op::Embed { table, .. } => Some((table, embedding_packing(program, table, exact))),
        _ => None,
    });
    let all = tables.chain(Product::all(program, exact).map(|product| (product.matrix, Some(product.packing))));
    let size = |(weight, packing): (Weight, Option<Packing>)| {
        packing.map_or(program[weight].size(), |packing| {
            let (outputs, words) = tile_shape(&program[weight], packing);
            (packing.experts * packed_outputs(&program[weight], packing) / outputs * words * size_of::<u32>()) as u64
        })
    };
    all.collect::<HashSet<_>>().into_iter().map(size).sum::<u64>() + program.adapter_bytes()
}

/// The rows one after another, as stored.
pub fn plain(matrix: &Matrix) -> Vec<u8> {
    (0..matrix.rows()).map(|row| matrix.row(row)).collect::<Vec<_>>().concat()
}

pub fn pack(matrix: &Matrix, packing: Packing) -> Vec<u32> {
    let (outputs, tile_words) = tile_shape(matrix, packing);
    let (each, experts, order) =
        (packed_outputs(matrix, packing) / outputs, &matrix.split(packing.experts), packing.order);
    let tiles = experts.len() * each;
    let mut packed = vec![0; tiles * tile_words];
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = tiles.div_ceil((4 * packed.len() / THREAD_BYTES).clamp(1, cores));
    thread::scope(|scope| {
        for (first, part) in (0..).step_by(share).zip(packed.chunks_mut(share * tile_words)) {
            scope.spawn(move || {
                for (tile, words) in (first..).zip(part.chunks_mut(tile_words)) {
                    let (matrix, tile) = (&experts[tile / each], tile % each);
                    match matrix.dtype() {
                        Dtype::Quant(quant) => pack_quantised_tile(matrix, order, tile, words, quant),
                        _ if packing.in_panels => pack_panel(matrix, order, tile, words),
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
