//! Matrices packed into panels. shaders/shared/panels.wgsl and quantised.wgsl have the layouts.

use lockstep_core::{DeviceError, Dtype, Matrix, RowOrder, arithmetic::CHUNK, quant::PackedRow};
use wgpu::Buffer;

use crate::{context::Context, kernel::Spec};

pub const PANEL: usize = 32;
/// The side of the tiled kernel's tile. Pieces are whole tiles wide.
pub const TILE: usize = 2 * PANEL;
/// What a thread loads at a time.
const LOAD_BYTES: usize = 16;

/// The columns of a packed matrix that one binding holds.
#[derive(Clone)]
pub struct Piece {
    buffer: Buffer,
    dtype: Dtype,
    first_column: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Piece {
    pub fn bind(&self, spec: Spec) -> Spec {
        let spec = match self.dtype {
            Dtype::Quant(quant) => {
                quant.scheme().constants().into_iter().fold(spec, |spec, (name, n)| spec.size(name, n))
            }
            float => spec.constant("FORMAT", format_args!("{float:?}")),
        };
        spec.size("DEPTH", self.depth)
            .size("FIRST_COLUMN", self.first_column)
            .size("COLUMNS", self.columns)
            .reads(&self.buffer)
    }
}

pub fn packed_columns(rows: usize, order: RowOrder) -> usize {
    order.packed_rows(rows).next_multiple_of(TILE)
}

/// Each of `experts` stacked matrices is arranged and padded by itself.
pub fn upload(context: &Context, matrix: &Matrix, order: RowOrder, experts: usize) -> Result<Vec<Piece>, DeviceError> {
    let (dtype, depth, rows) = (matrix.dtype(), matrix.columns(), matrix.rows() / experts);
    let (each, matrices) = (packed_columns(rows, order), matrix.split(experts));
    let total = experts * each;
    let column_bytes = dtype.bytes(depth.next_multiple_of(CHUNK)).next_multiple_of(size_of::<u32>());
    // A dispatch can be cut between rows of tiles, so one such row must also fit a submission. It has one expert.
    let in_budget = if experts > 1 { total } else { (context.submission_flops / (2 * TILE * depth) as f64) as usize };
    let widest = ((context.binding_bytes as usize / column_bytes).min(in_budget) / TILE).max(1) * TILE;
    let pieces = (0..total).step_by(widest).map(|first_column| {
        let columns = widest.min(total - first_column);
        let (mut packed, mut words) = (vec![0u32; columns * column_bytes / size_of::<u32>()], PackedRow::default());
        for column in 0..columns {
            let Some(row) = order.source(rows, (first_column + column) % each) else { continue };
            let row = matrices[(first_column + column) / each].row(row);
            let (panel, lane) =
                (&mut packed[column / PANEL * PANEL * column_bytes / size_of::<u32>()..], column % PANEL);
            if let Dtype::Quant(quant) = dtype {
                words.fill(quant, &row);
                words.interleave(panel, lane % (PANEL / 2) * 2 + lane / (PANEL / 2), PANEL);
                continue;
            }
            let loads = bytemuck::cast_slice_mut::<_, [u8; LOAD_BYTES]>(panel)[lane..].iter_mut().step_by(PANEL);
            for (load, bytes) in loads.zip(row.chunks(LOAD_BYTES)) {
                load[..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(Piece { buffer: context.upload("a matrix", &packed)?, dtype, first_column, columns, depth })
    });
    let pieces = pieces.collect();
    matrix.release();
    pieces
}
