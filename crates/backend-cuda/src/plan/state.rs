//! The ops that read and write pages.

use lockstep_core::{
    Activation, Buffer, CacheLayer, DeviceError, RotaryId, ScanHeads, Sight, StateKind, StateLayer, Weight,
};

use super::{Planner, memory::Key};
use crate::{
    kernel::{COLUMN_THREADS, HeadShape, Variant},
    launch::{Arguments, Kernel},
    layout::{self, Form, pitch},
};

/// Of a head's state, in one block of the scan.
const SCAN_COLUMNS: usize = 32;

impl Planner<'_> {
    /// The kernels' `Pages`, for the share that is `offset` bytes into each.
    fn pages(&mut self, kind: StateKind, offset: u64) -> Result<Arguments, DeviceError> {
        let (pages, sizes) = (self.limits.pages, layout::page_bytes(self.program));
        let first = self.address(Key::Pools)? + layout::pool_start(&pages, &sizes, kind) + offset;
        Ok(Arguments::default().long(first).word(sizes[kind] as usize).word(pages.table_index(kind)))
    }

    /// The kernels' `Cache`.
    fn cache(&mut self, layer: CacheLayer, sight: Sight, distances: Option<Weight>) -> Result<Arguments, DeviceError> {
        let (heads, format) = (self.program[layer], self.program.kv_format());
        let earlier = self.program.layers()[..layer.index()].iter().filter(|other| other.kind() == heads.kind());
        let pages = self.pages(heads.kind(), earlier.map(|other| layout::layer_bytes(other, format)).sum())?;
        let sizes = pages.word(heads.queries).word(heads.kv).word(heads.key_width).word(heads.value_width);
        Ok(sizes
            .word(format.bits())
            .word(heads.latent.into())
            .long(self.vector(distances)?)
            .word(distances.map_or(0, |distances| self.program[distances].rows() / heads.queries / 2))
            .word(sight as usize)
            .word(heads.window.unwrap_or(0))
            .word(heads.skips_first.into()))
    }

    /// How the arguments of both recurrent kernels begin.
    fn recurrent(
        &mut self,
        input: Buffer,
        state: StateLayer,
        output: Buffer,
        form: Form,
    ) -> Result<Arguments, DeviceError> {
        let earlier: usize = self.program.states()[..state.index()].iter().sum();
        let pages = self.pages(StateKind::Recurrent, (earlier * size_of::<f32>()) as u64)?;
        Ok(self.input(input)?.nested(&pages).nested(&self.output(output, form)?))
    }

    pub(super) fn rope(
        &mut self,
        input: Buffer,
        rotary: RotaryId,
        layer: CacheLayer,
        gains: Option<Weight>,
        stores: bool,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let heads = self.program[layer];
        let stored = if stores { heads.kv } else { 0 };
        let arguments = self
            .input(input)?
            .long(self.address(Key::Angles(rotary))?)
            .long(self.vector(gains)?)
            .long(self.address(Key::Queries)?)
            .nested(&self.cache(layer, Sight::Causal, None)?)
            .word(self.program[rotary].width())
            .word(stored)
            .long(self.program[rotary].axes[0])
            .long(self.program[rotary].axes[1]);
        let columns = (heads.queries + stored) * pitch(heads.key_width) + stored * pitch(heads.stored_value_width());
        self.rowwise(Variant::Rope, output, columns, arguments)
    }

    /// A graph puts attention straight after the RoPE that makes its queries, so all layers share one buffer of them.
    pub(super) fn attention(
        &mut self,
        layer: CacheLayer,
        (scale, sight): (f32, Sight),
        [sinks, distances]: [Option<Weight>; 2],
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let (heads, cache, partials) =
            (self.program[layer], self.cache(layer, sight, distances)?, self.address(Key::Partials)?);
        let (shape, exact) = (HeadShape::of(&heads, self.program.kv_format()), self.kernels.exact);
        let shape = if sight == Sight::Causal && distances.is_none() { shape } else { shape.sighted() };
        let (variant, scale) = match exact {
            true => (Variant::AttentionExact(shape), scale),
            false => (Variant::Attention(shape), scale * std::f32::consts::LOG2_E),
        };
        let function = self.kernels.get(variant)?;
        let arguments = Arguments::default().long(self.address(Key::Queries)?).long(partials).nested(&cache);
        self.push(Kernel::Attention(function, heads, shape.bundle(exact)), output, arguments.float(scale));
        let arguments = Arguments::default().long(partials).long(self.vector(sinks)?).nested(&cache);
        let arguments = arguments.nested(&self.output(output, form)?);
        self.rowwise(Variant::AttentionMerge, output, self.program[output].width, arguments)
    }

    /// Keeps `input`, or recalls if there is none.
    pub(super) fn trace(&mut self, input: Option<Buffer>, output: Buffer, form: Form) -> Result<(), DeviceError> {
        let pages = self
            .pages(StateKind::Full, layout::page_bytes(self.program)[StateKind::Full] - self.program.trace_bytes())?;
        let arguments =
            self.input(input)?.nested(&pages).nested(&self.output(output, form)?).word(self.program.trace_length());
        let function = self.kernels.get(Variant::Trace)?;
        self.push(Kernel::Tiles(function, self.program[output].width.div_ceil(COLUMN_THREADS)), output, arguments);
        Ok(())
    }

    pub(super) fn convolve(
        &mut self,
        input: Buffer,
        taps: Weight,
        state: StateLayer,
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let arguments = self.recurrent(input, state, output, form)?.long(self.vector(taps)?).curve(Activation::Silu);
        let function = self.kernels.get(Variant::Convolve(self.program[taps].columns()))?;
        self.push(Kernel::Tiles(function, self.program[output].width.div_ceil(COLUMN_THREADS)), output, arguments);
        Ok(())
    }

    pub(super) fn scan(
        &mut self,
        (input, gates): (Buffer, (Buffer, usize)),
        heads: ScanHeads,
        [rates, bias]: [Weight; 2],
        state: StateLayer,
        output: Buffer,
        form: Form,
    ) -> Result<(), DeviceError> {
        let arguments = self
            .recurrent(input, state, output, form)?
            .nested(&self.columns(gates)?)
            .long(self.vector(rates)?)
            .long(self.vector(bias)?)
            .word(heads.keys)
            .word(heads.values)
            .word(heads.value_width)
            .word(heads.in_turn.into());
        let function = self.kernels.get(Variant::Scan(heads.key_width))?;
        self.push(Kernel::Tiles(function, heads.values * heads.value_width.div_ceil(SCAN_COLUMNS)), output, arguments);
        Ok(())
    }
}
