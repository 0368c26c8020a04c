//! Matrix products, with one matrix or with experts.

use lockstep_core::{
    Activation, Binning, Buffer, DeviceError, Epilogue, Limits, Node, Op, Program, Rows, Weight, quant::BLOCK_TERMS,
};
use lockstep_shaders as shaders;

use super::Planner;
use crate::{
    kernel::Spec,
    launch::{HEIGHTS, Launch, height_for},
    weights::{PANEL, TILE, packed_columns},
};

/// Rows for each thread of the quantised kernel, when it works in tiles.
const QUANTISED_TILE_ROWS: usize = 16;

pub(super) struct Product {
    pub input: Buffer,
    pub routes: Option<Buffer>,
    pub matrix: Weight,
    pub bias: Option<Weight>,
    pub epilogue: Epilogue<Buffer>,
    pub binning: Binning,
}

/// The most bins of any product with experts, and the most rows in them.
pub fn most_bins(program: &Program, limits: &Limits) -> (usize, usize) {
    let indexed = program.nodes().iter().filter(|node| matches!(node.op, Op::IndexedLinear { .. }));
    indexed.fold((0, 0), |(bins, rows), Node { op, output }| {
        let (binning, tokens) = (Binning::of(op), program[*output].rows.limit(limits));
        (bins.max(binning.most_bins(tokens, height_for)), rows.max(tokens * binning.slots))
    })
}

impl Planner<'_> {
    /// Fills `bins`, unless the product before had the same routes.
    fn sort(&mut self, routes: Buffer, binning: Binning) {
        if self.sorted.replace(routes) == Some(routes) {
            return;
        }
        let rows = self.program[routes].rows;
        let spec = Spec::new(shaders::SORT)
            .size("EXPERTS", binning.experts)
            .size("SLOTS", binning.slots)
            .size("ROUTES_STRIDE", self.stride(routes))
            .size("MOST_BINS", self.most_bins)
            .constant("FOR_DRAWS", rows == Rows::Draws)
            .reads(self.buffer(routes))
            .writes(&self.bins);
        let kernels = Box::new(HEIGHTS.map(|height| self.compiler.kernel(spec.clone().size("HEIGHT", height))));
        self.launches.push(Launch::Sort { kernels, rows, binning });
    }

    pub(super) fn product(&mut self, product: Product, output: Buffer) -> Result<(), DeviceError> {
        let Product { input, routes, matrix, bias, epilogue, binning } = product;
        let (name, activation, addend) = match epilogue {
            Epilogue::None => ("PLAIN", Activation::Silu, self.unused.clone()),
            Epilogue::Add(other) => ("ADD", Activation::Silu, self.buffer(other).clone()),
            Epilogue::Gate(activation) => ("GATE", activation, self.unused.clone()),
        };
        let (order, rows) = (epilogue.row_order(PANEL / 2), self.program[output].rows);
        let bias = bias.map(|bias| order.arrange_each(&self.program[bias].to_f32(), binning.experts, TILE));
        let bias = bias.map(|numbers| self.context.upload("a bias", &numbers)).transpose()?;
        let (kernels, operands) = if self.is_quantised(matrix) {
            let blocks = self.program[input].width / BLOCK_TERMS;
            let spec = Spec::new(shaders::QUANTISE).size("BLOCKS", blocks).reads(self.buffer(input));
            self.rowwise(spec.writes(&self.operands), input, blocks);
            let split = |split: bool| Spec::new(shaders::LINEAR_QUANTISED).constant("SPLIT", split);
            ([split(true), split(false).size("ROWS", QUANTISED_TILE_ROWS)], self.operands.clone())
        } else {
            ([shaders::LINEAR_DECODE, shaders::LINEAR_TILED].map(Spec::new), self.buffer(input).clone())
        };
        routes.into_iter().for_each(|routes| self.sort(routes, binning));

        let is_dense = binning == Binning::DENSE;
        let expert_columns = packed_columns(self.program[matrix].rows() / binning.experts, order);
        for piece in self.matrix(matrix, order, binning.experts)? {
            let [decode, tiled] = kernels.clone().map(|spec| {
                piece
                    .bind(spec)
                    .constant("FOR_DRAWS", rows == Rows::Draws)
                    .size("OUTPUT_WIDTH", self.program[output].width / binning.slots)
                    .size("OUTPUT_STRIDE", self.stride(output) / binning.slots)
                    .constant("BIASED", bias.is_some())
                    .constant("EPILOGUE", name)
                    .activation(activation)
                    .constant(
                        "BINNING",
                        if binning.routed {
                            "ROUTED"
                        } else if is_dense {
                            "DENSE"
                        } else {
                            "BY_SLOT"
                        },
                    )
                    .size("SLOTS", binning.slots)
                    .constant("SHARED_INPUT", self.program[input].width == piece.depth)
                    .size("EXPERT_COLUMNS", expert_columns)
                    .size("MOST_BINS", self.most_bins)
                    .reads(&operands)
                    .reads(bias.as_ref().unwrap_or(&self.unused))
                    .reads(&addend)
                    .writes(self.buffer(output))
                    .reads(&self.bins)
            });
            let spec = |height| if height == TILE { tiled.clone() } else { decode.clone().size("ROWS", height) };
            let kernels = Box::new(HEIGHTS.map(|height| self.compiler.kernel(spec(height))));
            let columns = if is_dense { piece.columns } else { expert_columns };
            self.launches.push(Launch::Linear { kernels, rows, binning, columns, depth: piece.depth });
        }
        Ok(())
    }
}
