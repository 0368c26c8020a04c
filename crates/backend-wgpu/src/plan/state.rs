//! The ops that read and write pages.

use lockstep_core::{
    Activation, Buffer, CacheLayer, DeviceError, KvFormat, RotaryId, ScanHeads, Sight, StateLayer, Weight,
    arithmetic::CHUNK, kv::GROUP,
};
use lockstep_shaders::{self as shaders, Shader};

use super::{Planner, ROWWISE_THREADS};
use crate::{
    kernel::Spec,
    launch::{Launch, bundle},
};

/// Of a head's state, in one workgroup of the scan.
const SCAN_COLUMNS: usize = 32;

impl Planner<'_> {
    /// The one of two shaders that suits the cache's format, bound to a layer.
    fn over_cache(&self, [f16, quantised]: [Shader; 2], layer: CacheLayer) -> Spec {
        let (heads, format) = (self.program[layer], self.program.kv_format());
        self.cache.layers[layer.index()]
            .bind(Spec::new(if format == KvFormat::F16 { f16 } else { quantised }))
            .size("QUERY_HEADS", heads.queries)
            .size("KV_HEADS", heads.kv)
            .size("KEY_WIDTH", heads.key_width)
            .size("VALUE_WIDTH", heads.value_width)
            .constant("LATENT", heads.latent)
            .size("KV_BITS", format.bits())
            .float("KV_ZERO", format.zero())
    }

    fn over_state(&self, shader: Shader, state: StateLayer, input: Buffer, output: Buffer) -> Spec {
        self.cache.layers[self.program.layers().len() + state.index()]
            .bind(self.sized(shader, output))
            .size("INPUT_STRIDE", self.stride(input))
            .reads(self.buffer(input))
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
        let key_heads = if stores { heads.kv } else { 0 };
        let value_heads = if heads.latent { 0 } else { key_heads };
        let [by_row, by_column] =
            self.program[rotary].axes.map(|bits| format!("vec2({}u, {}u)", bits as u32, bits >> 32));
        let mut spec = self
            .over_cache([shaders::ROPE, shaders::ROPE_QUANTISED], layer)
            .size("INPUT_STRIDE", self.stride(input))
            .size("OUTPUT_STRIDE", self.stride(output))
            .size("ROTARY_WIDTH", self.program[rotary].width())
            .constant("BY_ROW", by_row)
            .constant("BY_COLUMN", by_column)
            .size("POOL", heads.kind() as usize)
            .size("KEY_HEADS", key_heads)
            .size("VALUE_HEADS", value_heads)
            .reads(self.buffer(input))
            .reads(&self.tables[rotary.index()])
            .writes(self.buffer(output));
        let mut run = CHUNK;
        if self.program.kv_format() != KvFormat::F16 {
            let numbers = gains.map(|gains| self.program[gains].to_f32()).unwrap_or_default();
            let exponents: Vec<_> = numbers.iter().map(|gain| (gain.to_bits() >> 23) as u8).collect();
            spec = spec.constant("HAS_GAINS", gains.is_some());
            (spec, run) = (spec.uniform(&self.context.uniform("the keys' gains", &exponents)?), 4 * GROUP);
        }
        let rotated = (heads.queries + key_heads) * heads.key_width.div_ceil(run);
        self.rowwise(spec, output, rotated + value_heads * heads.value_width.div_ceil(run));
        Ok(())
    }

    pub(super) fn attention(
        &mut self,
        queries: Buffer,
        layer: CacheLayer,
        (scale, sight): (f32, Sight),
        [sinks, distances]: [Option<Weight>; 2],
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let heads = self.program[layer];
        let splits = self
            .over_cache([shaders::ATTENTION, shaders::ATTENTION_QUANTISED], layer)
            .size("QUERY_STRIDE", self.stride(queries))
            .float("SCALE", scale)
            .size("BUNDLE", bundle(&heads))
            .size("SIGHT", sight as usize)
            .size("WINDOW", heads.window.unwrap_or(0))
            .constant("SKIPS_FIRST", heads.skips_first)
            .size("DISTANCES", distances.map_or(0, |distances| self.program[distances].rows() / heads.queries))
            .reads(self.buffer(queries))
            .writes(&self.partials)
            .reads(&self.vector_or_unused(distances)?);
        self.launches.push(Launch::Attention { kernel: self.compiler.kernel(splits), heads });
        let merge = Spec::new(shaders::ATTENTION_MERGE)
            .size("QUERY_HEADS", heads.queries)
            .size("VALUE_WIDTH", heads.value_width)
            .size("OUTPUT_STRIDE", self.stride(output))
            .size("SIGHT", sight as usize)
            .size("WINDOW", heads.window.unwrap_or(0))
            .constant("SKIPS_FIRST", heads.skips_first)
            .constant("HAS_SINKS", sinks.is_some())
            .reads(&self.partials)
            .reads(&self.vector_or_unused(sinks)?)
            .writes(self.buffer(output));
        self.rowwise(merge, output, self.program[output].width);
        Ok(())
    }

    /// Keeps `input`, or recalls if there is none.
    pub(super) fn trace(&mut self, input: Option<Buffer>, output: Buffer) {
        let spec = self.cache.layers[self.cache.layers.len() - 1]
            .bind(self.sized(shaders::TRACE, output))
            .constant("RECALLS", input.is_none())
            .size("LENGTH", self.program.trace_length())
            .reads(input.map_or(&self.unused, |input| self.buffer(input)))
            .writes(self.buffer(output));
        let groups = self.stride(output).div_ceil(2 * ROWWISE_THREADS);
        self.launches.push(Launch::Tiles { kernel: self.compiler.kernel(spec), groups });
    }

    pub(super) fn convolve(
        &mut self,
        input: Buffer,
        taps: Weight,
        state: StateLayer,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let spec = self
            .over_state(shaders::CONVOLVE, state, input, output)
            .size("TAPS", self.program[taps].columns())
            .activation(Activation::Silu)
            .reads(&self.vector(taps)?)
            .writes(self.buffer(output));
        let groups = self.program[output].width.div_ceil(ROWWISE_THREADS);
        self.launches.push(Launch::Tiles { kernel: self.compiler.kernel(spec), groups });
        Ok(())
    }

    pub(super) fn scan(
        &mut self,
        input: Buffer,
        (gates, start): (Buffer, usize),
        heads: ScanHeads,
        decay: [Weight; 2],
        state: StateLayer,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let [rates, bias] = decay.map(|weight| self.program[weight].to_f32());
        let decays: Vec<f32> = rates.into_iter().zip(bias).flat_map(|(rate, bias)| [rate, bias, 0.0, 0.0]).collect();
        let spec = self
            .over_state(shaders::SCAN, state, input, output)
            .size("KEY_HEADS", heads.keys)
            .size("VALUE_HEADS", heads.values)
            .size("KEY_WIDTH", heads.key_width)
            .size("VALUE_WIDTH", heads.value_width)
            .constant("IN_TURN", heads.in_turn)
            .size("GATES_STRIDE", self.stride(gates))
            .size("GATES_START", start)
            .reads(self.buffer(gates))
            .writes(self.buffer(output))
            .uniform(&self.context.uniform("a scan's rates", bytemuck::cast_slice(&decays))?);
        let groups = heads.values * heads.value_width.div_ceil(SCAN_COLUMNS);
        self.launches.push(Launch::Tiles { kernel: self.compiler.kernel(spec), groups });
        Ok(())
    }
}
