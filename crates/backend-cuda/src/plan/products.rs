//! Matrix products, with one matrix or with experts.

use lockstep_core::{Activation, Binning, Buffer, DeviceError, Dtype, Epilogue, Rows, arithmetic::CHUNK};

use super::{Planner, memory::Key};
use crate::{
    driver::Function,
    kernel::{BIN_HEIGHTS, BINNED_PATCHES, BINNED_TILING, EXACT_PATCHES, PATCHES, STREAMING, TILINGS, Variant},
    launch::{Arguments, Kernel},
    layout::{Form, Format, STAGE},
    product::Product,
    weights::{SIDE, packed_outputs},
};

impl Planner<'_> {
    fn load(&mut self, variants: &[Variant]) -> Result<Vec<Function>, DeviceError> {
        variants.iter().map(|&variant| self.kernels.get(variant)).collect()
    }

    /// Fills the bins, unless the product before had the same routes. Returns where they and their entries are.
    fn sort(&mut self, routes: Buffer, binning: Binning) -> Result<[u64; 2], DeviceError> {
        let bins = self.address(Key::Bins)?;
        let entries = bins + self.bins.entries_start();
        if self.sorted.replace(routes) != Some(routes) {
            let arguments = self.input(routes)?.long(bins).long(entries).word(self.bins.bins);
            let for_draws = self.program[routes].rows == Rows::Draws;
            let kernel = Kernel::Sort(self.load(&BIN_HEIGHTS.map(Variant::Sort))?, binning);
            self.push(kernel, routes, arguments.word(binning.experts).word(binning.slots).word(for_draws.into()));
        }
        Ok([bins, entries])
    }

    pub(super) fn product(&mut self, product: Product, output: Buffer, form: Form) -> Result<(), DeviceError> {
        let Product { input, routes, binning, matrix, packing, bias, epilogue, .. } = product;
        let [bins, entries] = routes.map_or(Ok([0; 2]), |routes| self.sort(routes, binning))?;
        let (code, addend, activation) = match epilogue {
            Epilogue::None => (0, None, Activation::Silu),
            Epilogue::Add(other) => (1, Some(other), Activation::Silu),
            Epilogue::Gate(activation) => (2, None, activation),
        };
        let outputs = packed_outputs(&self.program[matrix], packing);
        let arguments = Arguments::default()
            .long(self.address(Key::Packed(matrix, packing))?)
            .long(self.address(Key::Scratch(input, product.form))?)
            .long(bias.map_or(Ok(0), |bias| self.address(Key::Bias(bias, packing)))?)
            .nested(&self.input(addend)?)
            .nested(&self.output_in_parts(output, form, binning.slots)?)
            .long(bins)
            .long(entries)
            .word(self.program[matrix].columns().div_ceil(if packing.in_panels { CHUNK } else { STAGE }))
            .word(code)
            .curve(activation)
            .word(outputs / SIDE)
            .word(binning.slots)
            .word(binning.slots * self.program[matrix].columns() / self.program[input].width);
        let kernel = self.product_kernel(&product, outputs)?;
        self.push(kernel, output, arguments);
        Ok(())
    }

    fn product_kernel(&mut self, product: &Product, outputs: usize) -> Result<Kernel, DeviceError> {
        let (dtype, format, binning) = (self.program[product.matrix].dtype(), product.form.format, product.binning);
        let indexed = binning != Binning::DENSE;
        let patched = |block| match dtype {
            Dtype::Quant(quant) => Variant::LinearQuantised(quant, block, indexed),
            _ => Variant::LinearExact(Format::stored(dtype), block, indexed),
        };
        let on_tensor_cores = matches!(format, Format::F16 | Format::Bf16);
        Ok(match (indexed, on_tensor_cores) {
            (true, true) => {
                let short = Variant::LinearDecode(format, STREAMING[1], true);
                let functions = self.load(&[short, Variant::LinearTiled(format, BINNED_TILING, true)])?;
                Kernel::Binned { functions, binning, outputs, streams: true }
            }
            (true, false) => {
                Kernel::Binned { functions: self.load(&BINNED_PATCHES.map(patched))?, binning, outputs, streams: false }
            }
            (false, true) => Kernel::Linear {
                streaming: self.load(&STREAMING.map(|block| Variant::LinearDecode(format, block, false)))?,
                tiled: self.load(&TILINGS.map(|block| Variant::LinearTiled(format, block, false)))?,
                outputs,
            },
            (false, false) => {
                let blocks = if product.packing.in_panels { EXACT_PATCHES } else { PATCHES };
                Kernel::Patched(self.load(&blocks.map(patched))?, blocks, outputs)
            }
        })
    }
}
