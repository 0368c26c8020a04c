//! Matrices packed into panels. shaders/shared/panels.wgsl has the layout.

use lockstep_core::{DeviceError, Dtype, Matrix, RowOrder, arithmetic::CHUNK};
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
        let format = match self.dtype {
            Dtype::F32 => "F32",
            Dtype::F16 => "F16",
            Dtype::Bf16 => "BF16",
        };
        spec.constant("FORMAT", format)
            .size("DEPTH", self.depth)
            .size("FIRST_COLUMN", self.first_column)
            .size("COLUMNS", self.columns)
            .reads(&self.buffer)
    }
}

pub fn packed_columns(rows: usize, order: RowOrder) -> usize {
    order.packed_rows(rows).next_multiple_of(TILE)
}

pub fn upload(context: &Context, matrix: &Matrix, order: RowOrder) -> Result<Vec<Piece>, DeviceError> {
    let (dtype, depth, total) = (matrix.dtype(), matrix.columns(), packed_columns(matrix.rows(), order));
    let column_bytes = depth.next_multiple_of(CHUNK) * dtype.size();
    // A dispatch can be cut between rows of tiles, so one such row must also fit a submission.
    let in_budget = (context.submission_flops / (2 * TILE * depth) as f64) as usize;
    let widest = ((context.binding_bytes as usize / column_bytes).min(in_budget) / TILE).max(1) * TILE;
    let pieces = (0..total).step_by(widest).map(|first_column| {
        let columns = widest.min(total - first_column);
        let mut packed = vec![[0; LOAD_BYTES]; columns * column_bytes / LOAD_BYTES];
        for column in 0..columns {
            let Some(row) = order.source(matrix.rows(), first_column + column) else { continue };
            let start = column / PANEL * PANEL * column_bytes / LOAD_BYTES + column % PANEL;
            for (load, bytes) in packed[start..].iter_mut().step_by(PANEL).zip(matrix.row(row).chunks(LOAD_BYTES)) {
                load[..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(Piece { buffer: context.upload("a matrix", &packed)?, dtype, first_column, columns, depth })
    });
    let pieces = pieces.collect();
    matrix.release();
    pieces
}
