//! From a step's sizes to dispatches, and from dispatches to submissions.
//!
//! A driver resets a GPU whose submission runs for too long. So each dispatch carries an estimate of its work, a large
//! one is cut along y, and no submission gets more than the device's budget.

use lockstep_core::{Binning, Heads, Rows, arithmetic::splits_at, wire::Extent};

use crate::{
    kernel::Kernel,
    weights::{PANEL, TILE},
};

/// Rows for each workgroup of a product: the decode kernels', and then the tiled one's.
pub const HEIGHTS: [usize; 5] = [1, 2, 4, 8, TILE];
/// Up to this many rows, streaming the weights again for every eight costs less than a mostly empty tile.
const MOST_DECODE_ROWS: usize = 24;
/// WebGPU's default limit on each side of a grid.
const MOST_GROUPS: usize = 65_535;
/// A submission also ends after this many dispatches, so that the GPU starts while the rest are encoded.
const SUBMISSION_DISPATCHES: usize = 96;

/// The kernels for one node, or for one piece of its matrix.
pub enum Launch {
    /// `groups` workgroups for each row.
    Rowwise {
        kernel: Kernel,
        rows: Rows,
        groups: usize,
    },
    /// `groups` workgroups for each tile of tokens.
    Tiles {
        kernel: Kernel,
        groups: usize,
    },
    /// A kernel for each of [`HEIGHTS`].
    Linear {
        kernels: Box<[Kernel; HEIGHTS.len()]>,
        rows: Rows,
        binning: Binning,
        columns: usize,
        depth: usize,
    },
    /// The same, to fill the bins of a product with routes.
    Sort {
        kernels: Box<[Kernel; HEIGHTS.len()]>,
        rows: Rows,
        binning: Binning,
    },
    Attention {
        kernel: Kernel,
        heads: Heads,
    },
}

#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub kernel: &'a Kernel,
    pub first_y: usize,
    pub grid: [usize; 3],
    /// For each step along y.
    pub flops: f64,
}

/// Which of [`HEIGHTS`] suits this many rows.
fn height_index(rows: usize) -> usize {
    let tiled = HEIGHTS.len() - 1;
    if rows > MOST_DECODE_ROWS { tiled } else { HEIGHTS.partition_point(|&most| most < rows).min(tiled - 1) }
}

pub fn height_for(rows: usize) -> usize {
    HEIGHTS[height_index(rows)]
}

/// Queries in one workgroup of attention. Eight of the widest would not fit WebGPU's workgroup memory.
pub fn bundle(heads: &Heads) -> usize {
    if heads.key_width > 384 { 4 } else { 8 }
}

impl Launch {
    fn dispatch(&self, extent: &Extent) -> Dispatch<'_> {
        let (kernel, grid, multiplies) = match self {
            Launch::Rowwise { kernel, rows, groups } => (kernel, [*groups, extent.rows(*rows), 1], 0),
            Launch::Tiles { kernel, groups } => (kernel, [*groups, extent.tiles, 1], 0),
            Launch::Linear { kernels, rows, binning, columns, depth } => {
                let index = height_index(binning.busy_rows(extent.rows(*rows)));
                let (height, width) = (HEIGHTS[index], if HEIGHTS[index] == TILE { TILE } else { PANEL });
                let grid = [columns / width, binning.bins(extent.rows(*rows), height), 1];
                (&kernels[index], grid, height * columns * depth)
            }
            Launch::Sort { kernels, rows, binning } => {
                let rows = extent.rows(*rows);
                (&kernels[height_index(binning.busy_rows(rows))], [1, rows.min(1), 1], 0)
            }
            Launch::Attention { kernel, heads } => {
                let bundles = heads.kv * (extent.longest_tile * heads.group()).div_ceil(bundle(heads));
                let seen = extent.longest_context.min(heads.window.unwrap_or(usize::MAX));
                let multiplies = bundles * bundle(heads) * seen * (heads.key_width + heads.value_width);
                (kernel, [splits_at(extent.longest_context - 1), extent.tiles, bundles], multiplies)
            }
        };
        Dispatch { kernel, first_y: 0, grid, flops: 2.0 * multiplies as f64 }
    }
}

/// The dispatches of a step, in order, grouped into submissions. There is always at least one group.
pub fn submissions<'a>(launches: &'a [Launch], extent: &Extent, budget: f64) -> Vec<Vec<Dispatch<'a>>> {
    let (mut submissions, mut current, mut spent) = (Vec::new(), Vec::new(), 0.0);
    for whole in launches.iter().map(|launch| launch.dispatch(extent)) {
        let [x, y, z] = whole.grid;
        let slice = ((budget / whole.flops) as usize).clamp(1, MOST_GROUPS);
        for first_y in (0..y).step_by(slice) {
            let height = slice.min(y - first_y);
            let flops = whole.flops * height as f64;
            if !current.is_empty() && (spent + flops > budget || current.len() == SUBMISSION_DISPATCHES) {
                submissions.push(std::mem::take(&mut current));
                spent = 0.0;
            }
            current.push(Dispatch { first_y, grid: [x, height, z], ..whole });
            spent += flops;
        }
    }
    submissions.push(current);
    submissions
}
