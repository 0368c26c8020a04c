//! A node's kernel and arguments, and its grid for a step of some size.

use lockstep_core::{Activation, Binning, Curve, DeviceError, Heads, Rows, arithmetic::splits_at, wire::Extent};

use crate::{
    driver::{Function, Stream},
    kernel::{BINNED_PATCHES, PATCHES, Patches, STREAMING, TILINGS},
};

/// Up to this many rows for an expert, reading it again for every eight costs less than a mostly empty tile.
const MOST_SHORT_ROWS: usize = 16;

/// Which of [`BINNED_PATCHES`] suits an expert with this many rows.
pub fn bin_kind(busy_rows: usize) -> usize {
    usize::from(busy_rows > MOST_SHORT_ROWS)
}

/// A kernel's struct of arguments, laid out as C does. Fields are added in the order that the kernel declares them.
#[derive(Clone, Default)]
pub struct Arguments(Vec<u8>);

impl Arguments {
    fn field<const SIZE: usize>(mut self, bytes: [u8; SIZE]) -> Self {
        self.0.resize(self.0.len().next_multiple_of(SIZE), 0);
        self.0.extend(bytes);
        self
    }

    /// A pointer or a `u64`.
    pub fn long(self, value: u64) -> Self {
        self.field(value.to_le_bytes())
    }

    /// A `u32` or an enumeration.
    pub fn word(self, value: usize) -> Self {
        self.field((value as u32).to_le_bytes())
    }

    pub fn float(self, value: f32) -> Self {
        self.field(value.to_le_bytes())
    }

    /// The kernels' `Curve`.
    pub fn curve(self, activation: Activation) -> Self {
        let Curve { slope, cubic, offset, limit, bare } = activation.curve();
        self.float(slope).float(cubic).float(offset).float(limit).word(bare.into())
    }

    /// A nested struct. Each has a pointer, and so is aligned as one.
    pub fn nested(self, inner: &Arguments) -> Self {
        Arguments([self.finish(), inner.clone().finish()].concat())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.resize(self.0.len().next_multiple_of(size_of::<u64>()), 0);
        self.0
    }
}

pub struct Launch {
    pub kernel: Kernel,
    pub rows: Rows,
    pub arguments: Vec<u8>,
}

pub enum Kernel {
    /// This many blocks along x and z for each row.
    Rowwise(Function, [usize; 2]),
    /// This many blocks for each tile of tokens.
    Tiles(Function, usize),
    /// One function for each of [`STREAMING`] and [`TILINGS`], over this many packed outputs.
    Linear { streaming: Vec<Function>, tiled: Vec<Function>, outputs: usize },
    /// One function for each kind of block, over this many packed outputs.
    Patched(Vec<Function>, [Patches; 3], usize),
    /// One function for each height of bin, over this many packed outputs of each expert. The first is
    /// linear_decode.cu if it `streams`.
    Binned { functions: Vec<Function>, binning: Binning, outputs: usize, streams: bool },
    /// One function for each height of bin.
    Sort(Vec<Function>, Binning),
    /// With the queries in a bundle.
    Attention(Function, Heads, usize),
}

impl Launch {
    /// `processors` is the number of the GPU's multiprocessors.
    pub fn shape(&self, extent: &Extent, processors: usize) -> (&Function, [usize; 3]) {
        let rows = extent.rows(self.rows);
        match &self.kernel {
            Kernel::Rowwise(function, [x, z]) => (function, [*x, rows, *z]),
            Kernel::Tiles(function, blocks) => (function, [*blocks, extent.tiles, 1]),
            Kernel::Linear { streaming, tiled, outputs } => {
                // A wider block reads the input less often, but only if there are still blocks for every processor.
                let narrowest = usize::from(outputs / 32 >= 2 * processors);
                if let Some(index) = (narrowest..STREAMING.len()).find(|&index| rows <= 8 * STREAMING[index].groups) {
                    return (&streaming[index], [outputs / (16 * STREAMING[index].tiles), 1, 1]);
                }
                let [small, large] = TILINGS.map(|tiling| [rows.div_ceil(tiling.rows), outputs / tiling.outputs, 1]);
                let fills = rows > TILINGS[0].rows && 4 * large[0] * large[1] >= 3 * processors;
                if fills { (&tiled[1], large) } else { (&tiled[0], small) }
            }
            Kernel::Patched(functions, blocks, outputs) => {
                let grids = blocks.map(|block| [rows.div_ceil(block.rows), outputs / block.outputs, 1]);
                let fills = rows > PATCHES[1].rows && 4 * grids[2][0] * grids[2][1] >= 3 * processors;
                let index = if fills { 2 } else { usize::from(rows > blocks[0].rows) };
                (&functions[index], grids[index])
            }
            Kernel::Binned { functions, binning, outputs, streams } => {
                let kind = bin_kind(binning.busy_rows(rows));
                let (bins, across) =
                    (binning.bins(rows, BINNED_PATCHES[kind].rows), outputs / BINNED_PATCHES[kind].outputs);
                (&functions[kind], if *streams && kind == 0 { [across, bins, 1] } else { [bins, across, 1] })
            }
            Kernel::Sort(functions, binning) => (&functions[bin_kind(binning.busy_rows(rows))], [1; 3]),
            Kernel::Attention(function, heads, bundle) => {
                let bundles = heads.kv * (extent.longest_tile * heads.group()).div_ceil(*bundle);
                (function, [splits_at(extent.longest_context - 1), extent.tiles, bundles])
            }
        }
    }

    /// # Safety
    /// By the time that the kernel runs, `step` must point to a checked step that is no larger than `extent`.
    pub unsafe fn start(
        &self,
        stream: &Stream,
        step: u64,
        extent: &Extent,
        processors: usize,
    ) -> Result<(), DeviceError> {
        if extent.rows(self.rows) == 0 {
            return Ok(());
        }
        let (function, grid) = self.shape(extent, processors);
        // SAFETY: the plan sized the arguments' memory for any checked step.
        unsafe { stream.launch(function, grid, step, &self.arguments) }
    }
}
