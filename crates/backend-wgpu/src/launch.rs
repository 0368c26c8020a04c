//! From a step's sizes to dispatches, and from dispatches to submissions.
//!
//! A driver resets a GPU whose submission runs for too long. So each dispatch carries an estimate of its work, a large
//! one is cut along y, and no submission gets more than the device's budget.

use lockstep_core::{Heads, Rows, arithmetic::splits_at, wire::Extent};

use crate::{
    kernel::Kernel,
    weights::{PANEL, TILE},
};

/// Rows for each workgroup of the decode kernels.
pub const DECODE_ROWS: [usize; 4] = [1, 2, 4, 8];
/// Up to this many rows, streaming the weights again for every eight costs less than a mostly empty tile.
const MOST_DECODE_ROWS: usize = 24;
/// Queries in one workgroup of attention.
const BUNDLE: usize = 8;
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
    /// One decode kernel for each of [`DECODE_ROWS`].
    Linear {
        decode: Box<[Kernel; DECODE_ROWS.len()]>,
        tiled: Kernel,
        rows: Rows,
        columns: usize,
        depth: usize,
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

impl Launch {
    fn dispatch(&self, extent: &Extent) -> Dispatch<'_> {
        let (kernel, grid, multiplies) = match self {
            Launch::Rowwise { kernel, rows, groups } => (kernel, [*groups, extent.rows(*rows), 1], 0),
            Launch::Linear { decode, tiled, rows, columns, depth } => match extent.rows(*rows) {
                rows @ ..=MOST_DECODE_ROWS => {
                    let index = DECODE_ROWS.partition_point(|&most| most < rows).min(DECODE_ROWS.len() - 1);
                    let each = DECODE_ROWS[index];
                    (&decode[index], [columns / PANEL, rows.div_ceil(each), 1], each * columns * depth)
                }
                rows => (tiled, [columns / TILE, rows.div_ceil(TILE), 1], TILE * columns * depth),
            },
            Launch::Attention { kernel, heads } => {
                let bundles = heads.kv * (extent.longest_tile * heads.group()).div_ceil(BUNDLE);
                let multiplies = bundles * BUNDLE * extent.longest_context * (heads.key_width + heads.value_width);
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
        let slice = ((budget / whole.flops) as usize).max(1);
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
